"""Where and how should I train my model?"""

from pathlib import Path

import pandas as pd

from studylib.analysis.advice import Job
from studylib.models import catalogue, user_files
from studylib.report import advice, advice_text, blocks, plots, words
from studylib.report.advice import Advice
from studylib.report.blocks import Block, not_run, say
from studylib.report.study import Study
from studylib.results import table
from studylib.studies.parameters import Options
from studylib.studies.your_model import EXAMPLE_JOB

_NOTHING = "no model has been searched yet. To search yours: studylib advise MODEL --examples N --epochs E"


def job(study: Study) -> Job:
    examples, epochs = (study.options.get(name) or EXAMPLE_JOB[name] for name in ("examples", "epochs"))
    return Job(examples, epochs, study.options.get("deadline"))


def advise(study: Study) -> Advice | None:
    """For the model that the parameters name, else the one searched last. This machine's rows come before others'."""
    costs = study.task("cost").query("status == 'ok'").sort_values(["origin", "recorded_at"], ascending=[True, True])
    options = (
        dict.fromkeys(("model", "custom_objects", "input_shape", "loss", "optimizer", "max_batch_size")) | study.options
    )
    if options["model"]:
        costs = costs[costs.workload == _workload(options)]
    if costs.empty:
        return None
    cost = costs.iloc[-1]
    # A page names the model's files, but not where this machine keeps them.
    named = {"model": cost.model, "custom_objects": options["custom_objects"] and Path(options["custom_objects"]).name}
    shown = (
        options
        | {"examples": job(study).examples, "epochs": job(study).epochs}
        | ({} if options.get("as_typed") else named)
    )
    rows = table.join([study.stored, study.reference]) if study.uses_reference else study.stored
    return advice.advise(rows, cost, job(study), study.prices, shown)


def _workload(options: Options) -> str:
    if not user_files.is_own(options["model"]):
        return catalogue.workload(options["model"], catalogue.resolve_knobs(options["model"], {}))
    shapes = options["input_shape"].split(";") if options["input_shape"] else ()
    return catalogue.workload(
        *user_files.describe(options["model"], options["custom_objects"], shapes, options["loss"])[:2]
    )


def answer(study: Study, found: Advice | None = None) -> Block:
    found = found or advise(study)
    if found is None:
        return not_run(_NOTHING)
    work = job(study)
    name = catalogue.title(found.rows.model.iloc[0])
    return say(f"For {name}, over {work.examples:,} examples and {work.epochs:g} epochs:", found.recommendation)


def best_settings(found: Advice | None) -> Block:
    return say(*found.settings) + blocks.code(found.keras_lines) if found else not_run(_NOTHING)


def ranking(found: Advice | None) -> Block:
    if found is None:
        return not_run(_NOTHING)
    rows = advice_text.shown(found.rows)
    known = rows[~rows.is_bound]
    caption = "Time for the whole job. Lines are the ranges of estimates; devices with only a bound are left out."
    return (
        plots.dots(known, "hours", known.setup, "Hours", caption, interval=("hours_low", "hours_high"))
        + blocks.table(rows, advice_text.HEADINGS, advice_text.LEGEND)
        + say("To turn an estimate into a measurement:")
        + blocks.code(found.kaggle_command)
    )


def trust() -> Block:
    found = advice.accuracy()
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
    cnn = found["cnn"]
    return (
        blocks.table(
            fits,
            columns,
            "FC models never used for fitting: medians over ten seeded draws, by benchmarks/prediction.py.",
        )
        + say(
            *(
                f"The target is missed on {row.fitted_on}. Fitted on up to 300 of its runs, the error "
                f"is {row.error_with_all_runs:.1%}: "
                + (
                    "so 40 runs are too few for its irregularities."
                    if 100 * row.error_with_all_runs <= row.target
                    else "so the gap lies in noise, or in effects that the terms lack."
                )
                for row in missed.itertuples()
            )
        )
        + say(
            f"For CNNs, each of {words.counted(cnn['models'], 'published model')} was left out in turn and "
            f"estimated from the others, for {cnn['runs']} speeds.",
            f"The mean error is {cnn['error']:.0%} (median {cnn['median_error']:.0%}), against "
            f"{cnn['peak_error']:.0%} (median {cnn['peak_median_error']:.0%}) for scaling by peak FLOP/s.",
            "The means include a figure that its source's caveat calls an outlier.",
        )
    )
