"""The advice for one model, assembled from stored results and shipped evidence."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from studylib import paths
from studylib.analysis import advice, cnn_time, estimates, pool
from studylib.analysis.advice import Job
from studylib.analysis.repeats import RATE, is_whole_device
from studylib.analysis.roofline import roofs
from studylib.analysis.step_time import FEWEST_RUNS, KNOBS, coefficients
from studylib.report import advice_text, words
from studylib.results import published
from studylib.results.export import to_text
from studylib.studies.parameters import Options

COLUMNS = [
    "origin", "status", "device", "device_name", "n_devices", "model", "precision", "batch_size", "backend", "xla",
    RATE, "low", "high", "is_bound", "hours", "hours_low", "hours_high", "plain_fit_hours", "way", "cost_usd",
    "rented_usd", "owned_usd", "break_even_hours", "energy_wh", "power_from", "time_rank", "cost_rank", "energy_rank",
    "unbeaten", "recommended", "meets_deadline", "memory_needed_gb", "fits_in_memory", "evidence", "source",
    "price_source", "plain_examples_per_second", "fit_examples_per_second", "gain_over_fit", "limited_by",
    "keras_lines",
    "loop_examples_per_second", "unstable",
]  # fmt: skip
_FORWARDED = (
    "model",
    "custom_objects",
    "input_shape",
    "loss",
    "optimizer",
    "examples",
    "epochs",
    "deadline",
    "batch_size",
    "max_batch_size",
)


@dataclass(frozen=True)
class Advice:
    rows: pd.DataFrame
    settings: list[str]  # sentences on the best settings here
    keras_lines: str
    recommendation: str
    kaggle_command: str

    def text(self) -> str:
        """For a terminal. The evidence stands under the ranking, which would be too wide with it."""
        headings = {"origin": "Origin", **advice_text.HEADINGS}
        rows = advice_text.shown(self.rows)
        ranking = to_text(rows.rename(columns=headings), tuple(h for h in headings.values() if h != "Evidence"))
        evidence = "\n".join(
            f"{words.listing(part.device_name)}: {text}." for text, part in rows.groupby("evidence", sort=False)
        )
        closing = f"To turn an estimate into a measurement:\n{self.kaggle_command}"
        parts = [
            " ".join(self.settings),
            self.keras_lines,
            ranking,
            advice_text.LEGEND,
            evidence,
            self.recommendation,
            closing,
        ]
        return "\n\n".join(filter(None, parts))

    def table(self) -> pd.DataFrame:
        return self.rows.assign(recommendation=self.recommendation, kaggle_command=self.kaggle_command)


def cnn_evidence() -> pd.DataFrame:
    return cnn_time.evidence(published.throughput(), pd.read_csv(paths.SUMMARY / "cnn_costs.csv"))


def accuracy() -> dict[str, Any]:
    """What `benchmarks/prediction.py` found."""
    return json.loads((paths.SUMMARY / "prediction.json").read_text())


def advise(stored: pd.DataFrame, cost: Any, job: Job, prices: pd.DataFrame, options: Options) -> Advice:
    """`cost` is the model's stored `cost` row, which also says which machine is the reader's."""
    own = stored[(stored.workload == cost["workload"]) & stored.task.isin(["throughput", "fit"]) & ~stored.pinned]
    tuned = [_best_on(part, stored) for _, part in own.groupby(["source", "device"]) if (part[RATE] > 0).any()]
    measured = pd.DataFrame(tuned, columns=None if tuned else ["device", "source"])
    others = _elsewhere(cost, stored, options["max_batch_size"])
    speeds = pd.concat(
        [part for part in (measured, others[~others.device.isin(measured.device)]) if len(part)], ignore_index=True
    )
    ranked = advice.rank(_completed(speeds, cost), job, prices)
    chosen, in_time = advice.choose(ranked, job)
    ranked["recommended"] = ranked.index.isin(chosen.index)
    here = ranked[ranked.is_here]
    return Advice(
        ranked.reindex(columns=COLUMNS),
        advice_text.settings(here.iloc[0] if len(here) else None, cost),
        here.keras_lines.iloc[0] if len(here) else "",
        advice_text.recommendation(chosen, in_time, job, ranked),
        _kaggle_command(options, ranked),
    )


def _best_on(rows: pd.DataFrame, stored: pd.DataFrame) -> dict[str, Any]:
    """One machine's fastest run, with its plain and its fastest `model.fit`."""
    timed = pool(rows).sort_values(RATE, ascending=False)
    fits, steps = timed[timed.task == "fit"], timed[timed.task == "throughput"]
    # The time promised is one that the printed lines reach. Only several replicas need a loop like the harness's.
    by_fit = len(fits) and timed.n_replicas.iloc[0] == 1
    best = (fits if by_fit else timed).iloc[0]
    found = {
        **best,
        "evidence": "timed under model.fit" if by_fit else "timed in a training loop",
        "loop_examples_per_second": steps[RATE].max(),
        "keras_lines": "",
    }
    if len(fits):
        plain, tuned = fits.sort_values(["batch_size", "steps_per_execution", "recorded_at"]).iloc[0], fits.iloc[0]
        found |= {
            "plain_examples_per_second": plain[RATE],
            "plain_batch_size": plain.batch_size,
            "fit_examples_per_second": tuned[RATE],
            "gain_over_fit": best[RATE] / plain[RATE],
            "keras_lines": _keras_lines(tuned),
            "unstable": best.unstable or plain.unstable,
        }
    if len(steps) and pd.notna(steps.flops_per_step.iloc[0]):
        step = steps.iloc[0]
        roof = roofs(
            stored[
                (stored.source == step.source) & (stored.device == step.device) & (stored.precision == step.precision)
            ]
        )
        alike = fits[(fits.batch_size == step.global_batch_size / step.n_replicas) & (fits.backend == step.backend)]
        found["limited_by"] = estimates.limit(step, roof.iloc[0] if len(roof) else None, alike[RATE].max())
    return found


