"""The speed of `model.fit` itself, on arrays in memory, as its users call it."""

import math
import time
from typing import Any

import keras
import numpy as np

from studylib import profiles
from studylib.errors import TrialFailed
from studylib.models.build import build
from studylib.timing.stepper import backend_module
from studylib.timing.windows import FEWEST_WINDOWS, OtherLoad, Window, within_epoch
from studylib.trial import Trial

LARGEST_DATA_BYTES = 400e6
MOST_GROWTH = 100  # from one epoch to the next, since two calls give only a rough speed


class _Stopwatch(keras.callbacks.Callback):
    # Keras then waits for each call's loss in a thread of its own, as it does with no callback.
    async_safe = True

    def __init__(self) -> None:
        super().__init__()
        self.ends: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.ends.append(time.perf_counter())


def measure(trial: Trial) -> dict[str, Any]:
    backend_module(trial.backend).start_devices(trial)
    recipe, budget = build(trial), profiles.budget(trial.profile, trial.device_kind)
    model, steps_a_call = recipe.model, trial.steps_per_execution
    model.jit_compile, model.steps_per_execution = trial.xla, steps_a_call
    batch = recipe.batch(trial.batch_size, trial.seed)
    most_calls = int(LARGEST_DATA_BYTES / steps_a_call / sum(array.nbytes for array in keras.tree.flatten(batch)))

    def epoch(calls: int) -> list[Window]:
        inputs, targets = keras.tree.map_structure(lambda array: np.concatenate([array] * calls * steps_a_call), batch)
        stopwatch = _Stopwatch()
        history = model.fit(inputs, targets, trial.batch_size, verbose=0, callbacks=[stopwatch])
        if not math.isfinite(history.history["loss"][-1]):
            raise TrialFailed("diverged", "The loss stopped being finite. Try a lower learning rate.")
        return within_epoch(sorted(stopwatch.ends), steps_a_call, budget.window_s)

    def longer_epoch(last: list[Window]) -> list[Window]:
        calls, seconds = sum(w.steps for w in last) / steps_a_call, sum(w.seconds for w in last)
        wanted = max(FEWEST_WINDOWS, min(math.ceil(calls * budget.total_s / seconds), int(calls * MOST_GROWTH)))
        return epoch(max(2, min(1 + wanted, most_calls)))

    start = time.perf_counter()
    last = epoch(2)
    compile_s, load = time.perf_counter() - start, OtherLoad()
    windows: list[Window] = []
    while len(windows) < FEWEST_WINDOWS or sum(window.seconds for window in windows) < budget.total_s / 2:
        windows += (last := longer_epoch(last))
    return {"parameters": model.count_params(), "compile_s": compile_s, "windows": windows, "other_load": load.share()}
