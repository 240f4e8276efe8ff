"""What the backends that run a Keras model have in common."""

import contextlib
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from studylib.backends import always_compiles, failures
from studylib.backends.stepper import Stepper
from studylib.datasets.synthetic import Batch
from studylib.errors import TrialFailed
from studylib.models.build import build, kept_in_float32
from studylib.models.cost import Trace, step_cost
from studylib.models.recipe import Recipe
from studylib.trial import Trial

with contextlib.suppress(ImportError):
    import tensorflow  # noqa: F401 (seeding Keras imports it under any backend, so do that once, before the forks)

LARGEST_DATA_BYTES = 400e6
KERNELS = {"product": keras.ops.matmul, "read": lambda array: keras.ops.sum(array, axis=1), "copy": keras.ops.negative}


def training_loss(model: keras.Model, batch: Batch) -> Any:
    inputs, targets = batch
    return model.compute_loss(inputs, targets, model(inputs, training=True), training=True)


class KerasStepper(Stepper):
    trace: Trace

    def _build(self, trial: Trial, given: Callable[[], Recipe] | None) -> None:
        self.recipe, self._trial = given() if given else build(trial), trial
        self._model, self.precision = self.recipe.model, self.recipe.precision
        if "version" in trial.knobs:
            self.notes = (*self.notes, *kept_in_float32(self._model))
        self._model.optimizer.build(self._model.trainable_variables)
        # Its public `iterations` counts whole updates, which may be of several steps.
        self._counting = getattr(self._model.optimizer, "inner_optimizer", self._model.optimizer)
        self.steps_an_update = self._counting.gradient_accumulation_steps or 1

    def parameters(self) -> int:
        return self.recipe.model.count_params()

    def cost(self, batch_size: int) -> dict[str, Any]:
        return step_cost(self.recipe.model, self.recipe.shapes(batch_size), self.trace)


class _Stopwatch(keras.callbacks.Callback):
    # Keras then waits for each call's loss in a thread of its own, as it does with no callback.
    async_safe = True

    def __init__(self) -> None:
        super().__init__()
        self.ends: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.ends.append(time.perf_counter())


class Fitter:
    """`model.fit`, on copies of one batch in memory."""

    def __init__(self, trial: Trial) -> None:
        recipe, self._trial = build(trial), trial
        self._model, self._batch = recipe.model, recipe.batch(trial.batch_size, trial.seed)
        self._model.jit_compile, self._model.steps_per_execution = trial.xla, trial.steps_per_execution
        # Keras turns XLA off for a model that it does not suit.
        self.xla = bool(self._model.jit_compile) or always_compiles(trial.backend)
        self.parameters, self.precision = self._model.count_params(), recipe.precision
        batch_bytes = sum(array.nbytes for array in keras.tree.flatten(self._batch))
        self.most_calls = int(LARGEST_DATA_BYTES / trial.steps_per_execution / batch_bytes)

    def epoch(self, calls: int) -> list[float]:
        """The time at which each call ended."""
        steps, stopwatch = calls * self._trial.steps_per_execution, _Stopwatch()
        inputs, targets = keras.tree.map_structure(lambda array: np.concatenate([array] * steps), self._batch)
        history = self._model.fit(inputs, targets, self._trial.batch_size, verbose=0, callbacks=[stopwatch])
        if not math.isfinite(history.history["loss"][-1]):
            raise TrialFailed("diverged", "The loss stopped being finite. Try a lower learning rate.")
        return sorted(stopwatch.ends)


def profile_of(profiler: Callable[[str], Any], work: Callable[[], None]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        with profiler(folder):
            work()
        return b"".join(path.read_bytes() for path in Path(folder).rglob("*.xplane.pb"))


def fault_of(probe: Callable[[], object]) -> str:
    """Why a backend that lists a device cannot use it. A device that is only full can be used later."""
    try:
        probe()
    except Exception as error:
        text = " ".join(f"{type(error).__name__}: {error}".split())
        return "" if failures.status(text) == "oom" else text[-300:]
    return ""
