"""One tidy table of results, whatever their origin."""

import gc
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from studylib.results import schema
from studylib.results.rows import Row, may_be_wrong, to_row
from studylib.results.store import Store

TEXT, COUNTS, NUMBERS, FLAGS, LISTS = map(schema.of_type, ("text", "count", "number", "flag", "list"))
OTHER = schema.of_type("answer", "list")


def tidy(rows: Iterable[Row] | pd.DataFrame) -> pd.DataFrame:
    """Every column present and of one type: unknown text is empty, and an unknown number is NaN."""
    table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows))
    table = table.reindex(columns=list(dict.fromkeys([*schema.COLUMNS, *table])))
    columns = {name: table[name].astype(object).fillna("") for name in TEXT if table[name].notna().any()}
    columns |= {name: pd.Series("", table.index, object) for name in TEXT if name not in columns}
    columns |= {name: table[name].astype(float) for name in (*COUNTS, *NUMBERS)}
    columns["n_nodes"] = columns["n_nodes"].fillna(1)
    columns |= {name: table[name].eq(True) for name in FLAGS}
    columns |= {name: table[name].astype(object) for name in OTHER}
    return pd.DataFrame({name: columns.get(name, table[name]) for name in table})


def join(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    parts = [table.dropna(axis=1, how="all") for table in tables if len(table)]
    return tidy(pd.concat(parts, ignore_index=True) if parts else [])


def stored(folder: Path) -> pd.DataFrame:
    gc.disable()  # rows hold no cycles, and scanning them again and again would double the time
    try:
        return tidy(Store(folder).read(to_row))
    finally:
        gc.enable()


def for_report(table: pd.DataFrame, profile: str) -> pd.DataFrame:
    """Without other profiles' smoke rows, and without failed or unstable attempts that were tried again."""
    if profile != "smoke":
        table = table[table.profile != "smoke"]
    table = table.sort_values("recorded_at", kind="stable")
    suspects = table.filter(["status", "reason", "version", "precision_asked"])
    suspects = suspects[(table.status != "ok") | ("version" in table and table.version.notna())]
    doubtful = table.unstable | table.index.isin(
        [n for n, row in suspects.to_dict("index").items() if may_be_wrong(row)]
    )
    retried = table.duplicated("trial_id", keep="last") | table.trial_id.isin(table.trial_id[~doubtful])
    return table[~(doubtful & retried & (table.trial_id != ""))]


def curves(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each checkpoint of each convergence run."""
    runs = table[table.curve.notna()].explode("curve", ignore_index=True)
    return runs.assign(**pd.DataFrame(list(runs.curve), columns=None if len(runs) else ["step", "epoch"]), curve=None)


def power_traces(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each sample of each trial's power."""
    runs = table[table.power_trace.notna()].explode("power_trace", ignore_index=True)
    samples = pd.DataFrame(list(runs.power_trace), columns=["seconds", "watts", "celsius"], dtype=float)
    return runs.drop(columns="power_trace").join(samples)
