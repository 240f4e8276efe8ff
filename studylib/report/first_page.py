"""The answer that the released first page gives, for the five studies' hardware."""

import pandas as pd

from studylib.analysis.money import break_even_speedup
from studylib.drawing import show, words
from studylib.drawing.show import Block
from studylib.studies.findings.figures import IMAGES, resnet_costs
from studylib.studies.lab import Study
from studylib.studies.paradnn import summary


def answer(study: Study) -> Block:
    """A sentence for each kind of work."""
    rows = resnet_costs(study)
    rented = rows[rows.device_kind != "cpu"].dropna(subset="on_demand_usd")
    fastest, cheapest, cpus = rows.iloc[0], rented.loc[rented.on_demand_usd.idxmin()], rows[rows.device_kind == "cpu"]
    cpu = cpus.sort_values("origin", key=lambda origin: origin == "published", kind="stable").iloc[0]
    rival = "" if cheapest.name == fastest.name else f" The {words.device(cheapest)}, at {_time_and_cost(cheapest)},"
    found = summary.statistics()
    by_kind = {
        "Image networks": (
            f"The {words.device(fastest)} is fastest: it trains ResNet-50 on {IMAGES:,} images in "
            f"{_time_and_cost(fastest)}.{rival or ' It'} is the cheapest accelerator to rent for that."
        ),
        "On a CPU": f"The {words.device(cpu)} needs {_time_and_cost(cpu)}.",
        "Fully connected networks": (
            f"A TPU v2 board is {words.times(found['speedup_at_smallest_batch'])} as fast as a V100 at the smallest "
            f"batch and {words.times(found['speedup_at_largest_batch'])} at the largest (published), for "
            f"{words.times(break_even_speedup(study.prices, 'tpu-v2-8', 'v100'))} the rent. Take the larger figure "
            "as a best case: slow input may have held the V100 back."
        ),
    }
    page = sum((show.point(kind, text) for kind, text in by_kind.items()), Block())
    own = "studylib advise measures it, and ranks every device by time, cost and energy."
    return show.answer(page + show.point("Your own model", own))


def _time_and_cost(row: pd.Series) -> str:
    rent = f", or about {words.dollars(row.on_demand_usd)} in rent" if pd.notna(row.on_demand_usd) else ""
    return f"{words.duration(row.seconds)} ({row.origin}{', unstable' * bool(row.unstable)}){rent}"
