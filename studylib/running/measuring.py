"""`studylib measure`, for the command line and for Python."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from studylib.errors import listed, one_of, positive_number, whole_number
from studylib.models import user_files
from studylib.profiles import PROFILES
from studylib.results.rows import Row
from studylib.running.bench import Bench, checked_cost
from studylib.running.benches import open_benches, side_by_side
from studylib.running.sweep import Target, check_size, cross_product, repeated
from studylib.trial import Trial


def stream(
    model: str,
    knobs: Mapping[str, object] | None = None,
    *,
    batch_size: object = 64,
    precision: object = "float32",
    backend: str | None = None,
    device: str | None = None,
    replicas: object = None,
    xla: bool | None = None,
    repeats: object = 1,
    timeout: object = None,
    memory_cap: object = None,
    custom_objects: str | None = None,
    input_shape: Sequence[str] | str = (),
    loss: str | None = None,
    optimizer: str | None = None,
    slurm: str | Path | None = None,
    profile: str = "quick",
    force: bool = False,
    out: str | Path = "output",
) -> Iterator[Row]:
    """A row for every combination of the settings, as each trial ends. All are checked before any runs."""
    settings: dict[str, Any] = {} if xla is None else {"xla": xla}
    if timeout is not None:
        settings["timeout_s"] = positive_number("The timeout", timeout)
    if memory_cap is not None:
        settings["memory_cap_gb"] = positive_number("The memory cap", memory_cap)
    settings |= {"custom_objects": custom_objects, "input_shape": input_shape, "loss": loss, "optimizer": optimizer}

    values = {name: listed(name, given) for name, given in (knobs or {}).items()}
    batches, precisions = listed("The batch size", batch_size), listed("The precision", precision)
    counts = None if replicas is None else listed("The number of replicas", replicas)
    times = whole_number("The number of repeats", repeats)
    check_size(*map(len, (*values.values(), batches, precisions, counts or ["1"])), times)

    def plan(bench: Bench) -> list[Trial]:
        target = Target(*bench.hardware.choose(device, backend), one_of("profile", profile, PROFILES))
        trials = cross_product(target, model, values, batches, precisions, counts, **settings)
        if user_files.is_own(model):
            checked_cost(bench, replace(trials[0], precision="float32"))
        return repeated(trials, times)

    with open_benches(Path(out), force, Path(slurm) if slurm else None) as benches:
        plans = [(bench, plan(bench)) for bench in benches]
        if slurm:
            yield from chain.from_iterable(side_by_side(lambda each: each[0].run(each[1]), plans))
        else:
            yield from benches[0].stream(plans[0][1])
