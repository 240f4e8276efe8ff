"""Energy of training. Power is a device's alone; where it is unknown, so is the energy."""

import pandas as pd

from studylib.analysis.repeats import RATE, require
from studylib.datasets.dataset import IMAGENET_IMAGES


def epoch_energy(table: pd.DataFrame, examples: float = IMAGENET_IMAGES) -> pd.DataFrame:
    """Adds `joules_per_example`, and the `hours_per_epoch` and `wh_per_epoch` for that many examples."""
    require(table, [RATE, "power_w"])
    hours = examples / table[RATE] / 3600
    return table.assign(
        joules_per_example=table.power_w / table[RATE], hours_per_epoch=hours, wh_per_epoch=table.power_w * hours
    )
