"""Whether the comparison's intervals mean what they say: `python benchmarks/trust.py`.

One configuration is compared with itself, and with a twin that really has a fifth more work.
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
# Four hidden layers make five equal matrices, and five make six.
SIDES = {"baseline": {"layers": 4}, "same": {"layers": 4}, "slower": {"layers": 5}}
BATCH = 128


def run_sides(bench: Bench, cycles: int) -> pd.DataFrame:
    cpu = Target(*bench.hardware.choose("cpu", None), "quick")
    trials = [
        cpu.trial("fc", SQUARE | knobs, batch_size=BATCH, seed=10**6 * n) for n, knobs in enumerate(SIDES.values())
    ]
    rows = table.tidy(bench.run(repeated(trials, cycles)))
    # The comparison is not told that the twin is another workload, which it would refuse.
    return rows[["repeat", RATE, "unstable"]].assign(side=list(SIDES) * cycles)


def judge(rows: pd.DataFrame, repeats: int) -> dict[str, Any]:
    """Cuts the runs into comparisons of `repeats` runs a side. No run serves in two, and none is dropped."""
    parts = [part for _, part in rows.groupby(rows.repeat // repeats) if part.repeat.nunique() == repeats]
    pairs = pd.concat(speedup(part, "side", "baseline") for part in parts)
    same, slower = pairs[pairs.side == "same"], pairs[pairs.side == "slower"]
    return {
        "repeats": repeats,
        "comparisons": len(parts),
        "false_alarms": int(((same.speedup_low > 1) | (same.speedup_high < 1)).sum()),
        "detected": int((slower.speedup_high < 1).sum()),
    }


def summary(rows: pd.DataFrame, repeats: int) -> dict[str, Any]:
    logs = np.log(rows.pivot(index="repeat", columns="side", values=RATE))
    fewer = {budget.repeats for budget in PROFILES.values() if 1 < budget.repeats < repeats}
    return {
        "slowdown": float(np.exp((logs[["baseline", "same"]].mean(axis=1) - logs.slower).mean()) - 1),
        "spread_between_runs": float(logs[["baseline", "same"]].stack().std()),
        "by_repeats": [judge(rows, n) for n in sorted({*fewer, repeats})],
    }


@click.command(help=__doc__)
@click.option("--comparisons", type=click.IntRange(1), default=40, show_default=True)
@click.option("--repeats", type=click.IntRange(2), default=8, show_default=True, help="Runs a side in a comparison.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Keep the runs here.")
@save_option
def main(comparisons: int, repeats: int, out: Path | None, to_book: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch, LocalBench(out or Path(scratch), force=True) as bench:
        found = about_this_run(bench) | summary(run_sides(bench, comparisons * repeats), repeats)
    if to_book:
        save("trust", found)
    click.echo(json.dumps(found))


if __name__ == "__main__":
    main()