def _keras_lines(fit: Any) -> str:
    lines = ["import os", f'os.environ["KERAS_BACKEND"] = "{fit.backend}"  # before importing Keras']
    if fit.backend == "tensorflow" and fit.device_kind == "cpu":
        lines.append('os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"')
    lines.append("import keras")
    if fit.precision.startswith("mixed"):
        lines.append(f'keras.mixed_precision.set_global_policy("{fit.precision}")  # before building the model')
    options = f"jit_compile={bool(fit.xla)}, steps_per_execution={fit.steps_per_execution:.0f}"
    return "\n".join(
        [*lines, f"model.compile(optimizer, loss, {options})", f"model.fit(x, y, batch_size={fit.batch_size:.0f})"]
    )


def _elsewhere(cost: Any, stored: pd.DataFrame, largest_batch: int | None) -> pd.DataFrame:
    """For each device the best that is known: a published run of this workload, an estimate, or a bound."""
    cited = published.throughput()
    cited = cited[(cited.workload == cost["workload"]) & is_whole_device(cited)].dropna(axis=1, how="all")
    estimated = pd.DataFrame()
    if cost["model_kind"] == "fc":
        fitted = pd.concat([pd.read_csv(paths.SUMMARY / "step_time.csv"), *_fitted_to_store(stored)], ignore_index=True)
        estimated = estimates.for_fc(cost, fitted, min(estimates.ESTIMATE_BATCH["fc"], largest_batch or 2**20))
    elif cost["model_kind"] == "cnn":
        estimated = estimates.for_cnn(cost, cnn_evidence(), tuple(accuracy()["cnn"]["factors"]))
    parts = []
    if len(cited):
        # The range of a published device is that of its sources, at the precision of the fastest.
        slowest = cited.groupby(["device", "precision"])[RATE].transform("min")
        parts.append(
            cited.assign(low=slowest, high=cited[RATE], evidence="published for this model (" + cited.source + ")")
        )
    parts += [
        estimated.assign(origin="estimated"),
        estimates.bounds(cost, published.read("devices")).assign(origin="estimated", is_bound=True),
    ]
    ordered = [part.sort_values(RATE, ascending=False) for part in parts if len(part)]
    return (
        pd.concat(ordered, ignore_index=True).drop_duplicates("device") if ordered else pd.DataFrame(columns=["device"])
    )


def _fitted_to_store(stored: pd.DataFrame) -> list[pd.DataFrame]:
    """Step-time coefficients for each device in the store that has enough FC runs."""
    runs = stored[(stored.model == "fc") & (stored.task == "throughput") & is_whole_device(stored)]
    groups = pool(runs).dropna(subset=KNOBS).groupby(["source", "device", "device_name", "precision"])
    return [
        pd.DataFrame(
            [{**dict(zip(("source", "device", "device_name", "precision"), keys, strict=True)), **coefficients(part)}]
        )
        for keys, part in groups
        if len(part) >= 2 * FEWEST_RUNS
    ]


def _completed(speeds: pd.DataFrame, cost: Any) -> pd.DataFrame:
    """With what `advice.rank` needs: power, memory, and which machine is here."""
    needed = [*COLUMNS, "power_w", "cpu_cores", "device_kind", "plain_batch_size"]
    speeds = speeds.reindex(columns=needed).copy()
    specs = published.read("devices").set_index("device")
    limit = speeds.device.map(specs.tdp_w)
    replicas = speeds.device.map(specs.cores.where(specs.kind == "tpu", 1))
    memory = estimates.memory_gb(cost, speeds.batch_size.astype(float).fillna(1) / replicas.fillna(1))
    room = speeds.device.map(specs.memory_gb) / replicas
    ran = speeds.origin != "estimated"
    return speeds.drop(columns=["hours", "energy_wh", "rented_usd"]).assign(
        status="ok",
        model=cost["model"],
        n_devices=speeds.n_devices.astype(float).fillna(1),
        unstable=speeds.unstable.eq(True),
        is_bound=speeds.is_bound.eq(True),
        is_here=(speeds.source == cost["source"]) & ran,
        power_from=np.select([speeds.power_w.notna(), limit.notna()], [speeds.origin, "estimated: power limit"], ""),
        power_w=speeds.power_w.astype(float).fillna(limit * speeds.n_devices.astype(float).fillna(1)),
        memory_needed_gb=memory,
        fits_in_memory=(memory <= room).astype(object).where(room.notna(), None).mask(ran, True),
    )


def _kaggle_command(options: Options, ranked: pd.DataFrame) -> str:
    has_gpu = ((ranked.device == "t4") & (ranked.origin == "imported")).any()
    given = [
        part
        for name in _FORWARDED
        if options.get(name)
        for part in ("-p", name, f"{options[name]:.12g}" if isinstance(options[name], float) else str(options[name]))
    ]
    return shlex.join(["studylib", "kaggle", "your_model", "--accelerator", "tpu" if has_gpu else "gpu", *given])
