"""Ranking devices for one training job, and recommending one."""

import numpy as np
import pandas as pd

from studylib.advice.plans import Job
from studylib.analysis.money import OWNED_HOURS, USD_PER_KWH, epoch_costs
from studylib.analysis.repeats import RATE

# Kaggle's weekly allowances as we know them. It changes them, so the advice says that they are assumed.
KAGGLE_HOURS = {"t4": 30, "tpu-v5e-8": 20}
USUAL_DEADLINE_HOURS = 24
_ORIGIN_ORDER = {"measured": 0, "imported": 0, "published": 1, "estimated": 1}


def rank(speeds: pd.DataFrame, job: Job, prices: pd.DataFrame) -> pd.DataFrame:
    """Adds each device's time, cost and energy. Measured rows come first, and mere bounds last.

    `speeds` has a row a device: `examples_per_second` with `low` and `high`, `plain_examples_per_second`,
    `power_w`, `fits_in_memory`, `is_here`, and `is_bound` where the speed is only "no faster than".
    """
    total = job.examples * job.epochs
    rows = epoch_costs(speeds, prices, total, USD_PER_KWH, OWNED_HOURS).rename(
        columns={"hours_per_epoch": "hours", "wh_per_epoch": "energy_wh", "on_demand_usd": "rented_usd"}
    )
    rows["hours_low"] = (total / rows.high / 3600).fillna(rows.hours)
    rows["hours_high"] = (total / rows.low / 3600).fillna(rows.hours).mask(rows.is_bound)
    rows["plain_fit_hours"] = total / rows.plain_examples_per_second / 3600
    free = rows.hours_high.fillna(rows.hours) <= rows.device.map(KAGGLE_HOURS).astype(float)
    ways = [rows.is_here, free, rows.rented_usd.notna(), rows.owned_usd.notna()]
    rows["way"] = np.select(ways, ["this machine", "Kaggle", "rented", "bought"], "")
    electricity = rows.energy_wh / 1000 * USD_PER_KWH
    rows["cost_usd"] = np.select(ways, [electricity, 0.0, rows.rented_usd, rows.owned_usd], np.nan)
    rows["meets_deadline"] = (rows.hours_high <= job.deadline_hours) if job.deadline_hours else None

    # A card that must first be bought is priced for comparison, but competes with nothing that can be had today.
    able = rows[rows.way.isin(["this machine", "Kaggle", "rented"]) & ~rows.is_bound & rows.fits_in_memory.ne(False)]
    hours, cost = able.hours.to_numpy(), able.cost_usd.to_numpy()
    least = np.nan_to_num(cost)[:, None]  # an unknown cost beats none, and only what is free is sure to beat it
    no_worse = (hours <= hours[:, None]) & (cost <= least)
    beaten = (no_worse & ((hours < hours[:, None]) | (cost < least))).any(axis=1)
    rows["candidate"] = rows.index.isin(able.index)
    rows["unbeaten"] = rows.index.isin(able.index[~beaten])
    for name, column in (("time_rank", "hours"), ("cost_rank", "cost_usd"), ("energy_rank", "energy_wh")):
        rows[name] = rows[column].mask(rows.is_bound).rank(method="min")
    order = rows.origin.map(_ORIGIN_ORDER) + rows.is_bound
    return (
        rows.assign(_order=order)
        .sort_values(["_order", RATE], ascending=[True, False])
        .drop(columns="_order")
        .reset_index(drop=True)
    )


def choose(ranked: pd.DataFrame, job: Job) -> tuple[pd.DataFrame, bool]:
    """The cheapest device that is surely in time (else the fastest), then any whose range overlaps it.

    The flag says whether any is in time.
    """
    able = ranked[ranked.candidate]
    in_time = able[able.hours_high <= (job.deadline_hours or USUAL_DEADLINE_HOURS)]
    # Electricity that is unknown is more than nothing, and is taken to be less than any rent.
    cheapest_first = in_time.sort_values(["cost_usd", "hours"], key=lambda column: column.fillna(np.finfo(float).tiny))
    pool = cheapest_first if len(in_time) else able.sort_values("hours")
    if pool.empty:
        return pool, False
    first = pool.iloc[0]
    as_fast = pool.hours_low <= first.hours_high
    if in_time.empty:
        return pool[as_fast], False
    if pd.isna(first.cost_usd):
        return pool[:1], True
    as_cheap = pool.cost_usd * pool.hours_low / pool.hours <= first.cost_usd * first.hours_high / first.hours
    return pool[as_cheap & (as_fast | (pool.cost_usd > 0))], True
