"""What do mixed precision, larger batches and more cards buy?"""

import numpy as np
import pandas as pd

from studylib.analysis import pool, standardised_weights
from studylib.analysis.energy import epoch_energy
from studylib.analysis.money import OWNED_HOURS, USD_PER_KWH, epoch_costs
from studylib.analysis.repeats import RATE, batch_series, is_whole_device
from studylib.analysis.speedups import precision_gains
from studylib.datasets.dataset import IMAGENET_IMAGES
from studylib.report import blocks, plots, sections, words
from studylib.report.blocks import Block, not_run, say
from studylib.report.study import Study
from studylib.results import published, table

NO_TENSOR_CORES = ("gtx-1080-ti", "p100", "k80")


def _published_gains(study: Study) -> pd.DataFrame:
    rows = study.published
    return precision_gains(rows[(rows.source == "lambda-pytorch") & (rows.model == "resnet50")])


def answer(study: Study) -> Block:
    gains = _published_gains(study)
    old = gains.device.isin(NO_TENSOR_CORES)
    theirs = say(
        f"Mixed precision, with the larger batch that it allows, trains ResNet-50 {words.span(gains.speedup[~old])}",
        f"as fast on cards with tensor cores, and {words.span(gains.speedup[old])} on the",
        f"{words.listing(words.labels(gains[old], 'card'))}, which has none (published).",
    )
    ours = precision_gains(study.task("throughput")).sort_values("speedup", ascending=False)
    best = (
        f"On {words.device(row)}, the best other precision, {words.precision(row)}, runs {words.model(row)} at "
        f"{words.gain(row)} the speed of float32 ({row['origin']})."
        for row in ours.drop_duplicates(["source", "device"]).head(3).to_dict("records")
    )
    return study.ordered(say(*best), theirs)


def precision(study: Study) -> Block:
    ours = sections.speedup_dots(
        precision_gains(study.task("throughput")),
        ("device", "model", "precision"),
        "Speedup over float32",
        "Each precision over float32 at the same batch. Lines are 95% intervals between processes.",
    )
    theirs = sections.speedup_dots(
        _published_gains(study), ("device", "series"), "Speedup over float32", "ResNet-50, mixed float16 over float32."
    )
    return study.ordered(ours or not_run("float32 against another precision."), theirs)


def batch_size(study: Study) -> Block:
    def draw(rows: pd.DataFrame, caption: str) -> Block:
        series = batch_series(rows)
        labels = words.labels(series, "card", "model", "precision")
        y = ("percent_of_best", "Speed, % of the series' best")
        return plots.lines(series, ("batch_size", "Batch size"), y, labels, caption, doubling=True)

    ours = draw(study.task("throughput"), "Speed by batch size, as measured.")
    theirs = draw(published.epochs(), "ResNet-50 on ImageNet by batch size.")
    return study.ordered(ours or not_run("a second batch size."), theirs)


def cards(study: Study) -> Block:
    rows = study.published
    rows = rows[(rows.precision == "mixed_float16") & (rows.model == "resnet50")]
    theirs = sections.scaling(rows, "ResNet-50 in mixed precision on several cards of one host.")
    return study.ordered(sections.own_scaling(study), theirs)


def convergence(study: Study) -> Block:
    points = table.curves(study.task("convergence"))
    if points.empty:
        return not_run("convergence in each precision. To measure it: studylib run mixed_precision")
    labels = words.labels(points, "device", "model", "precision")
    caption = f"The same seed and batches in each precision, on {words.listing(points.dataset.map(words.dataset))}."
    keys = ["source", "device", "workload", "dataset", "train_examples", "step"]
    both = points[points.precision != "float32"].merge(
        points[points.precision == "float32"], on=keys, suffixes=("", "_32")
    )
    gap = (both.validation_loss / both.validation_loss_32 - 1).abs().max()
    drawn = plots.lines(points, ("step", "Steps"), ("validation_loss", "Validation log loss"), labels, caption)
    return drawn + say(f"At any checkpoint, the loss is within {gap:.1%} of float32's." if len(both) else "")


def best_settings(study: Study) -> pd.DataFrame:
    """Each device's fastest ResNet-50: ours, and those of the one published series with the study's cards."""
    rows = study.throughput
    comparable = (rows.origin != "published") | ((rows.source == "lambda-pytorch") & (rows.series == "earlier"))
    rows = rows[comparable & (rows.workload == sections.BRIDGE) & is_whole_device(rows)]
    return sections.fastest(rows, ["origin", "source", "device"])


