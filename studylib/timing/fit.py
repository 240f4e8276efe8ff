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
from studylib.timing.windows import FEWEST_WINDOWS, OtherLoad, Window
from studylib.trial import Trial

LARGEST_DATA_BYTES = 400e6
WINDOWS_AN_EPOCH = 6  # starting an epoch has a cost of its own, which a short one would exaggerate


def measure(trial: Trial) -> dict[str, Any]:
    backend_module(trial.backend).start_devices(trial)
    recipe = build(trial)
    model, batch = recipe.model, trial.batch_size
    model.jit_compile, model.steps_per_execution = trial.xla, trial.steps_per_execution
    one = recipe.batch(batch, trial.seed)

    def epochs(count: int, steps: int) -> list[Window]:
        inputs, targets = keras.tree.map_structure(lambda array: np.concatenate([array] * steps), one)
        marks: list[float] = []

        def mark(*_: Any) -> None:
            marks.append(time.perf_counter())

        # An epoch ends by reading its loss, which waits for the device.
        clock = keras.callbacks.LambdaCallback(on_epoch_begin=mark, on_epoch_end=mark)
        history = model.fit(inputs, targets, batch, epochs=count, verbose=0, callbacks=[clock])
        if not math.isfinite(history.history["loss"][-1]):
            raise TrialFailed("diverged", "The loss stopped being finite. Try a lower learning rate.")
        return [Window(end - start, steps, steps) for start, end in zip(marks[::2], marks[1::2], strict=True)]

    unit = trial.steps_per_execution
    first, warm = epochs(2, unit)
    most = max(1, int(LARGEST_DATA_BYTES / sum(array.nbytes for array in keras.tree.flatten(one)) / unit))
    epoch_s = WINDOWS_AN_EPOCH * profiles.budget(trial.profile, trial.device_kind).window_s
    while warm.seconds < epoch_s / 2 and warm.steps < most * unit:
        warm = epochs(2, unit * min(most, math.ceil(warm.steps / unit * epoch_s / warm.seconds)))[-1]
    load = OtherLoad()
    windows = epochs(1 + FEWEST_WINDOWS, warm.steps)[1:]  # a call's first epoch also sets up its input
    return {
        "parameters": model.count_params(),
        "compile_s": first.seconds,
        "windows": windows,
        "other_load": load.share(),
    }
