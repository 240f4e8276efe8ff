"""Seeded random batches, so that a trial times the device and not the disk."""

from collections.abc import Callable
from typing import Any

import numpy as np

Batch = tuple[Any, Any]
Sampler = Callable[[np.random.Generator, int], Any]


def floats(*shape: int) -> Sampler:
    return lambda rng, n: rng.standard_normal((n, *shape), dtype=np.float32)


def integers(below: int, *shape: int) -> Sampler:
    return lambda rng, n: rng.integers(0, below, (n, *shape), dtype=np.int32)
