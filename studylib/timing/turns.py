"""A window at a time, when told to: two live workers that take turns meet the same drift."""

import json
import socket
from typing import Any

from studylib import profiles
from studylib.backends.stepper import Stepper
from studylib.timing.throughput import compiled_clock, steps_on_data
from studylib.timing.windows import warm_up
from studylib.trial import Trial


def measure(trial: Trial, stepper: Stepper) -> dict[str, Any]:
    """It first says how long a step takes. Then it answers each number of steps with their window."""
    clock, _ = compiled_clock(trial, stepper, steps_on_data(trial, stepper))
    budget, windows = profiles.budget("smoke", trial.device_kind), []
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(trial.paths["turns"])
        with link.makefile("rw") as lines:
            lines.readline()  # warming up beside the other side's compiler would misjudge the step
            warm_up(clock, budget)
            print(json.dumps([clock.step_s, stepper.steps_an_update]), file=lines, flush=True)
            for line in lines:
                windows.append(clock(int(line)))
                print(json.dumps(windows[-1]), file=lines, flush=True)
    return {"windows": windows}
