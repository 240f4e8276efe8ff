"""A machine's own runs of the model: the best of them, what limits it, and the lines that apply it."""

from typing import Any

import pandas as pd

from studylib import backends
from studylib.advice import lines
from studylib.advice.search import KERAS_BATCH
from studylib.analysis import pool
from studylib.analysis.repeats import RATE
from studylib.analysis.roofline import roofs
from studylib.drawing import words
from studylib.prediction import estimates
from studylib.running.parameters import Options


def best_on_each_machine(cost: Any, stored: pd.DataFrame, options: Options) -> pd.DataFrame:
    own = stored[(stored.workload == cost["workload"]) & stored.task.isin(["throughput", "fit"]) & ~stored.pinned]
    own = own[(own.optimizer == cost["optimizer"]) | (own.trial_id == "")]  # a table or a log has its own names for it
    if cost["origin"] == "measured":  # a built-in model's twin in another framework is not the reader's model
        own = own[((own.backend == backends.PYTORCH) == (cost["backend"] == backends.PYTORCH)) | (own.trial_id == "")]
    failures = own[~own.status.isin(["ok", "timeout"])].groupby("source").reason.last()
    own = own[own[RATE] > 0]
    if options["max_batch_size"]:  # an earlier search may have gone further
        own = own[own.batch_size <= options["max_batch_size"]]
    best = [_best_on(part, stored, options) for _, part in own.groupby(["source", "device"])]
    found = pd.DataFrame(best, columns=None if best else ["device", "source"])
    found.attrs["failure"] = failures.get(cost["source"], "")
    return found


def _best_on(rows: pd.DataFrame, stored: pd.DataFrame, options: Options) -> dict[str, Any]:
    """One machine's fastest run, with its plain and its fastest `model.fit`."""
    timed = pool(rows).sort_values(RATE, ascending=False)
    fits, steps = timed[timed.task == "fit"], timed[timed.task == "throughput"]
    # The time promised is one that the printed lines reach. Only several replicas need a loop like the harness's.
    by_fit = len(fits) and timed.n_replicas.iloc[0] == 1
    best = (fits if by_fit else timed).iloc[0]
    is_keras = best.backend != backends.PYTORCH
    loop = "model.fit" if by_fit and is_keras else "a training loop"
    found = {
        **best,
        "evidence": f"{words.counted(best.runs, 'run')} of {loop}",
        "loop_examples_per_second": steps[RATE][
            (steps.batch_size == best.batch_size) & ~steps.unstable.astype(bool)
        ].max(),
        "keras_lines": "",
        "torch_lines": "",
    }
    if len(fits):
        plain, tuned = _plain_fit(fits, options), fits.iloc[0]
        found |= {
            "plain_examples_per_second": plain[RATE],
            "plain_batch_size": plain.batch_size,
            "fit_examples_per_second": tuned[RATE],
            "gain_over_fit": best[RATE] / plain[RATE],
            **({"keras_lines": lines.for_keras(tuned)} if is_keras else {"torch_lines": lines.for_pytorch(tuned)}),
            "unstable": best.unstable or plain.unstable,
        }
    if len(steps) and pd.notna(steps.flops_per_step.iloc[0]):
        step = steps.iloc[0]
        roof = roofs(
            stored[
                (stored.source == step.source) & (stored.device == step.device) & (stored.precision == step.precision)
            ]
        )
        alike = fits[(fits.batch_size == step.global_batch_size / step.n_replicas) & (fits.backend == step.backend)]
        found["limited_by"] = estimates.limit(step, roof.iloc[0] if len(roof) else None, alike[RATE].max())
    return found


def _plain_fit(fits: pd.DataFrame, options: Options) -> Any:
    """The earliest at the reader's own batch and backend: a search times its plain fit before its tuned one."""
    batch = options["batch_size"]
    return (
        fits.assign(
            _other_batch=fits.batch_size != batch if batch else fits.batch_size > KERAS_BATCH,
            _other_backend=fits.backend != options["backend"].replace("auto", backends.DEFAULT),
        )
        .sort_values(["steps_per_execution", "_other_batch", "_other_backend", "recorded_at"])
        .iloc[0]
    )
