"""The best settings for one model on this machine, searched one knob at a time within a budget."""

import time
from dataclasses import replace

from studylib.errors import StudyError
from studylib.results.rows import Row
from studylib.running.bench import Bench
from studylib.running.sweep import NOMINAL_FLOPS, Target, peak_trial
from studylib.trial import Trial

KERAS_BATCH = 32
LARGEST_BATCH = 1024  # beyond this, examples a second say little about time to a good model
WORTHWHILE = 1.05  # a smaller gain is within the noise of one run
LONGEST_STEP_S = 0.5
FUSED_S = 0.1  # `steps_per_execution` joins steps into calls of about this length
BACKEND_START_S = 15
GRACE_S = 20  # for a trial that is under way when the budget ends


def checked_cost(bench: Bench, trial: Trial) -> Row:
    """Builds the model without training it, so that one that cannot be built is refused with its cause."""
    (row,) = bench.run([replace(trial, task="cost", batch_size=trial.n_replicas, pinned=False)])
    if row["status"] != "ok":
        raise StudyError(row["reason"])
    return row


def tune(bench: Bench, target: Target, trial: Trial, budget_s: float, batch: int | None, largest: int | None) -> None:
    """Stores a plain `fit`, the harness at each setting tried, the roofline, and `fit` at the best settings."""
    search = _Search(bench, time.monotonic() + budget_s)
    with bench.limited_to(budget_s + GRACE_S):
        cost = checked_cost(bench, trial)
        batch = batch or _first_batch(target, cost["flops_per_step"] / cost["batch_size"])
        # What `fit` does unless told otherwise: one device, TF32 and XLA on a GPU.
        default = "tf32" if "tf32" in target.device.native_precisions else "float32"
        plain = replace(trial, task="fit", batch_size=batch, n_replicas=1, precision=default)
        plain = replace(plain, xla=trial.backend == "jax" or (not target.is_cpu and not cost["recurrent"]))
        search.run(plain)
        search.consider(replace(trial, batch_size=-(-batch // trial.n_replicas) * trial.n_replicas, precision=default))
        if search.best is None:
            return
        if search.has_time(2):
            bench.run([peak_trial(target, "float32")])
        if trial.backend == "tensorflow":
            search.consider(replace(search.best, xla=not search.best.xla))
        for precision in set(target.device.native_precisions) & {target.half_precision}:
            search.consider(replace(search.best, precision=precision))
        while (
            larger := min(4 * search.best.batch_size, largest or max(batch, LARGEST_BATCH))
        ) > search.best.batch_size:
            if search.step_s > LONGEST_STEP_S or not search.consider(replace(search.best, batch_size=larger)):
                break
        for backend in sorted(set(target.device.backends) - {trial.backend}):
            if search.has_time(3, BACKEND_START_S):
                search.consider(replace(search.best, backend=backend, xla=backend == "jax" or search.best.xla))
        fused = max(1, min(32, int(FUSED_S / search.step_s)))
        one_device = search.best
        if target.device.kind == "gpu":
            for cards in target.replica_counts()[1:]:
                search.consider(replace(search.best, n_replicas=cards))
        per_replica = one_device.batch_size // one_device.n_replicas
        tuned = replace(one_device, task="fit", n_replicas=1, batch_size=per_replica, steps_per_execution=fused)
        if tuned != plain and search.has_time(1):
            search.run(tuned)
        if time.monotonic() < search.deadline:
            bench.run([peak_trial(target, one_device.precision)])


def _first_batch(target: Target, flops_an_example: float) -> int:
    """Keras's default, unless a CPU would take seconds over each step of it."""
    if not target.is_cpu:
        return KERAS_BATCH
    affordable = NOMINAL_FLOPS["cpu"] * target.device.max_replicas * LONGEST_STEP_S / flops_an_example
    return min(KERAS_BATCH, 1 << max(0, int(affordable).bit_length() - 1))


class _Search:
    def __init__(self, bench: Bench, deadline: float) -> None:
        self._bench, self.deadline = bench, deadline
        self._trial_s = self._rate = 0.0
        self.best: Trial = None  # type: ignore[assignment]

    @property
    def step_s(self) -> float:
        return self.best.global_batch_size / self._rate

    def has_time(self, trials: int, and_seconds: float = 0) -> bool:
        return time.monotonic() + trials * self._trial_s + and_seconds < self.deadline + GRACE_S / 2

    def run(self, trial: Trial) -> float:
        start = time.monotonic()
        (row,) = self._bench.run([trial])
        self._trial_s = time.monotonic() - start
        return row.get("examples_per_second") or 0.0

    def consider(self, trial: Trial) -> bool:
        """Whether it is the new best. Time is kept back for measuring the best under `fit`."""
        if self.best is not None and not self.has_time(3):
            return False
        if (rate := self.run(trial)) <= self._rate * WORTHWHILE:
            return False
        self.best, self._rate = trial, rate
        return True
