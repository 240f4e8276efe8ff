"""A CNN's speed on a device, from the published speeds of other CNNs there.

An example costs `pace * (work + weight * bytes)`, where work is FLOPs less what Winograd's algorithm saves. The pace
belongs to one series on one device; the weight of a byte is shared by every device, for each precision.
"""

import numpy as np
import pandas as pd
from scipy import optimize

from studylib.analysis.repeats import RATE

SERIES = ["source", "series", "software", "device", "precision"]


def evidence(published: pd.DataFrame, costs: pd.DataFrame) -> pd.DataFrame:
    """Each series' fastest single-device run of each CNN whose `flops` and `bytes` an example are known."""
    rows = published[(published.n_devices == 1) & (published.data != "real")]
    rows = rows.merge(costs[["model", "flops", "work", "bytes"]], on="model").sort_values(RATE, ascending=False)
    return rows.drop_duplicates([*SERIES, "model"]).reset_index(drop=True)


def _log_paces(rows: pd.DataFrame, weight: float) -> pd.Series:
    return -np.log(rows[RATE] * (rows.work + weight * rows["bytes"]))


def byte_weight(rows: pd.DataFrame) -> float:
    """The FLOPs that a byte is worth: the weight under which each series' models agree best on its pace."""

    def disagreement(log_weight: float) -> float:
        paces = _log_paces(rows, np.exp(log_weight))
        return float((paces - paces.groupby([rows[name] for name in SERIES]).transform("median")).abs().sum())

    return float(np.exp(optimize.minimize_scalar(disagreement, bounds=(0, 7), method="bounded").x))


def estimate(rows: pd.DataFrame, work: float, moved_bytes: float) -> pd.DataFrame:
    """A row a series, with the speed of a CNN of that cost an example, and the `models` behind it."""
    found = []
    for _, alike in rows.groupby(rows.precision == "float32"):
        weight = byte_weight(alike)
        series = alike.assign(log_pace=_log_paces(alike, weight)).groupby(SERIES)
        paces = series.agg(
            log_pace=("log_pace", "median"), models=("model", "size"), device_name=("device_name", "first")
        )
        found.append(paces.assign(**{RATE: np.exp(-paces.log_pace) / (work + weight * moved_bytes)}).reset_index())
    return pd.concat(found, ignore_index=True)


def leave_one_model_out(rows: pd.DataFrame, peaks: pd.DataFrame) -> pd.DataFrame:
    """Each published speed beside its estimate from the other models, and beside scaling by peak FLOP/s.

    Scaling by peak gives every device the utilisation that the other models reach, on median, in that precision.
    """
    is_float32 = rows.precision == "float32"
    peak = rows.device.map(peaks.float32_tflops).where(
        is_float32, rows.device.map(peaks.half_tflops.fillna(peaks.float32_tflops))
    )
    utilisation = rows[RATE] * rows["flops"] / peak
    found = []
    for model, held_out in rows.groupby("model"):
        others = rows.model != model
        ours = estimate(rows[others], held_out.work.iloc[0], held_out["bytes"].iloc[0])
        usual = is_float32[held_out.index].map(utilisation[others].groupby(is_float32[others]).median())
        held_out = held_out.assign(by_peak=usual * peak[held_out.index] / held_out["flops"])
        found.append(held_out.merge(ours[[*SERIES, RATE]].rename(columns={RATE: "estimate"}), on=SERIES))
    return pd.concat(found, ignore_index=True).dropna(subset="by_peak")
