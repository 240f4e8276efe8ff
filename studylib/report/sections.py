"""Sections that several chapters share."""

import pandas as pd

from studylib.advice import Advice
from studylib.analysis import fastest, fit_amdahl, pool, scaling_points
from studylib.analysis.capacity import largest_batches
from studylib.analysis.repeats import RATE
from studylib.drawing import words
from studylib.drawing.sections import *  # noqa: F403
from studylib.drawing.sections import SERIES_PARTS, amdahl_table, batch_search_table
from studylib.drawing.show import Block, not_run
from studylib.drawing.words import differences
from studylib.report import plots
from studylib.studies.bridge import BRIDGE, CAPTION, MIXED_SOURCES, against_published, bridge_rows, unless_measured
from studylib.studies.lab import Study
from studylib.studies.your_model.figures import ranking_tables

RATE_AXIS = "Examples a second"


def throughput_dots(rows: pd.DataFrame, parts: tuple[str, ...], caption: str) -> Block:
    pooled = pool(rows)
    return plots.dots(pooled, RATE, words.labels(pooled, *parts), RATE_AXIS, caption, interval=("low", "high"))


def speedup_dots(pairs: pd.DataFrame, parts: tuple[str, ...], axis: str, caption: str) -> Block:
    caption = f"{caption} {differences(pairs)}"
    labels = words.labels(pairs, *parts)
    return plots.dots(pairs, "speedup", labels, axis, caption, interval=("speedup_low", "speedup_high"), mark=1)


def bridge(study: Study, devices: tuple[str, ...] | None = None) -> Block:
    rows = bridge_rows(study)
    rows = rows[rows.device.isin(devices or rows.device) | (rows.origin != "published")]
    return throughput_dots(rows, ("device", "precision", "batch"), CAPTION) + unless_measured(rows)


def scaling(rows: pd.DataFrame, caption: str, count: str = "n_replicas", value: str = RATE) -> Block:
    points, unit = scaling_points(rows, count, value), "Replicas" if count == "n_replicas" else "Devices"
    drawn = plots.lines(
        points, (count, unit), ("speedup", "Speedup over one"), words.labels(points, *SERIES_PARTS), caption,
        doubling=True, log_y=True, guide=("linear", lambda n: n),
    )  # fmt: skip
    return drawn + amdahl_table(points, fit_amdahl(rows, count, value), count)


def own_scaling(study: Study) -> Block:
    caption = "Scaling as measured. On a CPU, n replicas are pinned to n cores, so this is cores and not cards."
    return scaling(study.task("throughput"), caption) or not_run("scaling, which needs two cards or two cores.")


def largest_batch_table(study: Study) -> Block:
    return batch_search_table(largest_batches(study.rows))


def all_trials(study: Study) -> Block:
    return study.every_trial()


def ranking(found: Advice | None) -> Block:
    if found is None or len(known := found.shown()) < 2:
        return ranking_tables(found)
    labels, caption = words.labels(known, "device"), "Time for the whole job, with the ranges of estimates."
    figure = plots.dots(known, "hours", labels, "Hours", caption, interval=("hours_low", "hours_high"))
    return figure + ranking_tables(found)
