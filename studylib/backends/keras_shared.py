"""What the backends that run a Keras model have in common."""

import contextlib
import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from studylib.backends.stepper import Stepper
from studylib.datasets.synthetic import Batch
from studylib.errors import TrialFailed
from studylib.models.build import build
from studylib.models.cost import Trace, step_cost
from studylib.trial import Trial

with contextlib.suppress(ImportError):
    import tensorflow  # noqa: F401 (seeding Keras imports it under any backend, so do that once, before the forks)

LARGEST_DATA_BYTES = 400e6
KERNELS = {"product": keras.ops.matmul, "read": lambda array: keras.ops.sum(array, axis=1), "copy": keras.ops.negative}
_OUT_OF_MEMORY = re.compile(r"ResourceExhausted|RESOURCE_EXHAUSTED|MemoryError|[Oo]ut of memory|bad_alloc")
_UNSUPPORTED = re.compile(r"UnimplementedError|UNIMPLEMENTED|No OpKernel|No registered .* OpKernel")


def failure_status(error_text: str) -> str:
    return "oom" if _OUT_OF_MEMORY.search(error_text) else "unsupported" if _UNSUPPORTED.search(error_text) else "error"


def training_loss(model: keras.Model, batch: Batch) -> Any:
    inputs, targets = batch
    return model.compute_loss(inputs, targets, model(inputs, training=True), training=True)


class KerasStepper(Stepper):
    trace: Trace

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
        self.parameters = self._model.count_params()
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


def ops_under(profiler: Callable[[str], Any], work: Callable[[], None], kind: str) -> Iterator[tuple[str, float]]:
    """Each op's name and seconds on a device of that `kind`."""
    with tempfile.TemporaryDirectory() as folder:
        with profiler(folder):
            work()
        profile = b"".join(path.read_bytes() for path in Path(folder).rglob("*.xplane.pb"))
    return _ops(profile, "/host:" if kind == "cpu" else "/device:")


def _ops(profile: bytes, plane_prefix: str) -> Iterator[tuple[str, float]]:
    """Both backends write the same format, in which ops lie among the runtime's own events."""
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    for plane in xplane_pb2.XSpace.FromString(profile).planes:
        if not plane.name.startswith(plane_prefix):
            continue
        for line in plane.lines:
            for event in line.events:
                about = plane.event_metadata[event.metadata_id]
                stats = {plane.stat_metadata[stat.metadata_id].name: stat for stat in event.stats}
                if stat := stats.get("hlo_op") or stats.get("tf_op"):
                    name = (stat.str_value or plane.stat_metadata[stat.ref_value].name).rpartition(":")[2]
                elif line.name == "XLA Ops" or about.name.endswith(f":{about.display_name}"):
                    name = about.display_name or about.name
                else:
                    continue
                yield name, event.duration_ps / 1e12
