"""The advice for one model, assembled from stored results and shipped evidence."""

import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from studylib.advice import ranking, wording
from studylib.advice.elsewhere import best_known
from studylib.advice.measured import best_on_each_machine
from studylib.advice.ranking import Job
from studylib.analysis.repeats import PYTORCH_SETTINGS, RATE
from studylib.backends import PYTORCH
from studylib.drawing import words
from studylib.prediction import estimates
from studylib.results import published
from studylib.results.export import to_text
from studylib.running.parameters import Options

COLUMNS = [
    "origin", "status", "device", "device_name", "n_devices", "model", "precision", "batch_size", "backend", "xla",
    RATE, "low", "high", "is_bound", "hours", "hours_low", "hours_high", "plain_fit_hours", "way", "cost_usd",
    "rented_usd", "owned_usd", "break_even_hours", "energy_wh", "power_from", "time_rank", "cost_rank", "energy_rank",
    "unbeaten", "recommended", "meets_deadline", "memory_needed_gb", "fits_in_memory", "evidence", "source",
    "price_source", "plain_examples_per_second", "fit_examples_per_second", "gain_over_fit", "limited_by",
    "keras_lines", "loop_examples_per_second", "unstable", "torch_lines", *PYTORCH_SETTINGS, "steps_an_update",
]  # fmt: skip
_FORWARDED = (
    "model", "custom_objects", "input_shape", "loss", "optimizer", "examples", "epochs", "deadline", "batch_size",
    "max_batch_size", "prices", "knobs",
)  # fmt: skip


@dataclass(frozen=True)
class Advice:
    job: Job
    rows: pd.DataFrame
    settings: list[str]  # sentences on the best settings here
    keras_lines: str  # or PyTorch's
    recommendation: str
    kaggle_command: str

    def text(self) -> str:
        """For a terminal. The evidence stands under the ranking, which would be too wide with it."""
        headings = {"origin": "Origin", **wording.HEADINGS}
        rows = wording.shown(self.rows)
        listing = to_text(rows.rename(columns=headings), tuple(h for h in headings.values() if h != "Evidence"))
        evidence = "\n".join(
            f"{words.listing(part.device_name)}: {text}." for text, part in rows.groupby("evidence", sort=False)
        )
        closing = f"To turn an estimate into a measurement:\n{self.kaggle_command}"
        parts = [
            " ".join(self.settings),
            self.keras_lines,
            listing,
            wording.LEGEND,
            evidence,
            self.recommendation,
            closing,
        ]
        return "\n\n".join(filter(None, parts))

    def table(self) -> pd.DataFrame:
        return self.rows.assign(recommendation=self.recommendation, kaggle_command=self.kaggle_command)


def advise(stored: pd.DataFrame, cost: Any, job: Job, prices: pd.DataFrame, options: Options) -> Advice:
    """`cost` is the model's stored `cost` row, which also says which machine is the reader's."""
    measured = best_on_each_machine(cost, stored, options)
    failure = measured.attrs.pop("failure")
    others = best_known(cost, stored, options["max_batch_size"])
    speeds = pd.concat(
        [part for part in (measured, others[~others.device.isin(measured.device)]) if len(part)], ignore_index=True
    )
    ranked = ranking.rank(_completed(speeds, cost), job, prices)
    chosen, in_time = ranking.choose(ranked, job)
    ranked["recommended"] = ranked.index.isin(chosen.index)
    here = ranked[ranked.is_here]
    return Advice(
        job,
        ranked.reindex(columns=COLUMNS),
        wording.settings(here.iloc[0] if len(here) else None, cost, failure),
        here.keras_lines.iloc[0] + here.torch_lines.iloc[0] if len(here) else "",
        wording.recommendation(chosen, in_time, job, ranked),
        _kaggle_command(options, ranked),
    )


def _completed(speeds: pd.DataFrame, cost: Any) -> pd.DataFrame:
    """With what `ranking.rank` needs: power, memory, and which machine is here."""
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
    has_gpu = not (ranked.backend == PYTORCH).any() and ((ranked.device == "t4") & (ranked.origin == "imported")).any()
    given = [
        part
        for name in _FORWARDED
        if options.get(name) and not isinstance(options[name], list)  # prices that an export carried have no file
        for part in ("-p", name, _as_typed(options[name]))
    ]
    return shlex.join(["studylib", "kaggle", "your_model", "--accelerator", "tpu" if has_gpu else "gpu", *given])


def _as_typed(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={value[name]}" for name in value)
    return f"{value:.12g}" if isinstance(value, float) else str(value)
