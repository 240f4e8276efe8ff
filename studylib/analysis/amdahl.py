"""Amdahl's law over a scaling series, in which the batch of each replica stays fixed."""

from typing import Any

import numpy as np
import pandas as pd

from studylib.analysis.repeats import RATE, group_numbers, pool, require, settings
from studylib.analysis.speedups import speedup

FEWEST_COUNTS = 3
TOLERANCE = 0.05  # the law describes a series if it misses no speedup by more than this
_GROW_TOGETHER = ("n_replicas", "n_devices", "batch_size")


def serial_fraction(gain: Any, n: Any) -> Any:
    """The share of the work that does not parallelise, when `n` replicas are `gain` times one."""
    return (1 / gain - 1 / n) / (1 - 1 / n)


def serial_fractions(table: pd.DataFrame, count: str = "n_replicas") -> pd.DataFrame:
    """For each configuration with `count` above 1: its speedup over one, and the serial fraction.

    `scaling_series` numbers the rows that belong together.
    """
    require(table, [count, RATE])
    pooled = pool(table, also=[count])
    total = pooled.get("batch_size", 1) * pooled.get("n_devices", 1 if count == "n_replicas" else pooled[count])
    keys = [*settings(pooled, without=[count, *_GROW_TOGETHER]), "_share"]
    numbers = group_numbers(pooled.assign(_share=total / pooled[count] if "batch_size" in pooled else 0), keys)
    found = [
        speedup(series, count, 1, free=_GROW_TOGETHER).assign(scaling_series=number)
        for number, series in pooled.groupby(numbers)
        if len(series) > 1 and (series[count] == 1).any()
    ]
    pairs = pd.concat(found or [speedup(pooled.iloc[:0], count, 1).assign(scaling_series=0)], ignore_index=True)
    return pairs.assign(
        serial_fraction=serial_fraction(pairs.speedup, pairs[count]),
        serial_fraction_low=serial_fraction(pairs.speedup_high, pairs[count]),
        serial_fraction_high=serial_fraction(pairs.speedup_low, pairs[count]),
    )


def fit_amdahl(table: pd.DataFrame, count: str = "n_replicas") -> pd.DataFrame:
    """A row a scaling series: one fitted serial fraction, and whether the law describes the series."""
    fractions = serial_fractions(table, count)
    fits = [
        {**series.iloc[-1], **_fit(series[count].to_numpy(float), series.speedup.to_numpy(float))}
        for _, series in fractions.sort_values(count).groupby("scaling_series")
    ]
    return pd.DataFrame(fits, columns=[*fractions, "counts", "fitted_fraction", "worst_miss", "describes", "verdict"])


def _fit(n: np.ndarray, gain: np.ndarray) -> dict[str, Any]:
    counts = len(n) + 1
    if counts < FEWEST_COUNTS:
        return {"counts": counts, "describes": None, "verdict": f"no fit: it needs {FEWEST_COUNTS} counts"}
    # Least squares on the relative miss, (f + (1 - f) / n) * gain - 1, which is linear in f.
    slope, offset = (1 - 1 / n) * gain, 1 - gain / n
    fraction = float(np.clip(slope @ offset / (slope @ slope), 0, 1))
    miss = float(np.abs(1 / (fraction + (1 - fraction) / n) / gain - 1).max())
    if miss <= TOLERANCE:
        verdict = "the law describes it"
    elif (gain > n * (1 + TOLERANCE)).any():
        verdict = "the law does not describe it: faster than linear"
    else:
        verdict = f"the law does not describe it: the best fit misses by {miss:.0%}"
    return {
        "counts": counts,
        "fitted_fraction": fraction,
        "worst_miss": miss,
        "describes": miss <= TOLERANCE,
        "verdict": verdict,
    }
