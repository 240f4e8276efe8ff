"""Running trials: each in its own worker, stored as it ends, and skipped when already stored."""

import contextlib
import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from studylib import backends, host, profiles
from studylib.errors import StudyError, tell
from studylib.models import sizes
from studylib.models.catalogue import workload
from studylib.results.privacy import scrub
from studylib.results.rows import Row, is_settled, to_row
from studylib.results.store import Store
from studylib.running import hardware
from studylib.running.hardware import Hardware
from studylib.running.workers import Workers
from studylib.trial import BACKENDS, Device, Result, Trial, now, trial_id

OUT_OF_TIME = "The time limit ended the run before every trial was measured. The same command resumes it."


class Bench(ABC):
    """One machine, and what the store already holds from it."""

    def __init__(self, out: Path, found: Hardware, software: dict[str, dict[str, str]], since: str) -> None:
        """Results recorded before `since` are measured again."""
        self.hardware, self.since = found, since
        self.problems = list(found.problems)
        self._software, self._deadline = software, math.inf
        self._store = Store(out / "results")
        self._settled: dict[str, Row] = {}
        for row in self._store.read(to_row):
            self._remember(row)
        for problem in found.problems:
            tell(problem)

    @abstractmethod
    def stream(self, trials: Sequence[Trial]) -> Iterator[Row]:
        """A row for each trial, in order."""

    @abstractmethod
    def adaptively(self, work: Callable[..., None], *arguments: Any) -> None:
        """Calls `work(bench, *arguments)` beside the devices, for trials that depend on each other."""

    @abstractmethod
    def close(self) -> None:
        """Stops whatever still runs."""

    def run(self, trials: Sequence[Trial]) -> list[Row]:
        return list(self.stream(trials))

    @contextlib.contextmanager
    def limited_to(self, seconds: float | None) -> Iterator[None]:
        outer = self._deadline
        self._deadline = min(outer, time.monotonic() + (seconds or math.inf))
        try:
            yield
        finally:
            self._deadline = outer

    def _stored(self, trial: Trial) -> Row | None:
        return self._settled.get(trial_id(trial, self.hardware.machine, self._software[trial.backend]))

    def _remember(self, row: Row) -> None:
        if "trial_id" in row and is_settled(row) and row["recorded_at"] >= self.since:
            self._settled[row["trial_id"]] = row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LocalBench(Bench):
    """This machine, as a context manager: `run(trials)` measures those that `out` does not hold."""

    def __init__(self, out: Path, force: bool = False, since: str = "") -> None:
        Store(out / "results").check_writable()
        self._workers = Workers()
        software = {backend: hardware.software(backend) for backend in BACKENDS}
        super().__init__(out, hardware.detect(self._workers), software, now() if force else since)

    def stream(self, trials: Sequence[Trial]) -> Iterator[Row]:
        if len(trials) > 1 and (stored := sum(self._stored(trial) is not None for trial in trials)):
            tell(f"{stored} of {len(trials)} trials are already stored.")
        for number, trial in enumerate(_progress_bar(trials), start=1):
            row, start = self._stored(trial), time.monotonic()
            if row is None and start >= self._deadline:
                row = {"status": "timeout", "reason": OUT_OF_TIME}
                self.problems += [OUT_OF_TIME] * (OUT_OF_TIME not in self.problems)
            elif row is None:
                row = to_row(self._store.append(self._measure(trial).record()))
                self._remember(row)
                count = f"[{number}/{len(trials)}] " * (len(trials) > 1)
                _report(f"{count}{describe(trial, row)} ({time.monotonic() - start:.1f} s)")
            yield row

    def adaptively(self, work: Callable[..., None], *arguments: Any) -> None:
        work(self, *arguments)

    def close(self) -> None:
        self._workers.close()

    def _measure(self, trial: Trial) -> Result:
        device = next(d for d in self.hardware.devices if (d.kind, d.index) == (trial.device_kind, trial.device_index))
        timeout_s = trial.timeout_s or profiles.PROFILES[trial.profile].timeout_s
        reply = _refusal(trial, device) or self._workers.do(
            trial.backend,
            "trial",
            asdict(trial),
            min(timeout_s, self._deadline - time.monotonic()),
            trial.memory_cap_gb * 1e9 if trial.memory_cap_gb and device.kind == "cpu" else None,
        )
        return Result(
            trial,
            self.hardware.machine,
            device.name,
            self._software[trial.backend],
            reply["status"],
            scrub(reply.get("reason", "")),
            emulated=trial.precision not in device.native_precisions and trial.precision != "tf32",
            measurement={**reply.get("value", {}), "peak_host_bytes": reply.get("peak_host_bytes")},
        )


def checked_cost(bench: Bench, trial: Trial) -> Row:
    """Builds the model without training it, so that one that cannot be built is refused with its cause."""
    (row,) = bench.run([replace(trial, task="cost", batch_size=trial.n_replicas, pinned=False)])
    if row["status"] != "ok":
        raise StudyError(row["reason"])
    return row


def _refusal(trial: Trial, device: Device) -> dict[str, Any] | None:
    """What is known without starting a worker."""
    if trial.precision == "tf32" and "tf32" not in device.native_precisions:
        return {"status": "unsupported", "reason": "TF32 needs an NVIDIA GPU from Ampere on."}
    able = backends.those(lambda backend: backend.caps_device_memory)
    if trial.memory_cap_gb and device.kind != "cpu" and trial.backend not in able:
        return {"status": "unsupported", "reason": f"A memory cap on an accelerator needs {backends.title(able[0])}."}
    memory_gb = trial.memory_cap_gb or (host.spare_memory_bytes() / 1e9 if device.kind == "cpu" else device.memory_gb)
    if trial.optimizer == "rmsprop" and sizes.cannot_fit(trial.model, trial.knobs, memory_gb):
        needed = sizes.least_memory_bytes(trial.model, trial.knobs) / 1e9
        reason = f"Not started: its weights and optimizer alone need {needed:.1f} GB, of {memory_gb:.1f} GB."
        return {"status": "oom", "reason": reason}
    return None


def describe(trial: Trial, row: Row) -> str:
    if trial.task == "cost":  # whoever asked reports a failure
        return f"Counting the work of {workload(trial.model, trial.knobs)}: {row['status']}"
    rate = row.get("examples_per_second")
    outcome = row["status"] if rate is None else f"{rate:,.1f} examples/s"
    task = "" if trial.task == "throughput" else f"{trial.task}: "
    replicas = f", {trial.n_replicas} replicas" if trial.n_replicas > 1 else ""
    settings = f"batch {trial.batch_size}, {trial.precision}, {trial.backend}{replicas}"
    settings += ", XLA" * trial.xla + f", from {trial.data}" * (trial.data != "synthetic")
    return f"{task}{workload(trial.model, trial.knobs)}, {settings}: {outcome} {row['reason']}".strip()


def _progress_bar(trials: Sequence[Trial]) -> Any:
    if not sys.stderr.isatty():
        return trials
    from tqdm import tqdm

    return tqdm(trials, unit="trial", leave=False)


def _report(line: str) -> None:
    # In a terminal the line first wipes the progress bar, which then draws itself below.
    tell(f"\r\x1b[K{line}" if sys.stderr.isatty() else line)
