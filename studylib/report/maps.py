"""Heat maps and rooflines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from studylib.report.plots import canvas, log_axis
from studylib.report.style import colour, drawing

_TITLES = {"nodes": "Nodes a layer", "batch_size": "Batch size", "layers": "Layers"}
_FAILURES = {"oom": "OOM"}
_MARKERS = ("o", "s", "^", "v", "D", "P", "X", "*")


def heat_map(rows: pd.DataFrame, x: str, y: str, value: str, title: str, is_ratio: bool = False) -> Figure:
    """The median of `value` in each cell. A cell whose runs all failed is left empty, and says how."""
    rows = rows.astype({x: int, y: int})
    cells = rows.groupby([y, x])[value].median().unstack().sort_index(ascending=False)
    statuses = rows.groupby([y, x]).status.agg(lambda found: found.mode().iloc[0])
    values = cells.to_numpy(float)
    if is_ratio:
        reach = max(np.nanmax(values), 1 / np.nanmin(values), 1.1)
        norm: Normalize = LogNorm(1 / reach, reach)
    else:
        norm = Normalize(0, np.nanmax(values))
    with drawing():
        figure = canvas(1.3 + 0.36 * len(cells))
        axes = figure.subplots()
        texts = cells.map(lambda cell: f"{cell:.0f}" if cell >= 9.95 else f"{cell:.2g}")
        palette = "PuOr" if is_ratio else "cividis"
        sns.heatmap(cells, ax=axes, cmap=palette, norm=norm, annot=texts, fmt="", cbar=False, linewidths=1)
        for (row, column), status in statuses.items():
            if pd.isna(cells.loc[row, column]) and status != "ok":
                place = cells.columns.get_loc(column) + 0.5, cells.index.get_loc(row) + 0.5
                axes.text(*place, _FAILURES.get(status, "failed"), ha="center", va="center", fontsize=8)
        axes.set(xlabel=_TITLES[x], ylabel=_TITLES[y])
        axes.set_title(title, fontsize=10)
        axes.tick_params(axis="y", rotation=0)
        axes.grid(False)
    return figure


def roofline(groups: Mapping[str, pd.DataFrame], peak: float, bandwidth: float, device: str, title: str) -> Figure:
    """Each group's `intensity` and `flops_per_s`, under the roof of `peak` FLOP/s and `bandwidth` bytes/s."""
    ridge = peak / bandwidth
    with drawing():
        figure = canvas(4.2 + 0.19 * (len(groups) // 3))
        axes = figure.subplots()
        intensities = pd.concat([part.intensity for part in groups.values()])
        span = np.array([min(intensities.min(), ridge) / 2, ridge, max(intensities.max(), ridge) * 2])
        handles: list[Any] = axes.plot(span, np.minimum(span * bandwidth, peak) / 1e9, color="#444444")
        for n, part in enumerate(groups.values()):
            # The device's colour belongs to its first group; markers tell the others apart too.
            shade = colour(device) if n == 0 else sns.color_palette("colorblind")[(n - 1) % 10]
            style: dict[str, Any] = {
                "marker": _MARKERS[n % len(_MARKERS)],
                "color": shade,
                "alpha": 0.75,
                "s": 28,
                "linewidths": 0,
            }
            handles.append(axes.scatter(part.intensity, part.flops_per_s / 1e9, **style))
        log_axis(axes, "x")
        log_axis(axes, "y")
        axes.set(xlabel="Arithmetic intensity (FLOP/byte)", ylabel="GFLOP/s")
        axes.set_title(title, fontsize=10)
        figure.legend(handles, ["roof", *groups], loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    return figure
