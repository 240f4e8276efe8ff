"""Whole figures in one call. Today's notebooks call seaborn themselves, with `drawing.draw`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from studylib.drawing import draw, show
from studylib.drawing.draw import log_axis
from studylib.drawing.show import Block
from studylib.drawing.style import canvas, drawing


def dots(
    rows: pd.DataFrame, value: str, labels: pd.Series, axis: str, caption: str, *,
    interval: tuple[str, str] | None = None, mark: float | None = None, data: Block | None = None,
) -> Block:  # fmt: skip
    rows = draw.ranked(rows.assign(label=labels), value, "label")
    with drawing():
        ax = sns.scatterplot(rows, x=value, y="label", ax=canvas(3).subplots(), **draw.by_device(rows))
        draw.dots(ax, rows, value, axis, interval, mark)
        return show.figure(ax, rows, caption, data=data)


def lines(
    rows: pd.DataFrame, x: tuple[str, str], y: tuple[str, str], labels: pd.Series, caption: str, *,
    doubling: bool = False, log_y: bool = False, guide: tuple[str, Callable[[np.ndarray], Any]] | None = None,
) -> Block:  # fmt: skip
    if (rows := rows.assign(label=labels).dropna(subset=[x[0], y[0]])).empty:
        return Block()
    rows = draw.series(rows, "label")
    with drawing():
        ax = sns.lineplot(rows, x=x[0], y=y[0], errorbar=None, ax=canvas(3).subplots(), **draw.by_series(rows))
        if guide:
            span = np.array([rows[x[0]].min(), rows[x[0]].max()], float)
            ax.plot(span, np.broadcast_to(guide[1](span), 2), color="#999999", linewidth=1, label=guide[0])
        draw.lines(ax, rows, y[0], x[1], y[1], "x" * doubling + "y" * log_y)
        return show.figure(ax, rows, caption)
