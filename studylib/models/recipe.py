"""A model together with what it takes to train it."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from studylib.datasets.synthetic import Batch, Sampler, floats, integers


@dataclass(frozen=True)
class Recipe:
    model: keras.Model
    loss: Any
    inputs: Sampler
    targets: Sampler
    precision: str = "float32"  # that the layers compute in, once built

    def batch(self, size: int, seed: int) -> Batch:
        rng = np.random.default_rng(seed)
        return self.inputs(rng, size), self.targets(rng, size)

    def shapes(self, size: int) -> Any:
        """Inputs of a batch's shape, without its memory."""
        one, _ = self.batch(1, seed=0)
        return keras.tree.map_structure(lambda array: np.broadcast_to(array, (size, *array.shape[1:])), one)


def classifier(inputs: keras.KerasTensor, logits: keras.KerasTensor, tokens: int | None = None) -> Recipe:
    """A softmax classifier over the last axis. With `tokens`, its input is ids below that number."""
    shape = inputs.shape[1:]
    return Recipe(
        keras.Model(inputs, float32(logits)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        integers(tokens, *shape) if tokens else floats(*shape),
        integers(logits.shape[-1], *logits.shape[1:-1]),
    )


def float32(logits: keras.KerasTensor) -> keras.KerasTensor:
    """Mixed precision keeps the logits, and so the loss, in float32."""
    return keras.layers.Activation("linear", dtype="float32")(logits)
