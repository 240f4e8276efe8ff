"""Whether a machine pays for itself, against renting for the same work."""

from dataclasses import dataclass

import pandas as pd

from studylib.analysis.repeats import RATE

LIFE_MONTHS = 36
USUAL_HOURS_A_MONTH = 365  # half of every day


@dataclass(frozen=True)
class Owning:
    usd_per_kwh: float
    hours_a_month: float = USUAL_HOURS_A_MONTH
    host_usd: float = 0
    most_usd: float | None = None


def compared(machines: pd.DataFrame, rented: pd.DataFrame, owning: Owning) -> pd.DataFrame:
    """`machines` have a `purchase_usd`. Each is set against the rental that trains an example most cheaply."""
    usd_an_example = (rented.usd_per_hour / rented[RATE]).min() if len(rented) else float("nan")
    price, electricity = machines.purchase_usd + owning.host_usd, machines.power_w.fillna(0) / 1000 * owning.usd_per_kwh
    months = {}
    for end, rate in (("", RATE), ("_low", "high"), ("_high", "low")):
        saving = owning.hours_a_month * (machines[rate] * usd_an_example - electricity)
        months[f"break_even_months{end}"] = price / saving.where(saving > 0)
    found = machines.assign(
        purchase_usd=price,
        **months,
        break_even_hours=months["break_even_months"] * owning.hours_a_month,
        saving_usd=LIFE_MONTHS * owning.hours_a_month * (machines[RATE] * usd_an_example - electricity) - price,
        usd_per_hour=price / LIFE_MONTHS / owning.hours_a_month + electricity,
    )
    return found[found.purchase_usd <= (owning.most_usd or float("inf"))]
