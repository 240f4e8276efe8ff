"""The book's kinds of figure. Each takes a table and returns a captioned block."""

import itertools
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from studylib.report import blocks
from studylib.report.blocks import Block
from studylib.report.style import ORIGIN_MARKERS, WIDTH_IN, colour, drawing
from studylib.results.export import readable

MOST_DOTS, MOST_LINES = 28, 12
_DASHES = ("-", "--", ":", "-.")
_MARKERS = ("o", "s", "^", "v", "D", "P")


def canvas(height_in: float) -> Figure:
    return Figure(figsize=(WIDTH_IN, height_in), layout="constrained")


def log_axis(axes: Any, which: str, base: int = 10) -> None:
    getattr(axes, f"set_{which}scale")("log", base=base)
    axis = getattr(axes, f"{which}axis")
    low, high = getattr(axes, f"get_{which}lim")()
    if base == 10 and high / low < 200:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: readable(value)))
    axis.set_minor_formatter(ticker.NullFormatter())


def dots(
    rows: pd.DataFrame,
    value: str,
    labels: pd.Series,
    axis: str,
    caption: str,
    *,
    interval: tuple[str, str] | None = None,
    mark: float | None = None,
    data: Block | None = None,
) -> Block:
    """One value a row, largest first. The axis is logarithmic when the values span more than 30 times."""
    rows = rows.assign(label=labels).dropna(subset=value).sort_values(value, ascending=False)
    if rows.empty:
        return Block()
    shown = rows
    if len(rows) > MOST_DOTS:
        shown = rows.loc[rows.index.isin(rows.sort_values("origin", kind="stable").index[:MOST_DOTS])]
        caption += f" {len(shown)} of the {len(rows)} rows are drawn."
    ticks = [_tick(label, origin) for label, origin in zip(shown.label, blocks.origins(shown), strict=True)]
    values = shown[value].to_numpy(float)
    logarithmic = values.min() > 0 and values.max() / values.min() > 30
    with drawing():
        figure = canvas(0.9 + 0.18 * len(shown) * (1 + max(tick.count("\n") for tick in ticks)))
        axes = figure.subplots()
        for y, row in enumerate(shown.to_dict("records")):
            shade = colour(row["device"])
            axes.plot(row[value], y, ORIGIN_MARKERS[row["origin"]], color=shade, markersize=8)
            axes.annotate(readable(row[value]), (row[value], y), (7, 3), textcoords="offset points", fontsize=9)
        if mark is not None:
            axes.axvline(mark, color="#444444", linewidth=1)
        axes.margins(x=0.2)
        if logarithmic:
            axes.set_xlim(values.min() / 2, values.max() * (values.max() / values.min()) ** 0.22)
            log_axis(axes, "x")
        else:
            axes.set_xlim(left=min(0, axes.get_xlim()[0]) if values.min() < 0 else 0, right=None)
            axes.set_xlim(right=max(axes.get_xlim()[1], values.max() * 1.2))
        if interval:
            # Drawn last and clipped: two runs can give an interval that would squash the rest.
            axes.set_xlim(axes.get_xlim())
            low, high = [shown[name].to_numpy(float) for name in interval]
            axes.hlines(range(len(shown)), low, high, colors=[colour(device) for device in shown.device])
        axes.set_yticks(range(len(shown)), ticks, fontsize=8.5)
        axes.set_ylim(len(shown) - 0.5, -0.7)
        axes.set_xlabel(textwrap.fill(axis + (" (log scale)" if logarithmic else ""), 42))
    top, bottom = shown.iloc[0], shown.iloc[-1]
    alt = f"Dot plot. {axis}: from {readable(top[value])} ({top.label}) to {readable(bottom[value])} ({bottom.label})."
    return blocks.figure(figure, rows, caption, alt, data)


def lines(
    rows: pd.DataFrame,
    x: tuple[str, str],
    y: tuple[str, str],
    labels: pd.Series,
    caption: str,
    *,
    doubling: bool = False,
    log_y: bool = False,
    guide: tuple[str, Callable[[np.ndarray], Any]] | None = None,
) -> Block:
    """A line a label. `x` and `y` are (column, axis title); `guide` is a named curve to compare with."""
    rows = rows.assign(label=labels).dropna(subset=[x[0], y[0]])
    if rows.empty:
        return Block()
    series = list(
        rows.groupby(rows.label.map(lambda text: _short(text, 62)) + " · " + blocks.origins(rows), sort=False)
    )
    if len(series) > MOST_LINES:
        caption += f" {MOST_LINES} of the {len(series)} series are drawn."
    with drawing():
        figure = canvas(3.3 + 0.19 * min(len(series), MOST_LINES))
        axes = figure.subplots()
        styles: dict[str, Any] = {}
        handles, names = [], []
        for name, part in series[:MOST_LINES]:
            device = part.device.iloc[0]
            cycle = zip(itertools.cycle(_DASHES), itertools.cycle(_MARKERS))
            dash, marker = next(styles.setdefault(colour(device), cycle))
            points = part.groupby(x[0])[y[0]].mean()
            marker = marker if len(points) < 45 else None
            handles += axes.plot(points.index, points, linestyle=dash, marker=marker, ms=4.5, color=colour(device))
            names.append(name)
        if guide:
            span = np.array([rows[x[0]].min(), rows[x[0]].max()], float)
            handles += axes.plot(span, np.broadcast_to(guide[1](span), 2), color="#999999", linewidth=1, zorder=1)
            names.append(guide[0])
        if doubling:
            log_axis(axes, "x", base=2)
        if log_y:
            log_axis(axes, "y")
        axes.set(xlabel=x[1], ylabel=y[1] + (" (log scale)" if log_y else ""))
        figure.legend(handles, names, loc="outside lower center", frameon=False, fontsize=8, handlelength=3)
    span_text = f"from {readable(rows[y[0]].min())} to {readable(rows[y[0]].max())}"
    alt = f"Line chart of {len(series)} series. {y[1]}, {span_text}, against: {x[1]}."
    return blocks.figure(figure, rows, caption, alt)


def _tick(label: str, origin: str) -> str:
    *first, last = textwrap.wrap(_short(label, 80), 44) or [""]
    return "\n".join([*first, f"{last} · {origin}"] if first and len(last + origin) < 42 else [*first, last, origin])


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
