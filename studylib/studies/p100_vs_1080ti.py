"""A data-centre card against a gaming card: four networks, one card against two, half precision."""

from dataclasses import replace

from studylib.errors import whole_number
from studylib.models.catalogue import MODELS
from studylib.running.sweep import Target, repeated
from studylib.studies.parameters import Options, choice, each, whole_numbers
from studylib.studies.protocol import Protocol
from studylib.trial import Trial

NETWORKS = ("inception_v3", "resnet50", "vgg16", "resnet152")


def plan(target: Target, options: Options) -> list[Trial]:
    return _synthetic(target, options)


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
    {"models": each(choice(NETWORKS)), "batch_sizes": whole_numbers, "repeats": whole_number},
    models=(*NETWORKS, "inception_v4"),
)
