"""Placing measured steps under the roofline that the same machine measured."""

from typing import Any

import numpy as np
import pandas as pd

from studylib.analysis.repeats import RATE, require

_MACHINE = ["source", "device"]


def roofs(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each machine, device and precision: its best FLOP/s and bytes/s, and the ridge between them."""
    require(table, ["peak_flops_per_s", "peak_bytes_per_s"])
    peaks = table.dropna(subset="peak_flops_per_s").sort_values("peak_flops_per_s", ascending=False)
    peaks = peaks.assign(peak_bytes_per_s=peaks.groupby(_MACHINE).peak_bytes_per_s.transform("max"))
    best = peaks.drop_duplicates([*_MACHINE, "precision"]).reset_index(drop=True)
    return best.assign(ridge=best.peak_flops_per_s / best.peak_bytes_per_s)


def under_roofs(table: pd.DataFrame, measured_roofs: pd.DataFrame) -> pd.DataFrame:
    """Adds `flops_per_s`, `intensity` in FLOP/byte, `utilisation` of the peak in percent, and its `bound`."""
    require(table, [RATE, "flops_per_step", "bytes_per_step", "global_batch_size"])
    keys, limits = [*_MACHINE, "precision"], ["peak_flops_per_s", "peak_bytes_per_s", "ridge"]
    placed = table.drop(columns=limits, errors="ignore").merge(measured_roofs[keys + limits], on=keys, how="left")
    rate = placed.flops_per_step * placed[RATE] / placed.global_batch_size
    intensity = placed.flops_per_step / placed.bytes_per_step
    return placed.assign(
        flops_per_s=rate,
        intensity=intensity,
        utilisation=100 * rate / (placed.peak_flops_per_s * placed.n_devices),
        bound=np.select([intensity < placed.ridge, intensity >= placed.ridge], ["memory", "compute"], ""),
    )


def by_kind_of_op(profiled: pd.DataFrame) -> pd.DataFrame:
    """A row for each kind of op in each profiled step, with its share of the time and its own rate."""
    steps = profiled[profiled.ops.notna()].explode("ops", ignore_index=True)
    ops = pd.DataFrame(list(steps.ops), columns=["op", "time_share", "flops", "bytes"])
    seconds = ops.time_share * steps.global_batch_size / steps[RATE]
    placed = steps.drop(columns="ops").join(ops)
    return placed.assign(flops_per_s=ops.flops / seconds, intensity=ops.flops / ops["bytes"])


def limit(step: Any, roof: Any, fit_rate: float) -> str:
    """What limits a measured step: compute, memory, per-step overhead or input. Empty without a roofline."""
    seconds = step["global_batch_size"] / step[RATE]
    if fit_rate < 0.6 * step[RATE] / step["n_replicas"]:
        return "input"
    if roof is None or pd.isna(roof["ridge"]):
        return ""
    shares = {
        "compute": step["flops_per_step"] / roof["peak_flops_per_s"] / step["n_devices"] / seconds,
        "memory": step["bytes_per_step"] / roof["peak_bytes_per_s"] / step["n_devices"] / seconds,
    }
    # Launching a layer's ops takes well under a millisecond, so overhead cannot explain a longer step.
    if max(shares.values()) < 1 / 3 and seconds < 1e-3 * step["layer_calls"]:
        return "per-step overhead"
    return max(shares, key=lambda name: shares[name])
