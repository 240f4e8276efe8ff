"""Sections that several chapters share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from studylib.analysis import fit_amdahl, pool, ratio, serial_fractions
from studylib.analysis.amdahl import TOLERANCE
from studylib.analysis.capacity import largest_batches
from studylib.analysis.repeats import RATE, is_whole_device
from studylib.datasets import images
from studylib.models.catalogue import MODELS, native_image, workload
from studylib.report import blocks, plots, words
from studylib.report.blocks import Block, not_run, note, say
from studylib.report.study import BRIDGE_MODEL, Study
from studylib.results.export import readable
from studylib.results.store import Store

BRIDGE = workload(BRIDGE_MODEL, MODELS[BRIDGE_MODEL].defaults)
RATE_AXIS = "Examples a second"
MIXED_SOURCES = "Rows from different sources mix software and hosts: read them as orders of magnitude."


def fastest(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return pool(rows).sort_values(RATE, ascending=False).drop_duplicates(by)


def throughput_dots(rows: pd.DataFrame, parts: tuple[str, ...], caption: str) -> Block:
    pooled = pool(rows)
    return plots.dots(pooled, RATE, words.labels(pooled, *parts), RATE_AXIS, caption, interval=("low", "high"))


def differences(pairs: pd.DataFrame) -> str:
    names = [name.replace("_", " ") for text in pairs.differs for name in text.split(", ") if name]
    return f"The two sides differ in: {words.listing(names)}." if names else ""


def weights_table(weights: pd.DataFrame, caption: str, data: Block | None = None) -> Block:
    """A row a fit and a column a knob, from `standardised_weights` with a `target` added."""
    cells = [f"{w.weight:.2f} ±{w.high - w.weight:.2f}" for w in weights.itertuples()]
    wide = weights.assign(cell=cells).pivot_table("cell", "target", "knob", aggfunc="first", sort=False)
    fits = weights.drop_duplicates("target").join(wide, on="target")
    columns = {"target": "Fit", **{knob: knob.replace("_", " ") for knob in wide}, "r_squared": "R²", "runs": "Runs"}
    return blocks.table(fits, columns, f"{caption} Each weight has its 95% interval.", data)


def speedup_dots(pairs: pd.DataFrame, parts: tuple[str, ...], axis: str, caption: str) -> Block:
    caption = f"{caption} {differences(pairs)}"
    labels = words.labels(pairs, *parts)
    return plots.dots(pairs, "speedup", labels, axis, caption, interval=("speedup_low", "speedup_high"), mark=1)


def bridge_rows(study: Study) -> pd.DataFrame:
    """ResNet-50 at 224 pixels on one device: our fastest runs, and each device's fastest published one."""
    rows = study.throughput
    rows = rows[(rows.workload == BRIDGE) & is_whole_device(rows)]
    return fastest(rows.assign(machine=rows.source.where(rows.origin != "published", "")), ["device", "machine"])


def bridge(study: Study, devices: tuple[str, ...] | None = None) -> Block:
    rows = bridge_rows(study)
    if devices:
        rows = rows[rows.device.isin(devices) | (rows.origin != "published")]
    caption = f"ResNet-50 at 224 pixels: the fastest figure for one of each device. {MIXED_SOURCES}"
    missing = (
        Block()
        if (rows.origin != "published").any()
        else not_run(
            "ResNet-50 at 224 pixels, the workload shared with published figures. The quick profile measures it."
        )
    )
    return throughput_dots(rows, ("device", "precision", "batch"), caption) + missing


def against_published(study: Study, device: str) -> str:
    """One sentence that sets our fastest ResNet-50 against one published device."""
    rows = bridge_rows(study)
    ours, theirs = (rows[rows.origin != "published"], rows[(rows.origin == "published") & (rows.device == device)])
    if ours.empty:
        return ""
    best, pair = ours.iloc[0], ratio(theirs, ours.iloc[:1]).iloc[0]
    return (
        f"{words.device(best)} trains ResNet-50 at {readable(best[RATE])} images a second ({best.origin}, "
        f"{words.describe(best, 'precision', 'batch')}); the best published {words.device(pair)} is "
        f"{words.times(pair.speedup)} that ({pair.source}, {words.describe(pair, 'precision', 'batch')}, "
        "other software and host)."
    )


