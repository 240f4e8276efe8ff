"""Training to a target loss."""

import pandas as pd

from studylib.analysis.repeats import group_numbers, identity


def to_target(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each set-up of convergence runs: means over those that `reached` the target, and how many did."""
    runs = runs[runs.status == "ok"]
    numbers = group_numbers(runs, identity(runs))
    groups = runs.groupby(numbers)
    return runs.assign(
        **groups[["seconds_to_target", "epochs_to_target", "evaluation_s_to_target", "compile_s"]].transform("mean"),
        sd_s=groups.seconds_to_target.transform("std"),
        reached=groups.seconds_to_target.transform("count"),
        runs=groups.seconds_to_target.transform("size"),
        best_loss=groups.best_loss.transform("min"),
        unstable=groups.unstable.transform("any"),
    )[~numbers.duplicated()].reset_index(drop=True)
