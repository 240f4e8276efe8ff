"""Is a data-centre card worth its price beside a gaming card?"""

import pandas as pd

from studylib.analysis import pool, speedup
from studylib.analysis.repeats import RATE, is_whole_device
from studylib.analysis.speedups import precision_gains
from studylib.models.catalogue import title
from studylib.report import blocks, plots, sections, words
from studylib.report.blocks import Block, not_run, note, say
from studylib.report.study import Study
from studylib.results import published, table
from studylib.studies.p100_vs_1080ti import NETWORKS, STUDY_BATCH, STUDY_STEPS

CARDS = ("p100", "gtx-1080-ti")
_NO_SEARCH = "the batch search, which on a CPU needs the standard profile."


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


def fine_tuning(study: Study) -> Block:
    runs = study.task("convergence")
    runs = words.labelled(runs[runs.status == "ok"])
    if runs.empty:
        return not_run("fine-tuning. To measure it: studylib run p100_vs_1080ti")
    runs = runs.assign(steps=[curve[-1]["step"] for curve in runs.curve])
    columns = {
        "network": "Model", "setup": "Device", "weights": "Weights", "batch_size": "Batch", "steps": "Steps",
        "training_s": "Training (s)", "accuracy": "Accuracy", "macro_precision": "Precision", "macro_recall": "Recall",
        "macro_f1": "F1",
    }  # fmt: skip
    points = table.curves(runs)
    labels = words.labels(points, "device", "model", "batch")
    scratch = note("Without pretrained weights at hand, this trained from scratch; it is not fine-tuning.")
    short = note(
        "A run of under a few hundred steps shows the procedure: batch normalisation has not settled, so its "
        "scores are near chance."
    )
    return (
        (scratch if (runs.weights == "random").any() else Block())
        + (short if (runs.steps < 200).any() else Block())
        + blocks.table(runs, columns, "At the last checkpoint. Precision, recall and F1 are means over classes.")
        + plots.lines(
            points,
            ("step", "Steps"),
            ("validation_loss", "Validation log loss"),
            labels,
            "Validation loss by checkpoint. The data holds the other scores at each.",
        )
        + (sections.largest_batch_table(study) or not_run(_NO_SEARCH))
    )


def power(study: Study) -> Block:
    runs = study.task("convergence")
    samples = table.power_traces(runs)
    labels = words.labels(samples, "device", "model", "batch")
    drawn = Block()
    for column, axis in (("watts", "Power (W)"), ("celsius", "Temperature (°C)")):
        drawn += plots.lines(
            samples, ("seconds", "Seconds"), (column, axis), labels, "Sampled while fine-tuning and evaluating."
        )
    cited = pool(study.published.query("device == 'p100' and power_w > 0 and model != 'transformer'"))
    theirs = say(
        f"In other work (published, {words.listing(cited.source)}) a P100 draws {cited.power_w.min():.0f} to",
        f"{cited.power_w.max():.0f} W on these networks. No source here gives the 1080 Ti's draw.",
    )
    return study.ordered(drawn + sections.no_power(runs), theirs)


def protocol(study: Study) -> Block:
    tuned, timed = study.task("convergence"), study.task("throughput")
    done = tuned[tuned.status == "ok"]
    others = "the standard profile measures it."
    return (
        sections.protocol_steps(
            ("Fine-tuning at a base batch, timed", tuned, "nothing is stored."),
            ("The largest batch that fits", study.task("capacity"), _NO_SEARCH),
            (
                "Fine-tuning at that batch, with scores by checkpoint",
                tuned[tuned.batch_size > STUDY_BATCH],
                f"no batch above {STUDY_BATCH} was found or sought.",
            ),
            ("Power and temperature while training", tuned.dropna(subset="power_w"), "no sensor could be read."),
            *((f"{title(model)} on synthetic data", timed[timed.model == model], others) for model in NETWORKS),
            (
                "ResNet-50 at batch 64 on the CPU",
                timed[(timed.model == "resnet50") & (timed.batch_size == 64) & (timed.device_kind == "cpu")],
                "it needs the full profile and -p device cpu.",
            ),
            ("One card against two", timed[timed.n_devices == 2], "it needs two GPUs."),
            ("Float16 against float32", timed[timed.precision == "mixed_float16"], "it needs a GPU."),
        )
        + sections.departures(
            (
                tuned.model != "inception_v4",
                "the fine-tuned network is not Inception-v4, for which Keras has no weights. Give some with "
                "-p weights FILE.",
            ),
            (
                done.curve.map(lambda curve: curve[-1]["step"]) != STUDY_STEPS,
                f"fine-tuning did not take the study's {STUDY_STEPS:,} steps.",
            ),
            (tuned.model == "small_cnn", "the small CNN stands in, with Adam. The standard profile runs InceptionV3."),
            (done.batch_size < STUDY_BATCH, f"fine-tuning ran below the study's batch of {STUDY_BATCH}."),
            (timed.precision == "mixed_float16", "float16 here is mixed precision, with float32 weights."),
            (
                done.power_w.notna() & (done.power_trace.map(len, na_action="ignore") < 5000),
                "power is sampled ten times a second, and the trace keeps fewer than 5,000 points.",
            ),
        )
        + sections.image_departures(tuned, "COWC", "Name a folder of patches with -p data.")
    )


def four_networks(study: Study) -> Block:
    rows = study.throughput
    shown = rows.device.isin(CARDS) | (rows.origin != "published")
    rows = rows[shown & rows.model.isin(NETWORKS) & is_whole_device(rows) & (rows.data != "real")]
    best = sections.fastest(rows[rows.precision == "float32"], ["origin", "device", "workload"])
    caption = f"The four networks in float32: each device's fastest figure. {sections.MIXED_SOURCES}"
    ours = rows[rows.origin != "published"]
    missing = [title(name) for name in NETWORKS if name not in set(ours.model)]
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
    rows = rows[is_whole_device(rows)].dropna(subset=RATE)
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
    gains = precision_gains(rows[rows.device.isin(CARDS) | (rows.origin != "published")])
    drawn = sections.speedup_dots(
        gains, ("device", "model", "precision"), "Speedup over float32", "Half precision over float32."
    )
    if (gains.origin == "published").all():
        drawn += not_run(
            "half precision on these networks. A CPU emulates it; the mixed-precision chapter shows at what cost."
        )
    return drawn
