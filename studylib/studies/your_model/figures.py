"""The advice, as a chapter."""

import json

import pandas as pd

from studylib import paths
from studylib.advice import Advice, wording
from studylib.drawing import show
from studylib.drawing.show import Block, not_run, say
from studylib.models import catalogue
from studylib.studies.lab import Study
from studylib.studies.your_model.advising import advice_for

NOTHING = "no model has been searched yet. To search yours: studylib advise MODEL --examples N --epochs E"


def answer(study: Study, found: Advice | None = None) -> Block:
    found = found or advice_for(study)
    if found is None:
        return not_run(NOTHING)
    name, work = catalogue.title([*found.rows.model, "your model"][0]), found.job
    return say(
        f"For {name}, over {work.examples:,} examples and {work.epochs:g} epochs:", *found.recommendation.splitlines()
    )


def best_settings(found: Advice | None) -> Block:
    return say(*found.settings) + show.code(found.keras_lines) if found else not_run(NOTHING)


def ranking_tables(found: Advice | None) -> Block:
    if found is None:
        return not_run(NOTHING)
    every = wording.as_read(found.rows, found.currency)
    return (
        show.table(found.shown(), wording.HEADINGS, " ".join([wording.LEGEND, *found.remarks]))
        + show.table(every, wording.HEADINGS | {"evidence": "Evidence"}, "Every plan.", Block(), folded=True)
        + say("To turn an estimate into a measurement:")
        + show.code(found.kaggle_command)
    )


def trust() -> Block:
    found = json.loads((paths.SUMMARY / "prediction.json").read_text())
    fits = pd.DataFrame(found["fc"]).assign(origin="estimated")
    fits = fits.assign(
        met=fits.error <= fits.target,
        **{name: 100 * fits[name] for name in ("target", "error", "log_linear_error", "coverage")},
    )
    columns = {
        "fitted_on": "Fitted on 40 runs of", "held_out": "Runs held out", "error": "Mean error (%)",
        "target": "Target (%)", "met": "Met", "log_linear_error": "A log-linear fit's (%)",
        "coverage": "Within the 90% interval (%)",
    }  # fmt: skip
    missed = fits[~fits.met]
    return show.table(
        fits,
        columns,
        "FC models never used for fitting: medians over ten seeded draws, by benchmarks/prediction.py.",
    ) + say(
        *(
            f"The target is missed on {row.fitted_on}. Fitted on {row.more_runs:.0f} of its runs, the error "
            f"is {row.error_with_more_runs:.1%}: "
            + (
                "so 40 runs are too few for its noise and irregularities."
                if 100 * row.error_with_more_runs <= row.target
                else "so the gap lies in noise, or in effects that the terms lack."
            )
            for row in missed.itertuples()
        )
    )
