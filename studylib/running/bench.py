"""Running trials on this machine: each in its own worker, stored as it ends, skipped when stored."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from studylib import host, profiles
from studylib.errors import tell
from studylib.models import sizes
from studylib.models.catalogue import workload
from studylib.results.privacy import scrub
from studylib.results.rows import Row, is_settled, to_row
from studylib.results.store import Store
from studylib.running import hardware
from studylib.running.workers import Workers
from studylib.trial import Device, Result, Trial, trial_id


class Bench:
    def __init__(self, out: Path, force: bool = False) -> None:
        self._store = Store(out / "results")
        self._store.check_writable()
        self.workers = Workers()
        self.hardware = hardware.detect(self.workers)
        self._software = {backend: hardware.software(backend) for backend in hardware.installed_backends()}
        rows = () if force else self._store.read(to_row)
        self._settled = {row["trial_id"]: row for row in rows if is_settled(row)}
        for problem in self.hardware.problems:
            tell(problem)

    def run(self, trials: Sequence[Trial]) -> list[Row]:
        """A row for each trial, in order."""
        return list(self.stream(trials))

    def stream(self, trials: Sequence[Trial]) -> Iterator[Row]:
        if stored := sum(self._id(trial) in self._settled for trial in trials):
            tell(f"{stored} of {len(trials)} trials are already stored.")
        for number, trial in enumerate(_progress_bar(trials), start=1):
            row = self._settled.get(self._id(trial))
            if row is None:
                start = time.monotonic()
                row = to_row(self._store.append(self._measure(trial).record()))
                if is_settled(row):
                    self._settled[row["trial_id"]] = row
                _report(f"[{number}/{len(trials)}] {_describe(trial, row)} ({time.monotonic() - start:.1f} s)")
            yield row

    def _id(self, trial: Trial) -> str:
        return trial_id(trial, self.hardware.machine, self._software[trial.backend])

    def _measure(self, trial: Trial) -> Result:
        device = next(d for d in self.hardware.devices if (d.kind, d.index) == (trial.device_kind, trial.device_index))
        reply = _refusal(trial, device) or self.workers.do(
            trial.backend,
            "trial",
            asdict(trial),
            trial.timeout_s or profiles.PROFILES[trial.profile].timeout_s,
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()


def _refusal(trial: Trial, device: Device) -> dict[str, Any] | None:
    """What is known without starting a worker."""
    if trial.precision == "tf32" and "tf32" not in device.native_precisions:
        return {"status": "unsupported", "reason": "TF32 needs an NVIDIA GPU from Ampere on."}
    if trial.memory_cap_gb and device.kind != "cpu" and trial.backend == "jax":
        return {"status": "unsupported", "reason": "A memory cap on an accelerator needs TensorFlow."}
    memory_gb = trial.memory_cap_gb or (host.spare_memory_bytes() / 1e9 if device.kind == "cpu" else device.memory_gb)
    if trial.optimizer == "rmsprop" and sizes.cannot_fit(trial.model, trial.knobs, memory_gb):
        needed = sizes.least_memory_bytes(trial.model, trial.knobs) / 1e9
        reason = f"Not started: its weights and optimizer alone need {needed:.1f} GB, of {memory_gb:.1f} GB."
        return {"status": "oom", "reason": reason}
    return None


def _describe(trial: Trial, row: Row) -> str:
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
