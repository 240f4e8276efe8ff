"""One tidy table of results, whatever their origin."""

import gc
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from studylib.results.rows import Row, to_row
from studylib.results.store import Store

TEXT = (
    "origin", "status", "device", "device_name", "device_kind", "model", "workload", "task", "precision", "data",
    "dataset", "backend", "optimizer", "weights", "software", "libraries", "source", "series", "profile", "reason",
    "study", "content_hash", "recorded_at", "trial_id", "id", "block", "cell", "uncounted_layers", "model_kind",
    "energy_method", "power_missing",
)  # fmt: skip
COUNTS = (
    "n_devices", "n_replicas", "cpu_cores", "batch_size", "global_batch_size", "parameters", "repeat", "seed",
    "layers", "nodes", "input_units", "output_units", "image", "train_examples", "peak_host_bytes",
    "steps_per_execution", "blocks", "filters", "embedding", "length", "vocabulary", "matrix_layers", "input_values",
    "flops_per_step", "matrix_flops_per_step", "winograd_flops_per_step", "bytes_per_step", "activation_bytes",
    "layer_calls",
)  # fmt: skip
NUMBERS = (
    "examples_per_second", "low", "high", "power_w", "learning_rate", "memory_cap_gb", "build_s", "compile_s",
    "target_loss", "best_loss", "training_s", "epochs_to_target", "seconds_to_target", "evaluation_s_to_target",
    "peak_flops_per_s", "peak_bytes_per_s", "first_call_s", "temperature_c", "joules_per_example", "validation_loss",
    "accuracy", "macro_precision", "macro_recall", "macro_f1",
)  # fmt: skip
FLAGS = ("pinned", "emulated", "unstable")
LISTS = ("curve", "ops", "power_trace")
OTHER = ("xla", "reached_target", *LISTS)  # the first two are true, false or unknown
_FIRST = ("origin", "status", "device", "n_devices", "model", "precision", "batch_size", "examples_per_second")


def tidy(rows: Iterable[Row] | pd.DataFrame) -> pd.DataFrame:
    """Every column present and of one type: unknown text is empty, and an unknown number is NaN."""
    table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows))
    table = table.reindex(columns=list(dict.fromkeys([*_FIRST, *TEXT, *COUNTS, *NUMBERS, *FLAGS, *OTHER, *table])))
    columns = {name: table[name].astype(object).fillna("") for name in TEXT if table[name].notna().any()}
    columns |= {name: pd.Series("", table.index, object) for name in TEXT if name not in columns}
    columns |= {name: table[name].astype(float) for name in (*COUNTS, *NUMBERS)}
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
    doubtful = table.status.isin(["error", "timeout"]) | table.unstable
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
