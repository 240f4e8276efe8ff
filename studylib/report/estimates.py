"""One model's speed on devices that have not run it: an estimate where evidence covers it, else a bound."""

from typing import Any

import numpy as np
import pandas as pd

from studylib.analysis.repeats import RATE
from studylib.analysis.roofline import limit
from studylib.analysis.step_time import TERMS, log_seconds
from studylib.report import cnn_time

ESTIMATE_BATCH = {"fc": 512, "cnn": 64}
WINOGRAD_GAIN = 2.25  # F(2x2, 3x3) takes 16 multiplications where the direct method takes 36
CNN_REACH = 4  # how far, in FLOPs an example, a CNN may lie outside the published ones
WITHOUT_FAST_HALF = ("gtx-1080-ti",)
_BYTES_A_WEIGHT = 16  # the weight, its gradient and two slots of the optimizer


def per_example(cost: Any) -> dict[str, float]:
    """From a stored `cost` row: what each further example costs, without the weights' own traffic."""
    batch = cost["global_batch_size"]
    return {
        "flops": cost["matrix_flops_per_step"] / batch,
        "work": (cost["matrix_flops_per_step"] - cost["winograd_flops_per_step"] * (1 - 1 / WINOGRAD_GAIN)) / batch,
        "activations": cost["activation_bytes"] / batch / 4,
        # Each activation is written, read, and has a gradient that is too.
        "bytes": 6 * cost["activation_bytes"] / batch,
    }


def memory_gb(cost: Any, batch: float) -> float:
    """Weights and optimizer, and every activation kept in float32 for the backward pass."""
    return (_BYTES_A_WEIGHT * cost["parameters"] + 4 * per_example(cost)["activations"] * batch) / 1e9


def for_fc(cost: Any, fitted: pd.DataFrame, batch: int) -> pd.DataFrame:
    """`fitted` has a row of `step_time.coefficients` for each device and precision."""
    each = per_example(cost)
    step = [
        1,
        cost["matrix_layers"],
        cost["parameters"],
        batch * each["flops"],
        batch * each["activations"],
        batch * cost["input_values"],
    ]
    covered = fitted[
        (fitted.least_weights / 2 <= cost["parameters"])
        & (cost["parameters"] <= 2 * fitted.most_weights)
        & (fitted.least_batch / 2 <= batch)
        & (batch <= fitted.most_batch)
    ]
    parameters = covered[[*(f"log_s_{term}" for term in TERMS), "sharpness"]].to_numpy(float)
    rate = np.array([batch / np.exp(log_seconds(row, np.log([step]))[0]) for row in parameters])
    evidence = [f"step-time model fitted to {row.runs:,.0f} FC runs ({row.source})" for row in covered.itertuples()]
    return covered[["device", "device_name", "precision", "source"]].assign(
        **{RATE: rate},
        low=rate * covered.low_factor,
        high=rate * covered.high_factor,
        batch_size=batch,
        evidence=evidence,
    )


def for_cnn(cost: Any, runs: pd.DataFrame, factors: tuple[float, float]) -> pd.DataFrame:
    """`runs` is `cnn_time.evidence`; `factors` bound the ratio of true to estimated speed for a model left out."""
    each = per_example(cost)
    if not runs["flops"].min() / CNN_REACH <= each["flops"] <= runs["flops"].max() * CNN_REACH:
        return pd.DataFrame()
    series = cnn_time.estimate(runs, each["work"], each["bytes"])
    found = series.groupby(["device", "device_name", "precision"], as_index=False).agg(
        **{RATE: (RATE, "median")},
        low=(RATE, "min"),
        high=(RATE, "max"),
        runs=("models", "sum"),
        source=("source", lambda sources: ", ".join(sorted(set(sources)))),
    )
    evidence = [f"{row.runs} published CNN runs ({row.source})" for row in found.itertuples()]
    return found.assign(
        low=found.low * factors[0], high=found.high * factors[1], batch_size=ESTIMATE_BATCH["cnn"], evidence=evidence
    )


def bounds(cost: Any, specs: pd.DataFrame) -> pd.DataFrame:
    """The speed at each device's specified peak, which no program beats."""
    peak = specs[["float32_tflops", "tf32_tflops", "half_tflops"]].max(axis=1) * 1e12
    # Where a card has tensor cores of unknown speed, its float32 peak is no bound.
    known = specs.half_tflops.notna() | specs.device.isin(WITHOUT_FAST_HALF)
    flops = per_example(cost)["flops"]
    found = specs.assign(device_name=specs.name, source="specs", **{RATE: peak / flops if flops else np.nan})[known]
    evidence = "no evidence covers a model of this kind and size, so this is only the roofline bound"
    return found[["device", "device_name", "source", RATE]].dropna(subset=RATE).assign(evidence=evidence)
