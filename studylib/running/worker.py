"""The jobs that a worker process does. Each process does one, and exits."""

import importlib
import os
import re
import time
from typing import Any

import keras

from studylib import host
from studylib.errors import StudyError, TrialFailed
from studylib.models.build import build
from studylib.models.cost import step_cost
from studylib.timing.stepper import backend_module
from studylib.trial import Trial

_OUT_OF_MEMORY = re.compile(r"ResourceExhausted|RESOURCE_EXHAUSTED|MemoryError|[Oo]ut of memory|bad_alloc")
_UNSUPPORTED = re.compile(r"UnimplementedError|UNIMPLEMENTED|No OpKernel|No registered .* OpKernel")


def do(job: str, payload: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"status": "ok", "value": JOBS[job](payload)}
    except TrialFailed as failure:
        return {"status": failure.status, "reason": str(failure)}
    except StudyError as error:
        return {"status": "error", "reason": str(error)}
    except Exception as error:
        text = " ".join(re.sub(r"\x1b\[\d*m", "", f"{type(error).__name__}: {error}").split())
        status = "oom" if _OUT_OF_MEMORY.search(text) else "unsupported" if _UNSUPPORTED.search(text) else "error"
        # TensorFlow puts a whole stack trace between the error's name and its cause.
        return {"status": status, "reason": text if len(text) < 500 else f"{text[:150]} ... {text[-350:]}"}


def _accelerators(_: dict[str, Any]) -> list[dict[str, Any]]:
    return backend_module(keras.backend.backend()).accelerators()


def _trial(payload: dict[str, Any]) -> dict[str, Any]:
    trial = Trial.from_settings(payload)
    _confine(trial)
    backend = backend_module(trial.backend)
    measurement = _task(trial).measure(trial) if trial.task in ("peak", "fit") else _with_stepper(trial, backend)
    if trial.device_kind != "cpu":
        measurement["libraries"] = backend.library_versions()
    return measurement


def _task(trial: Trial) -> Any:
    return importlib.import_module(f"studylib.timing.{trial.task}")


def _with_stepper(trial: Trial, backend: Any) -> dict[str, Any]:
    start = time.perf_counter()
    stepper = backend.BackendStepper(trial, lambda: build(trial))
    recipe = stepper.recipe
    measurement = {"build_s": time.perf_counter() - start, "parameters": recipe.model.count_params()}
    if trial.task not in ("latency", "capacity"):
        measurement |= step_cost(recipe.model, recipe.shapes(trial.global_batch_size), backend.trace)
    return measurement if trial.task == "cost" else measurement | _task(trial).measure(trial, stepper)


def _confine(trial: Trial) -> None:
    """Shows the backend only the trial's cores and cards. This must precede its first use of a device."""
    cards = range(trial.device_index, trial.device_index + trial.n_devices) if trial.device_kind == "gpu" else ()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = [visible.split(",")[card].strip() if visible else str(card) for card in cards]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(ids) or "-1"
    # Left alone, JAX takes only three quarters of a card, and TensorFlow nearly all.
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.93")
    if trial.pinned:
        if not hasattr(os, "sched_setaffinity"):
            raise TrialFailed("unsupported", "A CPU scaling series pins cores, which needs Linux.")
        os.sched_setaffinity(0, host.allowed_cores()[: trial.n_replicas])


JOBS = {"accelerators": _accelerators, "trial": _trial}
