"""Pooling the repeats of one configuration."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import stats

from studylib.errors import StudyError

CONFIDENCE = 0.95
RATE = "examples_per_second"
# Rows that agree on all of these are repeats of each other.
SETTINGS = (
    "origin", "source", "series", "device", "n_devices", "n_replicas", "pinned", "model", "workload", "task",
    "precision", "batch_size", "data", "dataset", "content_hash", "backend", "xla", "optimizer", "weights",
    "software", "libraries", "target_loss", "train_examples", "memory_cap_gb", "steps_per_execution",
)  # fmt: skip


def require(table: pd.DataFrame, columns: Iterable[str]) -> None:
    if missing := [name for name in columns if name not in table]:
        raise StudyError(f"The table has no column {', '.join(missing)}. It has: {', '.join(map(str, table))}.")


def settings(table: pd.DataFrame, without: Iterable[str] = ()) -> list[str]:
    left_out = set(without)
    return [name for name in SETTINGS if name in table and name not in left_out]


def group_numbers(table: pd.DataFrame, keys: list[str]) -> pd.Series:
    """A number for each distinct combination of `keys`, with unknown values equal to each other."""
    if not keys or table.empty:
        return pd.Series(0, table.index)
    return table.groupby(keys, dropna=False, sort=False).ngroup()


def pool(table: pd.DataFrame, value: str = RATE, also: Iterable[str] = ()) -> pd.DataFrame:
    """A row a configuration, with the geometric mean of `value` over its runs.

    With two runs or more, `low` and `high` bound that mean between processes. A single run keeps the
    interval of its own windows, which is narrower than the truth. `also` names more columns that tell
    configurations apart.
    """
    require(table, [value])
    if "log_sd" in table:
        return table
    rows = table[table[value] > 0]
    if "status" in rows:
        rows = rows[rows.status == "ok"]
    groups = group_numbers(rows, list(dict.fromkeys([*settings(rows), *also])))
    logs = np.log(rows[value].astype(float)).groupby(groups)
    runs, mean, sd = logs.transform("size"), logs.transform("mean"), logs.transform("std")
    half = stats.t.ppf((1 + CONFIDENCE) / 2, (runs - 1).to_numpy(float)) * sd / np.sqrt(runs)
    own = rows.reindex(columns=["low", "high"] if value == RATE else []).reindex(columns=["low", "high"])
    pooled = rows.assign(
        runs=runs,
        log_sd=sd,
        low=np.exp(mean - half).fillna(own.low),
        high=np.exp(mean + half).fillna(own.high),
        **{value: np.exp(mean).where(runs > 1, rows[value])},
    )
    if "unstable" in rows:
        pooled["unstable"] = rows.unstable.groupby(groups).transform("any")
    return pooled[~groups.duplicated()].reset_index(drop=True)


def is_whole_device(rows: pd.DataFrame) -> pd.Series:
    """Which rows ran on all of one device: not on several, on pinned cores or on one TPU core."""
    one_tpu_core = (rows.device_kind == "tpu") & (rows.n_replicas == 1)
    return (rows.n_devices == 1) & ~rows.pinned & ~one_tpu_core


def batch_series(rows: pd.DataFrame) -> pd.DataFrame:
    """Configurations measured at several batch sizes, with each speed as a share of the series' best."""
    pooled = pool(rows[is_whole_device(rows)])
    pooled["batch_series"] = group_numbers(pooled, settings(pooled, without=["batch_size"]))
    rates = pooled.groupby("batch_series")[RATE]
    return pooled.assign(percent_of_best=100 * pooled[RATE] / rates.transform("max"))[rates.transform("size") > 1]


def fastest(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The fastest configuration for each combination of the columns in `by`, fastest first."""
    return pool(rows).sort_values(RATE, ascending=False).drop_duplicates(by)
