"""Choosing the points of a sweep that fit a time budget, so that they cover the space."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from studylib.running.sweep import combinations

Point = dict[str, Any]


def covering_sample(
    space: Mapping[str, Sequence[Any]], seconds: Callable[[Point], float], budget_s: float, longest_s: float, seed: int
) -> list[Point]:
    """Points whose estimated `seconds` add up to at most `budget_s`, none of them above `longest_s`.

    The first is drawn by `seed`; each next one is the farthest from those already chosen.
    """
    points = combinations(space)
    costs = np.array([seconds(point) for point in points])
    affordable = costs <= longest_s
    if costs[affordable].sum() <= budget_s:
        return [point for point, fits in zip(points, affordable, strict=True) if fits]
    # Each knob spans 0 to 1 by the rank of its values, which makes a doubling sweep even.
    axes = np.meshgrid(*(np.linspace(0, 1, len(values)) for values in space.values()), indexing="ij")
    places = np.stack([axis.ravel() for axis in axes], axis=1)
    rng = np.random.default_rng(seed)
    # Without the jitter, the farthest point is always a corner and no knob's middle is ever tried.
    weights, distance = rng.uniform(0.5, 1, len(points)), np.full(len(points), float(len(space)))
    chosen = []
    while (open_points := affordable & (costs <= budget_s) & (distance > 0)).any():
        pick = int(np.argmax(np.where(open_points, distance * weights, -1)))
        chosen.append(points[pick])
        budget_s -= costs[pick]
        distance = np.minimum(distance, np.linalg.norm(places - places[pick], axis=1))
    return chosen
