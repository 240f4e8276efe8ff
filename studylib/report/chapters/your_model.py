"""Where and how should I train my model?"""

from pathlib import Path

import pandas as pd

from studylib.analysis.advice import Job
from studylib.models import catalogue, user_files
from studylib.report import advice, blocks, plots, words
from studylib.report.advice import Advice, elsewhere, wording
from studylib.report.blocks import Block, not_run, say
from studylib.report.study import Study
from studylib.results import table
from studylib.studies import last_request
from studylib.studies.parameters import Options
from studylib.studies.your_model import EXAMPLE_JOB, PROTOCOL

_NOTHING = "no model has been searched yet. To search yours: studylib advise MODEL --examples N --epochs E"


def advise(study: Study, keep_paths: bool = False) -> Advice | None:
    """For the model that the parameters name, else the one asked about last. This machine's rows come first."""
    options: Options = dict.fromkeys(PROTOCOL.parameters) | study.options
    costs = study.task("cost").query("status == 'ok'").sort_values(["origin", "recorded_at"])
    if options["model"]:
        costs = _of(costs, *_asked_for(options))
    elif last := last_request.recall(Path(options["out"]), PROTOCOL.parameters):
        model, kept = last
        if len(asked := _of(costs, *model)):
            costs, options = asked, options | {name: kept[name] for name in kept if options[name] in (None, "auto")}
    if costs.empty:
        return None
    options |= {name: options[name] or default for name, default in EXAMPLE_JOB.items()}
    cost, work = costs.iloc[-1], Job(options["examples"], options["epochs"], options["deadline"])
    if not keep_paths:  # a page names the reader's files, but not where this machine keeps them
        options |= {name: Path(options[name]).name for name in ("custom_objects", "prices") if options[name]}
        options["model"] = cost.model
    rows = table.join([study.stored, study.reference]) if study.uses_reference else study.stored
    return advice.advise(rows, cost, work, study.prices, options)


def _of(costs: pd.DataFrame, workload: str, optimizer: str) -> pd.DataFrame:
    return costs[(costs.workload == workload) & (costs.optimizer == optimizer)]


def _asked_for(options: Options) -> tuple[str, str]:
    """The workload and the optimizer."""
    model = options["model"]
    if user_files.is_own(model):
        name, knobs, _ = user_files.describe(model, options["custom_objects"], options["input_shape"], options["loss"])
        return catalogue.workload(name, knobs), options["optimizer"] or "own"
    entry = catalogue.MODELS[model]
    return catalogue.workload(model, entry.defaults), options["optimizer"] or entry.optimizer


def answer(study: Study, found: Advice | None = None) -> Block:
    found = found or advise(study)
    if found is None:
        return not_run(_NOTHING)
    name, work = catalogue.title(found.rows.model.iloc[0]), found.job
    return say(f"For {name}, over {work.examples:,} examples and {work.epochs:g} epochs:", found.recommendation)


def best_settings(found: Advice | None) -> Block:
    return say(*found.settings) + blocks.code(found.keras_lines) if found else not_run(_NOTHING)


def ranking(found: Advice | None) -> Block:
    if found is None:
        return not_run(_NOTHING)
    rows = wording.shown(found.rows)
    known, bounded = rows[~rows.is_bound], rows[rows.is_bound]
    caption = "Time for the whole job. Lines are the ranges of estimates; devices with only a bound are left out."
    figure = Block()
    if len(known) > 1:
        figure = plots.dots(known, "hours", known.setup, "Hours", caption, interval=("hours_low", "hours_high"))
    return (
        figure
        + blocks.table(known, wording.HEADINGS, wording.LEGEND)
        + blocks.table(bounded, wording.BOUND_HEADINGS, wording.BOUND_LEGEND)
        + say("To turn an estimate into a measurement:")
        + blocks.code(found.kaggle_command)
    )


def trust() -> Block:
    found = elsewhere.accuracy()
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
        + say(
            f"For CNNs, each of {words.counted(cnn['models'], 'published model')} was left out in turn and "
            f"estimated from the others, for {cnn['runs']} speeds.",
            f"The mean error is {cnn['error']:.0%} (median {cnn['median_error']:.0%}), against "
            f"{cnn['peak_error']:.0%} (median {cnn['peak_median_error']:.0%}) for scaling by peak FLOP/s.",
            "The means include a figure that its source's caveat calls an outlier.",
        )
    )
