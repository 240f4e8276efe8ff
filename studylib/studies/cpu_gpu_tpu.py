"""One program on a CPU, a GPU and a TPU: three networks on sharded images, and prediction."""

from dataclasses import replace

from studylib.datasets import images
from studylib.errors import whole_number
from studylib.running.sweep import Target, distinct, repeated
from studylib.studies.parameters import Options, choice, each, text, whole_numbers
from studylib.studies.protocol import Protocol
from studylib.trial import Trial

NETWORKS = ("xception", "vgg16", "resnet50")
STUDY_BATCHES = (16, 128)
FEW_PREDICTIONS = 8  # one for each core of a TPU board
CPU_IMAGE = 75


def plan(target: Target, options: Options) -> list[Trial]:
    dataset = images.locate(options["data"], target.most_images, flowers=True)
    side = options["image"] or (None if target.real_sizes else CPU_IMAGE)

    def on_shards(model: str, batch: int) -> Trial:
        knobs = {"output_units": dataset.classes} | ({"image": side} if side and model in NETWORKS else {})
        return target.trial(model, knobs, batch_size=batch, data="shards", **dataset.settings())

    whole = target.real_sizes or target.profile == "standard"
    models = options["models"] or (NETWORKS if whole else target.by_profile([], ["xception"], [], []))
    batches = options["batch_sizes"] or STUDY_BATCHES[: None if whole else 1]
    networks = [on_shards(model, batch) for model in models for batch in batches]
    # A CPU is too slow on the three networks for any input to hold it back, so a small one stands in.
    fed = [
        on_shards(models[0] if target.real_sizes else "small_cnn", batch)
        for batch in STUDY_BATCHES[0 if whole else 1 :]
    ]
    inputs = [variant for trial in fed for variant in (trial, replace(trial, data="files"), _synthetic(trial))]
    predictions = [
        replace(_synthetic(trial), task="latency", batch_size=batch)
        for trial in [on_shards(model, 16) for model in (models if whole else ["small_cnn"])]
        for batch in (FEW_PREDICTIONS, options["prediction_batch"] or (1024 if target.real_sizes or not whole else 128))
    ]
    repeats = options["repeats"] or target.repeats
    big_repeats = options["repeats"] or (repeats if target.profile == "full" else 1)
    return distinct(
        [*repeated(inputs, repeats), *repeated([*networks, *map(target.checked, predictions)], big_repeats)]
    )


def _synthetic(trial: Trial) -> Trial:
    return replace(trial, data="synthetic", dataset="", content_hash="", paths={})


PROTOCOL = Protocol(
    plan,
    {
        "data": text,
        "models": each(choice(NETWORKS)),
        "image": whole_number,
        "batch_sizes": whole_numbers,
        "prediction_batch": whole_number,
        "repeats": whole_number,
    },
    models=NETWORKS,
)
