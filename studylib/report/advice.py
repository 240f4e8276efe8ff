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
from studylib.report import words
from studylib.results import published
from studylib.results.export import readable, to_text
from studylib.studies.parameters import Options

COLUMNS = [
    "origin", "status", "device", "device_name", "n_devices", "model", "precision", "batch_size", "backend", "xla",
    RATE, "low", "high", "is_bound", "hours", "hours_low", "hours_high", "plain_fit_hours", "way", "cost_usd",
    "rented_usd", "owned_usd", "break_even_hours", "energy_wh", "power_from", "time_rank", "cost_rank", "energy_rank",
    "unbeaten", "recommended", "meets_deadline", "memory_needed_gb", "fits_in_memory", "evidence", "source",
    "price_source", "plain_examples_per_second", "fit_examples_per_second", "gain_over_fit", "limited_by",
    "keras_lines",
]  # fmt: skip
_FORWARDED = ("model", "custom_objects", "input_shape", "loss", "optimizer", "examples", "epochs")


@dataclass(frozen=True)
class Advice:
    rows: pd.DataFrame
    settings: list[str]  # sentences on the best settings here
    keras_lines: str
    recommendation: str
    kaggle_command: str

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
        _settings(here.iloc[0] if len(here) else None, cost),
        here.keras_lines.iloc[0] if len(here) else "",
        _recommendation(chosen, in_time, job, ranked),
        _kaggle_command(options, ranked),
    )


def _best_on(rows: pd.DataFrame, stored: pd.DataFrame) -> dict[str, Any]:
    """One machine's fastest run, with its plain and its fastest `model.fit`."""
    timed = pool(rows).sort_values(RATE, ascending=False)
    best, fits = timed.iloc[0], timed[timed.task == "fit"]
    steps = timed[timed.task == "throughput"]
    found = {**best, "evidence": f"{best.origin}: {words.counted(len(timed), 'setting')} tried", "keras_lines": ""}
    if len(fits):
        plain, tuned = fits.sort_values(["batch_size", "steps_per_execution", "recorded_at"]).iloc[0], fits.iloc[0]
        found |= {
            "plain_examples_per_second": plain[RATE],
            "plain_batch_size": plain.batch_size,
            "fit_examples_per_second": tuned[RATE],
            "gain_over_fit": best[RATE] / plain[RATE],
            "keras_lines": _keras_lines(tuned),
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
        is_bound=speeds.is_bound.eq(True),
        is_here=(speeds.source == cost["source"]) & ran,
        power_from=np.select([speeds.power_w.notna(), limit.notna()], [speeds.origin, "estimated: power limit"], ""),
        power_w=speeds.power_w.astype(float).fillna(limit * speeds.n_devices.astype(float).fillna(1)),
        memory_needed_gb=memory,
        fits_in_memory=(memory <= room).astype(object).where(room.notna(), None).mask(ran, True),
    )


def _settings(here: Any, cost: Any) -> list[str]:
    uncounted = [f"FLOPs are undercounted: there is no rule for {cost['uncounted_layers']}."] * bool(
        cost["uncounted_layers"]
    )
    if here is None:
        return ["Nothing could be timed on this machine within the budget. Give a larger one.", *uncounted]
    how = f"{words.describe(here, 'batch', 'precision', 'backend')}{' with XLA' * bool(here.xla)}"
    sentences = [f"Best on {words.device(here)}: {how}, at {readable(here[RATE])} examples a second ({here.origin})."]
    if pd.notna(here.gain_over_fit):
        sentences += [
            f"That is {words.times(here.gain_over_fit)} a plain model.fit at batch "
            f"{here.plain_batch_size:.0f}, which makes {readable(here.plain_examples_per_second)}.",
            f"The lines below make {readable(here.fit_examples_per_second)} under model.fit on one replica.",
        ]
        if here.batch_size > here.plain_batch_size:
            sentences.append("A larger batch changes how a model converges, so retune the learning rate.")
    limited = isinstance(here.limited_by, str) and here.limited_by
    sentences.append(f"It is limited by {limited}." if limited else "The budget left no time to find what limits it.")
    return [*sentences, *uncounted]