def scaling(rows: pd.DataFrame, caption: str, count: str = "n_replicas") -> Block:
    """Speedup by number of replicas, the serial fraction at each, and Amdahl's law fitted to each series."""
    fractions = serial_fractions(rows, count)
    if fractions.empty:
        return Block()
    unit = "Replicas" if count == "n_replicas" else "Devices"
    parts = ("card", "model", "precision", "series", "data")
    ones = fractions.drop_duplicates("scaling_series").assign(**{count: 1, "speedup": 1.0})
    points = pd.concat([ones, fractions], ignore_index=True)
    drawn = plots.lines(
        points, (count, unit), ("speedup", "Speedup over one"), words.labels(points, *parts), caption,
        doubling=True, log_y=True, guide=("linear", lambda n: n),
    )  # fmt: skip
    fits = fit_amdahl(rows, count)
    steps = fractions.assign(
        text=[f"{f:.3f} at {n:.0f}" for f, n in zip(fractions.serial_fraction, fractions[count], strict=True)]
    )
    fits = fits.assign(
        label=words.labels(fits, *parts),
        gain=[f"{words.gain(row)} at {row[count]:.0f}" for row in fits.to_dict("records")],
        fractions=fits.scaling_series.map(steps.sort_values(count).groupby("scaling_series").text.agg("; ".join)),
    )
    columns = {
        "label": "Series",
        "gain": "Speedup",
        "fractions": "Serial fraction",
        "fitted_fraction": "Fitted",
        "verdict": "Amdahl's law",
    }
    rule = f"The law describes a series when one serial fraction gives every speedup within {TOLERANCE:.0%}."
    return drawn + blocks.table(fits, columns, rule)


def own_scaling(study: Study) -> Block:
    caption = "Scaling as measured. On a CPU, n replicas are pinned to n cores, so this is cores and not cards."
    return scaling(study.task("throughput"), caption) or not_run("scaling, which needs two cards or two cores.")


def all_trials(study: Study) -> Block:
    """Every trial of the chapter, with the reason for each that failed or was unstable."""
    rows = study.rows
    if rows.empty:
        return not_run(f"nothing is stored for this chapter. To measure it: studylib run {study.name}")
    columns = {
        "setup": "Device", "network": "Model", "task": "Task", "format": "Precision", "batch_size": "Batch",
        "data": "Data", "software": "Software", "xla": "XLA", "status": "Status", RATE: "Examples/s", "reason": "Note",
    }  # fmt: skip
    failed, unstable = int((rows.status != "ok").sum()), int(rows.unstable.sum())
    summary = say(
        f"{words.counted(len(rows), 'trial')} on {words.listing(rows.device_name)}.",
        f"{failed} ended without a measurement." if failed else "",
        f"{unstable} flagged as unstable; running again measures those anew." if unstable else "",
    )
    listing = summary + blocks.table(words.labelled(rows), columns, "The chapter's trials.", folded=True)
    shown = set(rows.id)
    records = Store(Path(study.options["out"]) / "results").read(
        lambda record: record["id"] in shown and json.dumps(record)
    )
    return blocks.Carrier(listing.html, tuple(record for record in records if record))


def protocol_steps(*steps: tuple[str, pd.DataFrame, str]) -> Block:
    """Each step of a study, the rows that carry it out, and the reason to give if there are none."""
    listed = []
    for step, rows, why_not in steps:
        done = rows[rows.status.isin(["ok", "oom"])]
        if len(done):
            here = f"{words.listing(done.origin).capitalize()} on {words.listing(done.device_name)}."
        else:
            here = f"Not run: {rows.reason.iloc[-1] if len(rows) else why_not}"
        listed.append({"step": step, "here": here})
    return blocks.table(pd.DataFrame(listed), {"step": "The study's step", "here": "Here"}, "The protocol.")


def departures(*found: tuple[object, str]) -> Block:
    """The texts whose condition is true of these results. A condition may be a column of flags."""
    return sum((note(f"Departure: {text}") for condition, text in found if np.any(np.asarray(condition))), Block())


def image_departures(rows: pd.DataFrame, wanted: str, remedy: str) -> Block:
    return departures(
        (
            rows.dataset == images.STAND_IN,
            f"{wanted} was not at hand, so the images are JPEGs written from scikit-learn's digits. {remedy}",
        ),
        (
            rows.image < rows.model.map(native_image).astype(float),
            "some networks ran on shrunken images, to fit a CPU's time. They are never set against full-sized ones.",
        ),
    )


def largest_batch_table(study: Study) -> Block:
    found = words.labelled(largest_batches(study.rows))
    columns = {
        "setup": "Device", "network": "Model", "format": "Precision", "memory_cap_gb": "Memory cap (GB)",
        "largest_batch": "Largest that fits", "smallest_failure": "Smallest that does not",
    }  # fmt: skip
    return blocks.table(found, columns, "The batch search. Each probe takes real steps in a fresh process.")


def no_power(rows: pd.DataFrame) -> Block:
    """Why some devices have no power figure."""
    missing = rows[rows.power_missing != ""].drop_duplicates(["device_name", "power_missing"])
    return sum(
        (not_run(f"power on {row.device_name}, because {row.power_missing}.") for row in missing.itertuples()), Block()
    )
