"""Words for the rows of `ranking.rank`."""

from typing import Any

import pandas as pd

from studylib.advice.plans import Job
from studylib.drawing import words
from studylib.report import ranking


def time_text(row: Any) -> str:
    if row["is_bound"]:
        return f"no faster than {words.duration(3600 * row['hours'])}"
    text, low, high = (words.duration(3600 * row[name]) for name in ("hours", "hours_low", "hours_high"))
    return text if low == high or row["origin"] in ("measured", "imported") else f"{text} ({low} to {high})"


def cost_text(row: Any) -> str:
    if pd.isna(row["cost_usd"]):
        return "only its electricity, which is unknown" * (row["way"] == "this machine")
    if row["way"] == "Kaggle":
        return f"free on Kaggle{', at best' * row['is_bound']}"
    if row["is_bound"] and row["cost_usd"] < 0.01:  # a bound under a cent says nothing
        return str(row["way"])
    return (
        f"{'at least ' * row['is_bound']}{words.dollars(row['cost_usd'])} "
        f"{row['way'].replace('this machine', 'of electricity')}"
    )


def recommendation(chosen: pd.DataFrame, in_time: bool, job: Job, ranked: pd.DataFrame) -> str:
    if chosen.empty:
        return "No device can be recommended: none was measured, and no evidence covers this kind of model."
    deadline_hours = job.deadline_hours or ranking.USUAL_DEADLINE_HOURS
    deadline = words.duration(3600 * deadline_hours)
    why = (
        f"the cheapest that finishes within {deadline}"
        if in_time
        else f"the fastest known, though none surely finishes within {deadline}"
    )
    if in_time and chosen.cost_usd.isna().all():
        why = f"which needs no rent and finishes within {deadline}"
    described = [
        f"{words.device(row)} ({time_text(row)}; {cost_text(row)}; {row['origin']}{', unstable' * row['unstable']})"
        for row in chosen.to_dict("records")
    ]
    if len(described) > 1:
        return f"There is no clear winner, because the ranges overlap: any of {words.listing(described)} may be {why}."
    if not in_time and (ranked.is_bound & (ranked.way == "Kaggle") & (ranked.hours < deadline_hours)).any():
        return (
            f"Measure the model on Kaggle's free hours before choosing: the fastest known device, {described[0]}, "
            f"is not sure to finish within {deadline}."
        )
    unknown = "; devices with only a bound may do better" * bool(ranked.is_bound.any() and not in_time)
    return f"Train on {described[0]}, {why}{unknown}."


def shown(rows: pd.DataFrame) -> pd.DataFrame:
    """The ranking as a reader sees it."""
    records = rows.to_dict("records")
    return rows.assign(
        setup=[words.device(row | {"device_kind": ""}) + " *" * row["unbeaten"] for row in records],
        time=list(map(time_text, records)),
        plain=[words.duration(3600 * hours) if pd.notna(hours) else "" for hours in rows.plain_fit_hours],
        cost=list(map(cost_text, records)),
        energy=rows.energy_wh.mask(rows.is_bound),
    )


HEADINGS = {
    "setup": "Device", "time": "Time", "plain": "Under plain fit", "cost": "Cost", "energy": "Energy (Wh)",
    "break_even_hours": "Buying wins after (hours)", "fits_in_memory": "Fits", "evidence": "Evidence",
}  # fmt: skip


BOUND_HEADINGS = {name: HEADINGS[name] for name in ("setup", "time", "cost", "fits_in_memory")}


BOUND_LEGEND = (
    "On these devices no evidence covers a model of this kind and size. Each time is only the roofline bound, "
    "from the specified peak; a real run can take many times longer."
)


LEGEND = (
    "* No device with a known speed that can be had today beats it on both time and cost. Default prices are undated; "
    "energy is measured or taken from a card's power limit, and left out for bounds and where there is neither; "
    "Kaggle's free hours are assumed to be "
    f"{ranking.KAGGLE_HOURS['t4']} a week on a GPU and {ranking.KAGGLE_HOURS['tpu-v5e-8']} on a TPU."
)