def time_text(row: Any) -> str:
    if row["is_bound"]:
        return f"no faster than {words.duration(3600 * row['hours'])}"
    text, low, high = (words.duration(3600 * row[name]) for name in ("hours", "hours_low", "hours_high"))
    return text if low == high or row["origin"] in ("measured", "imported") else f"{text} ({low} to {high})"


def cost_text(row: Any) -> str:
    if pd.isna(row["cost_usd"]):
        return ""
    if row["way"] == "Kaggle":
        return f"free on Kaggle{', at best' * row['is_bound']}"
    if row["way"] == "this machine" and pd.isna(row["energy_wh"]):
        return "only its electricity, not measured"
    return (
        f"{'at least ' * row['is_bound']}{words.dollars(row['cost_usd'])} "
        f"{row['way'].replace('this machine', 'of electricity')}"
    )


def _recommendation(chosen: pd.DataFrame, in_time: bool, job: Job, ranked: pd.DataFrame) -> str:
    if chosen.empty:
        return "No device can be recommended: none was measured, and no evidence covers this kind of model."
    deadline = words.duration(3600 * (job.deadline_hours or advice.USUAL_DEADLINE_HOURS))
    why = (
        f"the cheapest that finishes within {deadline}"
        if in_time
        else f"the fastest known, though none surely finishes within {deadline}"
    )
    described = [
        f"{words.device(row)} ({time_text(row)}; {cost_text(row)}; {row['origin']})"
        for row in chosen.to_dict("records")
    ]
    if len(described) > 1:
        return f"There is no clear winner, because the ranges overlap: any of {words.listing(described)} may be {why}."
    unknown = "; devices with only a bound may do better" * bool(ranked.is_bound.any() and not in_time)
    return f"Train on {described[0]}, {why}{unknown}."


def _kaggle_command(options: Options, ranked: pd.DataFrame) -> str:
    has_gpu = ((ranked.device == "t4") & (ranked.origin == "imported")).any()
    given = [
        part
        for name in _FORWARDED
        if options[name]
        for part in ("-p", name, f"{options[name]:.12g}" if isinstance(options[name], float) else str(options[name]))
    ]
    return shlex.join(["studylib", "kaggle", "your_model", "--accelerator", "tpu" if has_gpu else "gpu", *given])


def shown(rows: pd.DataFrame) -> pd.DataFrame:
    """The ranking as a reader sees it."""
    records = rows.to_dict("records")
    return rows.assign(
        setup=[words.device(row | {"device_kind": ""}) + " *" * row["unbeaten"] for row in records],
        time=list(map(time_text, records)),
        plain=[words.duration(3600 * hours) if pd.notna(hours) else "" for hours in rows.plain_fit_hours],
        cost=list(map(cost_text, records)),
        energy=rows.energy_wh.mask(rows.is_bound),
    )


HEADINGS = {
    "setup": "Device", "time": "Time", "plain": "Under plain fit", "cost": "Cost", "energy": "Energy (Wh)",
    "break_even_hours": "Buying wins after (hours)", "fits_in_memory": "Fits", "evidence": "Evidence",
}  # fmt: skip
LEGEND = (
    "* Nothing that can be had today beats it on both time and cost. Default prices are undated; energy is "
    "at the card's "
    "power limit unless measured; Kaggle's free hours are assumed to be "
    f"{advice.KAGGLE_HOURS['t4']} a week on a GPU and {advice.KAGGLE_HOURS['tpu-v5e-8']} on a TPU."
)


def as_text(found: Advice) -> str:
    headings = {"origin": "Origin", **HEADINGS}
    ranking = to_text(shown(found.rows)[list(headings)].rename(columns=headings), tuple(headings.values()))
    closing = f"To turn an estimate into a measurement:\n{found.kaggle_command}"
    return "\n\n".join(
        filter(None, [" ".join(found.settings), found.keras_lines, ranking, LEGEND, found.recommendation, closing])
    )
