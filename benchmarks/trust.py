"""Whether the comparison's intervals mean what they say: `python benchmarks/trust.py`.

Twin models, one with a fifth more work, are each compared with themselves and with each other.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from recording import about_this_run, save, save_option

from studylib.analysis import speedup
from studylib.analysis.repeats import RATE
from studylib.profiles import PROFILES
from studylib.results import table
from studylib.running.bench import Bench, LocalBench
from studylib.running.sweep import Target, repeated

SQUARE = {"nodes": 512, "input_units": 512, "output_units": 512}
LAYERS = {"faster": 4, "slower": 5}  # five equal matrices, and six
BATCH = 128


def run_twins(bench: Bench, cycles: int) -> pd.DataFrame:
    cpu = Target(*bench.hardware.choose("cpu", None), "quick")
    trials = [cpu.trial("fc", SQUARE | {"layers": n}, batch_size=BATCH, xla=False) for n in LAYERS.values()]
    rows = table.tidy(bench.run(repeated(trials, cycles)))
    # The comparison is not told that the twins are unlike workloads, which it would refuse.
    return rows[["repeat", RATE]].assign(twin=list(LAYERS) * cycles)


def compared(rows: pd.DataFrame, cycles: int, vary: str, baseline: object) -> pd.DataFrame:
    """A comparison for every `cycles` cycles in a row. Unstable runs stay in."""
    parts = (part for _, part in rows.groupby(rows.repeat // cycles) if part.repeat.nunique() == cycles)
    return pd.concat(speedup(part, vary, baseline) for part in parts)


def judge(rows: pd.DataFrame, repeats: int) -> dict[str, Any]:
    # Each twin meets itself as its odd runs against its even ones.
    same = pd.concat(
        compared(runs.assign(odd=runs.repeat % 2), 2 * repeats, "odd", 0) for _, runs in rows.groupby("twin")
    )
    slower = compared(rows, repeats, "twin", "faster")
    return {
        "repeats": repeats,
        "false_alarms": [int(((same.speedup_low > 1) | (same.speedup_high < 1)).sum()), len(same)],
        "detected": [int((slower.speedup_high < 1).sum()), len(slower)],
    }


def summary(rows: pd.DataFrame, repeats: int) -> dict[str, Any]:
    logs = np.log(rows.pivot(index="repeat", columns="twin", values=RATE))
    fewer = {budget.repeats for budget in PROFILES.values() if 1 < budget.repeats < repeats}
    return {
        "slowdown": float(np.exp((logs.faster - logs.slower).mean()) - 1),
        "spread_between_runs": float(logs.std().mean()),
        "by_repeats": [judge(rows, n) for n in sorted({*fewer, repeats})],
    }


@click.command(help=__doc__)
@click.option("--comparisons", type=click.IntRange(2), default=40, show_default=True)
@click.option("--repeats", type=click.IntRange(2), default=14, show_default=True, help="Runs a side in a comparison.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Keep the runs here.")
@save_option
def main(comparisons: int, repeats: int, out: Path | None, to_book: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch, LocalBench(out or Path(scratch), force=True) as bench:
        found = about_this_run(bench) | summary(run_twins(bench, comparisons * repeats), repeats)
    if to_book:
        save("trust", found)
    click.echo(json.dumps(found))


if __name__ == "__main__":
    main()
