"""Precision, batch size and the number of cards, on ResNet-50 or on what a CPU can afford."""

from dataclasses import replace

from studylib.datasets import fashion_mnist, images
from studylib.errors import StudyError, positive_number, whole_number
from studylib.models.catalogue import MODELS
from studylib.running.bench import Bench
from studylib.running.largest_batch import largest_batch
from studylib.running.sweep import Target, distinct, repeated
from studylib.studies.parameters import Options, choice, each, text, whole_numbers
from studylib.studies.protocol import Protocol
from studylib.trial import PRECISIONS, Schedule, Trial

STUDY_BATCH = 64
CPU_MEMORY_CAP_GB = 1.2


def plan(target: Target, options: Options) -> list[Trial]:
    base = base_trial(target, options)
    precisions = options["precisions"] or _precisions(target)
    batches = options["batch_sizes"] or (
        [16, 32, 64, 128, 256] if target.real_sizes else target.by_profile([16], [256], [16, 256, 1024], [])
    )
    swept = ["float32"] if target.is_cpu else ["float32", target.half_precision]
    trials = [replace(base, precision=precision) for precision in precisions]
    trials += [target.checked(replace(base, precision=p, batch_size=batch)) for p in swept for batch in batches]
    counts = options["replicas"] or target.replica_counts()
    if counts != [1]:
        trials += target.scaling_series(replace(base, precision=swept[-1]), STUDY_BATCH, counts)
    return [
        *repeated(distinct(trials), options["repeats"] or target.repeats),
        *_convergence(target, options, precisions),
    ]


def _convergence(target: Target, options: Options, precisions: list[str]) -> list[Trial]:
    """The same seed and data in each precision."""
    if options["data"]:
        trial = replace(base_trial(target, options), schedule=Schedule(10, target.by_profile(1, 20, 200, 2000)))
    else:
        # Emulated convolutions are ten times slower, so a CPU gets the smallest data.
        dataset = fashion_mnist.locate() if target.real_sizes else fashion_mnist.DIGITS
        schedule = Schedule(target.by_profile(1, 3, 10, 10), train_examples=256 if target.profile == "smoke" else None)
        trial = target.trial(
            "small_cnn", {"image": dataset.image}, data="arrays", schedule=schedule, **dataset.settings()
        )
    return [replace(trial, task="convergence", precision=precision) for precision in precisions]


def follow_up(bench: Bench, target: Target, options: Options) -> None:
    """Each precision at its largest batch. A CPU searches under a cap, with a model that is quick for its memory."""
    cap = options["memory_cap_gb"] or (None if target.real_sizes else CPU_MEMORY_CAP_GB)
    trial = base_trial(target, options)
    if not (target.real_sizes or options["model"] or options["data"]):
        trial = target.trial("fc", {"nodes": 32}, batch_size=16384)
    precisions = options["precisions"] or _precisions(target)
    for precision in precisions[
        : 1 if target.profile in ("smoke", "quick") and target.is_cpu and not options["precisions"] else None
    ]:
        probe = replace(trial, precision=precision, memory_cap_gb=cap)
        if largest := largest_batch(bench, probe):
            bench.run([replace(probe, batch_size=largest, memory_cap_gb=None)])


def base_trial(target: Target, options: Options) -> Trial:
    if options["data"]:
        dataset = images.locate(options["data"], target.most_images)
        model, knobs = options["model"] or "resnet50", {"output_units": dataset.classes}
        if "image" not in MODELS[model].defaults or model == "retinanet":
            raise StudyError(f"{model} cannot train on a folder of images. Choose an image classifier, or drop data.")
        return target.trial(model, knobs, batch_size=STUDY_BATCH, data="shards", **dataset.settings())
    if options["model"] or target.real_sizes:
        return target.trial(options["model"] or "resnet50", batch_size=STUDY_BATCH)
    return target.trial("fc", {"nodes": 32 if target.profile == "smoke" else 512}, batch_size=STUDY_BATCH)


def _precisions(target: Target) -> list[str]:
    """A CPU emulates the half precisions, which is worth seeing; an accelerator runs only its own."""
    return [p for p in PRECISIONS if p in target.device.native_precisions or (target.is_cpu and p != "tf32")]


PROTOCOL = Protocol(
    plan,
    {
        "model": choice(MODELS),
        "precisions": each(choice(PRECISIONS)),
        "batch_sizes": whole_numbers,
        "replicas": whole_numbers,
        "repeats": whole_number,
        "data": text,
        "memory_cap_gb": positive_number,
        "usd_per_kwh": positive_number,
        "owned_hours": positive_number,
    },
    follow_up,
    models=("resnet50",),
)
