"""What the first page says: the answer by kind of work, and each chapter's own."""

import pandas as pd

from studylib import studies
from studylib.analysis.money import break_even_speedup, rental_cost
from studylib.analysis.repeats import RATE
from studylib.drawing import show, words
from studylib.drawing.show import Block, link, note
from studylib.running import hardware
from studylib.running.workers import Workers
from studylib.studies import bridge
from studylib.studies.lab import Study
from studylib.studies.paradnn import summary

MOST_LISTED = 500
IMAGES = 1_000_000
BRIDGE_CHAPTER = "p100_vs_1080ti"  # it shows every stored ResNet-50 run


def provenance(study: Study) -> Block:
    with Workers() as workers:
        notes = [note(problem) for problem in hardware.detect(workers).problems]
    borrowed = [name for name in studies.EXPERIMENTS if study.chapter(name).uses_reference]
    if borrowed:
        which = "" if len(borrowed) == len(studies.EXPERIMENTS) else f" for {words.listing(borrowed)}"
        notes.append(
            note(
                f"Measured rows{which} are the project's reference run, on "
                f"{words.listing(study.reference.device_name)}. To measure your own machine: make book"
            )
        )
    if study.options["profile"] == "smoke":
        notes.append(note("This book was built with the smoke profile, whose timings mean little."))
    return sum(notes, Block())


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


def resnet_costs(study: Study) -> pd.DataFrame:
    rows = bridge.bridge_rows(study.chapter(BRIDGE_CHAPTER))
    seconds = IMAGES / rows[RATE]
    return rental_cost(rows, study.prices.query("kind == 'on_demand_hour'"), seconds).assign(seconds=seconds)


def _time_and_cost(row: pd.Series) -> str:
    rent = f", or about {words.dollars(row.on_demand_usd)} in rent" if pd.notna(row.on_demand_usd) else ""
    return f"{words.duration(row.seconds)} ({row.origin}{', unstable' * bool(row.unstable)}){rent}"


def by_model() -> Block:
    return summary.picture(
        "speedup_by_batch",
        "No device wins everywhere: a TPU v2 board over a V100 on fully connected networks, as medians over depths.",
        "Heat map of the TPU's speedup over the V100, by layer width and batch size.",
    )


def machines(study: Study) -> Block:
    """Every machine in the store, and the rows that no notebook asked for: they may fit no chapter."""
    rows = study.stored if len(study.stored) else study.reference
    counts = rows.groupby(["device_name", "origin", "source"], as_index=False).agg(trials=("id", "size"))
    columns = show.headings("setup", "workload", "format", "batch_size", "status", RATE)
    others = rows[(rows.study == "") & (rows.task == "throughput")].tail(MOST_LISTED)
    return show.table(
        counts, {"device_name": "Device", "source": "Machine", "trials": "Results"}, "The machines behind this book."
    ) + show.table(
        others, columns, f"Results of studylib measure and studylib import, the latest {MOST_LISTED} at most."
    )


def answers(study: Study) -> Block:
    page, answering = Block(), studies.having("figures", "answer")
    for name in (name for name in studies.NOTEBOOKS if name != studies.FIRST_PAGE):
        page += Block(f'<p class="study-question">{link(studies.question(name), f"{name}.html").html}</p>')
        page += answering[name](study.chapter(name)) if name in answering else Block()
    return page
