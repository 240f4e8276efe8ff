"""A data-centre card against a gaming card: fine-tuning, four networks, one card against two, half precision."""

import contextlib
import io
from dataclasses import replace

from studylib.datasets import images
from studylib.errors import positive_number, whole_number
from studylib.models import weights
from studylib.models.catalogue import MODELS
from studylib.running.bench import Bench
from studylib.running.largest_batch import largest_batch
from studylib.running.sweep import Target, repeated
from studylib.studies.parameters import Options, choice, each, text, whole_numbers
from studylib.studies.protocol import Protocol
from studylib.trial import Schedule, Trial, digest, file_digest

NETWORKS = ("inception_v3", "resnet50", "vgg16", "resnet152")
STUDY_BATCH, STUDY_STEPS = 32, 2000
FINE_TUNING_RATE = 0.001
CPU_MEMORY_CAP_GB = 2.2


def plan(target: Target, options: Options) -> list[Trial]:
    return [*_synthetic(target, options), _fine_tuning(target, options)]


def _fine_tuning(target: Target, options: Options) -> Trial:
    from_file = options["weights"] not in (None, "random")
    # Compiling InceptionV3 alone would take a CPU a tenth of the quick profile's time.
    affordable = "inception_v3" if target.real_sizes or target.profile == "standard" else "small_cnn"
    model = options["fine_tune"] or ("inception_v4" if from_file else affordable)
    origin, file = weights.locate(model, options["weights"])
    dataset = images.locate(options["data"], target.most_images)
    knobs = {"output_units": dataset.classes}
    if not target.real_sizes and model != "small_cnn":
        knobs["image"] = MODELS[model].smallest["image"]
    steps = options["steps"] or _steps(target, model)
    checkpoints = max(n for n in range(1, 11) if steps % n == 0 and (n <= 2 or steps >= 4 * n))
    trial = target.trial(
        model,
        knobs,
        task="convergence",
        data="shards",
        batch_size=STUDY_BATCH if target.real_sizes or target.profile == "standard" else 16,
        learning_rate=None if model == "small_cnn" else FINE_TUNING_RATE,
        weights=origin,
        schedule=Schedule(checkpoints, steps // checkpoints),
        **dataset.settings(),
    )
    if file is None:
        return trial
    return replace(
        trial, content_hash=digest([trial.content_hash, file_digest(file)]), paths={**trial.paths, "weights": str(file)}
    )


def _steps(target: Target, model: str) -> int:
    if target.real_sizes or model == "small_cnn":
        return target.by_profile(2, 200, STUDY_STEPS, STUDY_STEPS)
    return 12


def follow_up(bench: Bench, target: Target, options: Options) -> None:
    """Fine-tunes again at the largest batch. On a CPU each probe takes many seconds, so `quick` does not."""
    if not (target.real_sizes or target.profile == "standard" or options["memory_cap_gb"]):
        return
    with contextlib.redirect_stderr(io.StringIO()):  # planning has already said what is missing
        trial = _fine_tuning(target, options)
    cap = options["memory_cap_gb"] or (None if target.real_sizes else CPU_MEMORY_CAP_GB)
    largest = largest_batch(bench, replace(trial, schedule=None, memory_cap_gb=cap))
    if largest and largest != trial.batch_size:
        bench.run([replace(trial, batch_size=largest)])


def _synthetic(target: Target, options: Options) -> list[Trial]:
    if target.real_sizes:
        models, batches = list(NETWORKS), [64] if target.profile == "quick" else [32, 64, 128]
    else:
        few = target.by_profile(["vgg16"], ["resnet50"], list(NETWORKS), [])
        models, batches = few, [2 if target.profile == "smoke" else 4]
    single = [
        target.trial(model, _knobs(target, model), batch_size=batch)
        for model in options["models"] or models
        for batch in options["batch_sizes"] or [max(batch, target.whole_device) for batch in batches]
    ]
    trials = list(single)
    if not target.is_cpu:
        trials += [replace(trial, precision=target.half_precision) for trial in single]
    if target.device.kind == "gpu" and target.device.max_replicas > 1:
        for trial in single:
            trials += target.scaling_series(trial, trial.batch_size, [1, 2])
    return repeated(trials, options["repeats"] or (target.repeats if target.profile == "full" else 1))


def _knobs(target: Target, model: str) -> dict[str, int]:
    return {"image": MODELS[model].smallest["image"]} if target.profile == "smoke" else {}


PROTOCOL = Protocol(
    plan,
    {
        "models": each(choice(NETWORKS)),
        "batch_sizes": whole_numbers,
        "repeats": whole_number,
        "data": text,
        "weights": text,
        "fine_tune": choice(("inception_v3", "inception_v4", "small_cnn")),
        "steps": whole_number,
        "memory_cap_gb": positive_number,
    },
    follow_up,
    models=(*NETWORKS, "inception_v4"),
)
