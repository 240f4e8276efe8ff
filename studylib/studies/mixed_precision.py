"""Precision, batch size and the number of cards, on ResNet-50 or on what a CPU can afford."""

from dataclasses import replace

from studylib.errors import whole_number
from studylib.models.catalogue import MODELS
from studylib.running.sweep import Target, distinct, repeated
from studylib.studies.parameters import Options, choice, each, whole_numbers
from studylib.studies.protocol import Protocol
from studylib.trial import PRECISIONS, Trial

STUDY_BATCH = 64


def plan(target: Target, options: Options) -> list[Trial]:
    base = base_trial(target, options)
    precisions = options["precisions"] or _precisions(target)
    batches = options["batch_sizes"] or (
        [16, 32, 64, 128, 256] if target.real_sizes else target.by_profile([16], [16, 256], [16, 32, 256, 1024], [])
    )
    swept = ["float32"] if target.is_cpu else ["float32", target.half_precision]
    trials = [replace(base, precision=precision) for precision in precisions]
    trials += [target.checked(replace(base, precision=p, batch_size=batch)) for p in swept for batch in batches]
    counts = options["replicas"] or target.replica_counts()
    if counts != [1]:
        trials += target.scaling_series(replace(base, precision=swept[-1]), STUDY_BATCH, counts)
    return repeated(distinct(trials), options["repeats"] or target.repeats)


def base_trial(target: Target, options: Options) -> Trial:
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
    },
    models=("resnet50",),
)
