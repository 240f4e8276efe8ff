"""Is a data-centre card worth its price beside a gaming card?"""

import pandas as pd

from studylib.analysis import pool, speedup
from studylib.analysis.repeats import RATE
from studylib.report import blocks, sections, words
from studylib.report.blocks import Block, not_run, say
from studylib.report.study import Study
from studylib.results import published
from studylib.studies.p100_vs_1080ti import NETWORKS

CARDS = ("p100", "gtx-1080-ti")


def _study_rows(study: Study) -> pd.DataFrame:
    return study.published[study.published.source == "aneja2017"]


def answer(study: Study) -> Block:
    gains = speedup(_study_rows(study), "device", "gtx-1080-ti")
    gain = gains[gains.device == "p100"].speedup.iloc[0]
    prices = published.read("prices").query("source == 'aneja2017'").set_index("device").usd
    premium = prices["p100"] / prices["gtx-1080-ti"]
    theirs = say(
        f"In the study (published), the P100 was {words.times(gain)} as fast as the GTX 1080 Ti at",
        f"{words.times(premium)} its price: the {'gaming' if premium > gain else 'data-centre'} card gave",
        f"{words.times(max(premium / gain, gain / premium))} the speed for the money.",
    )
    return study.ordered(say(sections.against_published(study, "p100")), theirs)


def the_cards(study: Study) -> Block:
    caption = "Fine-tuning Inception-v4 on overhead image patches, as the study measured it."
    theirs = sections.throughput_dots(_study_rows(study), ("device", "batch"), caption)
    return study.ordered(sections.bridge(study, (*CARDS, "xeon-8163")), theirs)


def four_networks(study: Study) -> Block:
    rows = study.throughput
    shown = rows.device.isin(CARDS) | (rows.origin != "published")
    rows = rows[shown & rows.model.isin(NETWORKS) & sections.is_whole_device(rows) & (rows.data != "real")]
    best = sections.fastest(rows[rows.precision == "float32"], ["origin", "device", "workload"])
    caption = f"The four networks in float32: each device's fastest figure. {sections.MIXED_SOURCES}"
    ours = rows[rows.origin != "published"]
    missing = [words.model({"model": name, "image": None}) for name in NETWORKS if name not in set(ours.model)]
    return (
        sections.throughput_dots(best, ("model", "device", "batch"), caption)
        + (not_run(f"{words.listing(missing)}. The standard profile measures all four.") if missing else Block())
        + _out_of_memory(ours)
        + _over_the_cpu(study)
    )


def _out_of_memory(rows: pd.DataFrame) -> Block:
    if rows.empty:
        return Block()
    columns = {"setup": "Device", "network": "Model", "format": "Precision", "batch_size": "Batch"}
    failed = words.labelled(rows[rows.status == "oom"])
    largest = f"No batch tried, up to {rows.batch_size.max():.0f}, ran out of memory."
    return blocks.table(failed, columns, "Batches that ran out of memory.") or say(largest)


def _over_the_cpu(study: Study) -> Block:
    rows = pool(study.throughput)
    rows = rows[(rows.workload == sections.BRIDGE) & (rows.batch_size == 64) & (rows.precision == "float32")]
    rows = rows[sections.is_whole_device(rows)].dropna(subset=RATE)
    pairs = speedup(rows, "device_kind", "cpu", free=["device", "xla", "libraries", "n_replicas"])
    caption = "ResNet-50 at batch 64, over the CPU of the same source or machine."
    return sections.speedup_dots(pairs, ("device",), "Speedup over the CPU", caption)


def second_card(study: Study) -> Block:
    rows = study.published
    rows = rows[rows.device.isin(CARDS) & (rows.data != "real")]
    theirs = sections.scaling(rows, "Published scaling of the two cards, with the batch of each card fixed.")
    ours = sections.scaling(study.task("throughput"), "One card against two, as measured.")
    return study.ordered(ours or not_run("one card against two, which needs two GPUs."), theirs)


def half_precision(study: Study) -> Block:
    rows = study.throughput
    gains = sections.precision_gains(rows[rows.device.isin(CARDS) | (rows.origin != "published")])
    drawn = sections.speedup_dots(
        gains, ("device", "model", "precision"), "Speedup over float32", "Half precision over float32."
    )
    if (gains.origin == "published").all():
        drawn += not_run(
            "half precision on these networks. A CPU emulates it; the mixed-precision chapter shows at what cost."
        )
    return drawn
