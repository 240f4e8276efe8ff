"""The jobs that a worker process does. Each process does one, and exits."""

import importlib
import os
import re
import time
from typing import Any

from studylib import host
from studylib.backends import DEFAULT, backend_module
from studylib.errors import StudyError, TrialFailed
from studylib.trial import Trial


def do(job: str, payload: dict[str, Any], backend: str = DEFAULT) -> dict[str, Any]:
    try:
        return {"status": "ok", "value": JOBS[job](payload, backend_module(backend))}
    except TrialFailed as failure:
        return {"status": failure.status, "reason": str(failure)}
    except StudyError as error:
        return {"status": "error", "reason": str(error)}
    except Exception as error:
        text = " ".join(re.sub(r"\x1b\[\d*m", "", f"{type(error).__name__}: {error}").split())
        status = backend_module(backend).failure_status(text)
        # A framework may put a whole stack trace between the error's name and its cause.
        return {"status": status, "reason": text if len(text) < 500 else f"{text[:150]} ... {text[-350:]}"}


def _accelerators(_: dict[str, Any], backend: Any) -> list[dict[str, Any]]:
    return backend.accelerators()


def _trial(payload: dict[str, Any], backend: Any) -> dict[str, Any]:
    trial = Trial.from_settings(payload)
    _confine(trial)
    measurement = _task(trial).measure(trial) if trial.task in ("peak", "fit") else _with_stepper(trial, backend)
    if trial.device_kind != "cpu":
        measurement["libraries"] = backend.library_versions()
    return measurement


def _task(trial: Trial) -> Any:
    return importlib.import_module(f"studylib.timing.{trial.task}")


def _with_stepper(trial: Trial, backend: Any) -> dict[str, Any]:
    start = time.perf_counter()
    stepper = backend.BackendStepper(trial)
    measurement = {"build_s": time.perf_counter() - start, "parameters": stepper.parameters()}
    if trial.task not in ("latency", "capacity"):
        measurement |= stepper.cost(trial.global_batch_size)
    return measurement if trial.task == "cost" else measurement | _task(trial).measure(trial, stepper)


def _confine(trial: Trial) -> None:
    """Shows the backend only the trial's cores and cards. This must precede its first use of a device."""
    cards = range(trial.device_index, trial.device_index + trial.n_devices) if trial.device_kind == "gpu" else ()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = [visible.split(",")[card].strip() if visible else str(card) for card in cards]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(ids) or "-1"
    if trial.pinned:
        if not hasattr(os, "sched_setaffinity"):
            raise TrialFailed("unsupported", "A CPU scaling series pins cores, which needs Linux.")
        os.sched_setaffinity(0, host.allowed_cores()[: trial.n_replicas])


JOBS = {"accelerators": _accelerators, "trial": _trial}
