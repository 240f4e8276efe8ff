"""What do mixed precision, larger batches and more cards buy?"""

import pandas as pd

from studylib.analysis import pool, standardised_weights
from studylib.analysis.repeats import RATE, group_numbers, settings
from studylib.report import plots, sections, words
from studylib.report.blocks import Block, not_run, say
from studylib.report.study import Study
from studylib.results import published, table

IMAGENET_IMAGES = 1_281_167
NO_TENSOR_CORES = ("gtx-1080-ti", "p100", "k80")


def _published_gains(study: Study) -> pd.DataFrame:
    rows = study.published
    return sections.precision_gains(rows[(rows.source == "lambda-pytorch") & (rows.model == "resnet50")])


def answer(study: Study) -> Block:
    gains = _published_gains(study)
    old = gains.device.isin(NO_TENSOR_CORES)
    theirs = say(
        f"Mixed precision, with the larger batch that it allows, trains ResNet-50 {words.span(gains.speedup[~old])}",
        f"as fast on cards with tensor cores, and {words.span(gains.speedup[old])} on the",
        f"{words.listing(words.labels(gains[old], 'card'))}, which has none (published).",
    )
    ours = sections.precision_gains(study.task("throughput")).sort_values("speedup", ascending=False)
    best = (
        f"On {words.device(row)}, the best other precision, {words.precision(row)}, runs {words.model(row)} at "
        f"{words.gain(row)} the speed of float32 ({row['origin']})."
        for row in ours.drop_duplicates(["source", "device"]).head(3).to_dict("records")
    )
    return study.ordered(say(*best), theirs)


def precision(study: Study) -> Block:
    ours = sections.speedup_dots(
        sections.precision_gains(study.task("throughput")),
        ("device", "model", "precision"),
        "Speedup over float32",
        "Each precision over float32 at the same batch. Lines are 95% intervals between processes.",
    )
    theirs = sections.speedup_dots(
        _published_gains(study),
        ("device", "series"),
        "Speedup over float32",
        "ResNet-50, mixed float16 over float32.",
    )
    return study.ordered(ours or not_run("float32 against another precision."), theirs)


def zeus_epochs() -> pd.DataFrame:
    """Zeus's ImageNet epochs, as throughput rows."""
    epochs = published.read("epoch_energy")
    return table.tidy(
        epochs.assign(
            status="ok",
            n_devices=1,
            n_replicas=1,
            workload=sections.BRIDGE,
            series=epochs.power_limit_w.map("{} W limit".format),
            examples_per_second=IMAGENET_IMAGES / epochs.seconds_per_epoch,
        )
    )


def batch_series(rows: pd.DataFrame) -> pd.DataFrame:
    """Configurations measured at several batch sizes, with each speed as a share of the series' best."""
    pooled = pool(rows[sections.is_whole_device(rows)])
    pooled["batch_series"] = group_numbers(pooled, settings(pooled, without=["batch_size"]))
    rates = pooled.groupby("batch_series")[RATE]
    return pooled.assign(percent_of_best=100 * pooled[RATE] / rates.transform("max"))[rates.transform("size") > 1]


def batch_size(study: Study) -> Block:
    def draw(rows: pd.DataFrame, caption: str) -> Block:
        series = batch_series(rows)
        labels = words.labels(series, "card", "model", "precision")
        y = ("percent_of_best", "Speed, % of the series' best")
        return plots.lines(series, ("batch_size", "Batch size"), y, labels, caption, doubling=True)

    ours = draw(study.task("throughput"), "Speed by batch size, as measured.")
    theirs = draw(zeus_epochs(), "ResNet-50 on ImageNet by batch size.")
    return study.ordered(ours or not_run("a second batch size."), theirs)


def cards(study: Study) -> Block:
    rows = study.published
    rows = rows[(rows.precision == "mixed_float16") & (rows.model == "resnet50")]
    theirs = sections.scaling(rows, "ResNet-50 in mixed precision on several cards of one host.")
    return study.ordered(sections.own_scaling(study), theirs)


def what_matters(study: Study) -> Block:
    rows = study.published.query("source == 'lambda-pytorch' and series == 'earlier'")
    peaks = published.read("devices").set_index("device").float32_tflops
    knobs = {
        "Cards": rows.n_devices,
        "Mixed precision": rows.precision != "float32",
        "Peak float32 FLOP/s": rows.device.map(peaks),
    }
    weights = standardised_weights(rows.assign(**knobs), RATE, list(knobs)).assign(
        origin="published", source="lambda-pytorch"
    )
    top = weights.loc[weights.weight.idxmax()]
    return say(
        f"Over {top.runs} published ResNet-50 runs, the knob that moves throughput most is: {top.knob.lower()}.",
        f"A straight line in the three explains {top.r_squared:.0%} of the variance.",
    ) + sections.weights_table(
        weights.assign(target="Examples a second"),
        "Our least-squares fit to the published rows, with every column standardised.",
    )
