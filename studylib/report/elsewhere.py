"""What is known of a model's speed on devices that have not run it."""

import json
from typing import Any

import pandas as pd

from studylib import paths
from studylib.analysis import pool
from studylib.analysis.repeats import RATE, is_whole_device
from studylib.analysis.step_time import FEWEST_RUNS, KNOBS, coefficients
from studylib.report import cnn_time, estimates
from studylib.results import published


def cnn_evidence() -> pd.DataFrame:
    return cnn_time.evidence(published.throughput(), published.cnn_costs())


def accuracy() -> dict[str, Any]:
    """What `benchmarks/prediction.py` found."""
    return json.loads((paths.SUMMARY / "prediction.json").read_text())


def best_known(cost: Any, stored: pd.DataFrame, largest_batch: int | None) -> pd.DataFrame:
    """For each device the best that is known: a published run of this workload, an estimate, or a bound."""
    cited = published.throughput()
    cited = cited[(cited.workload == cost["workload"]) & is_whole_device(cited)].dropna(axis=1, how="all")
    estimated = pd.DataFrame()
    if cost["model_kind"] == "fc":
        fitted = pd.concat([pd.read_csv(paths.SUMMARY / "step_time.csv"), *_fitted_to_store(stored)], ignore_index=True)
        estimated = estimates.for_fc(cost, fitted, min(estimates.ESTIMATE_BATCH["fc"], largest_batch or 2**20))
    elif cost["model_kind"] == "cnn":
        estimated = estimates.for_cnn(cost, cnn_evidence(), tuple(accuracy()["cnn"]["factors"]))
    parts = []
    if len(cited):
        # The range of a published device is that of its sources, at the precision of the fastest.
        slowest = cited.groupby(["device", "precision"])[RATE].transform("min")
        parts.append(
            cited.assign(low=slowest, high=cited[RATE], evidence="published for this model (" + cited.source + ")")
        )
    parts += [
        estimated.assign(origin="estimated"),
        estimates.bounds(cost, published.read("devices")).assign(origin="estimated", is_bound=True),
    ]
    ordered = [part.sort_values(RATE, ascending=False) for part in parts if len(part)]
    return (
        pd.concat(ordered, ignore_index=True).drop_duplicates("device") if ordered else pd.DataFrame(columns=["device"])
    )


def _fitted_to_store(stored: pd.DataFrame) -> list[pd.DataFrame]:
    """Step-time coefficients for each device in the store that has enough FC runs."""
    runs = stored[(stored.model == "fc") & (stored.task == "throughput") & is_whole_device(stored)]
    names = ["source", "device", "device_name", "precision", "backend", "xla", "optimizer"]
    groups = pool(runs).dropna(subset=KNOBS).groupby(names, dropna=False)
    enough = ((keys, part) for keys, part in groups if len(part) >= 2 * FEWEST_RUNS)
    return [pd.DataFrame([dict(zip(names, keys, strict=True)) | coefficients(part)]) for keys, part in enough]