def at_their_best(study: Study) -> Block:
    caption = f"ResNet-50, each device at its fastest precision and batch. {sections.MIXED_SOURCES}"
    return sections.throughput_dots(best_settings(study), ("device", "precision", "batch"), caption) + (
        sections.largest_batch_table(study) or not_run("the batch search. To measure it: studylib run mixed_precision")
    )


def _with_power(study: Study) -> pd.DataFrame:
    """ResNet-50 wherever its power is known: each device's fastest run in each precision, by source."""
    rows = table.join([study.throughput, published.epochs().query("series == '250 W limit' and batch_size == 64")])
    rows = rows[(rows.workload == sections.BRIDGE) & rows.power_w.notna() & is_whole_device(rows)]
    return sections.fastest(rows, ["origin", "source", "device", "precision"])


def energy(study: Study) -> Block:
    rows = epoch_energy(_with_power(study))
    caption = f"Energy for {IMAGENET_IMAGES:,} images of ResNet-50, the card's alone. {sections.MIXED_SOURCES}"
    drawn = plots.dots(
        rows, "wh_per_epoch", words.labels(rows, "device", "precision", "batch"), "Watt-hours an epoch", caption
    )
    ours = words.labelled(pool(study.task("throughput")).dropna(subset="power_w"))
    columns = {
        "setup": "Device", "network": "Model", "format": "Precision", "batch_size": "Batch", "power_w": "Watts",
        "joules_per_example": "Joules an example", "temperature_c": "Hottest (°C)", "energy_method": "From",
    }  # fmt: skip
    return drawn + blocks.table(ours, columns, "Power while training.") + sections.no_power(study.rows)


def money(study: Study) -> Block:
    usd_per_kwh, hours = study.options["usd_per_kwh"] or USD_PER_KWH, study.options["owned_hours"] or OWNED_HOURS
    rows = best_settings(study)
    limit = rows.device.map(published.read("devices").set_index("device").tdp_w)
    rows = rows.assign(
        power_from=np.select([rows.power_w.notna(), limit.notna()], ["measured", "estimated: power limit"], ""),
        power_w=rows.power_w.fillna(limit),
    )
    # Within a series of speeds, its own purchase prices come before other published ones.
    prices = study.prices.sort_values(
        "series", key=lambda series: (series != "earlier") & (study.prices.origin == "published"), kind="stable"
    )
    costs = words.labelled(epoch_costs(rows, prices, IMAGENET_IMAGES, usd_per_kwh, hours))
    columns = {
        "setup": "Device", "hours_per_epoch": "Hours", "on_demand_usd": "Rented ($)", "owned_usd": "Owned ($)",
        "break_even_hours": "Buying wins after (hours)", "power_from": "Power", "price_source": "Prices",
    }  # fmt: skip
    caption = (
        f"One ImageNet epoch of ResNet-50. Owning spreads the purchase over {hours:,.0f} hours of training and adds "
        f"electricity at {words.dollars(usd_per_kwh)} a kWh; both are assumptions to replace. An empty cell "
        "lacks a price or a power."
    )
    axis = "Dollars of purchase for each example a second"
    return plots.dots(
        costs, "usd_per_speed", costs.setup, axis, "Purchase price over ResNet-50 speed; less is better."
    ) + blocks.table(costs, columns, caption)


def protocol(study: Study) -> Block:
    timed, trained = study.task("throughput"), study.task("convergence")
    nothing = "nothing is stored."
    priced = timed.device.isin(study.prices.device[study.prices.kind == "purchase"])
    ours = timed[timed.study == study.name]
    return sections.protocol_steps(
        (
            "Float32 against mixed precision at batch 64",
            timed[(timed.batch_size == 64) & (timed.precision != "float32")],
            nothing,
        ),
        ("Early convergence in each", trained, nothing),
        ("Batch size up to the memory limit", study.task("capacity"), nothing),
        ("Several cards in one host", timed[timed.n_devices > 1], "it needs two GPUs; CPU cores stand in above."),
        (
            "Mixed precision at its largest batch",
            study.task("capacity").query("precision != 'float32'"),
            "on a CPU it needs the standard profile.",
        ),
        ("Card price over speed", timed[priced], "no measured device has a purchase price; give one with -p prices."),
        ("Watt-hours an epoch", timed.dropna(subset="power_w"), "no sensor could be read."),
    ) + sections.departures(
        (ours.model != "resnet50", "another network stands in for ResNet-50."),
        (ours.data == "synthetic", "the input is synthetic. Name ImageNet's folder with -p data to train on it."),
        (trained.model != "resnet50", "convergence is that of the small CNN."),
        (
            study.task("capacity").memory_cap_gb.notna(),
            "the batch search ran under a memory cap, not to the machine's limit.",
        ),
        (len(ours), "the software is today's Keras, not TensorFlow 2.0."),
    )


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
