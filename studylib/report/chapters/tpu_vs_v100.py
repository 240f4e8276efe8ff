"""What does it cost to reach a target loss?"""

import pandas as pd

from studylib.analysis.money import break_even_speedup, rental_cost
from studylib.analysis.repeats import group_numbers, settings
from studylib.report import blocks, plots, sections, words
from studylib.report.blocks import Block, not_run, note, say
from studylib.report.study import Study
from studylib.results import published, table
from studylib.results.export import readable
from studylib.studies.tpu_vs_v100 import STUDY_TARGET_LOSS

_PRICE_NOTE = "Prices are for the accelerator alone; unless you gave your own, they are undated list prices."
STUDY_REPEATS = 5


def published_costs(study: Study) -> pd.DataFrame:
    runs = published.read("time_to_target")
    return rental_cost(runs, study.prices, runs.minutes * 60)


def one_host_costs(study: Study) -> pd.DataFrame:
    """MLPerf v0.5 on what one host holds: a TPU board, or eight cards."""
    costs = published_costs(study)
    one_host = (costs.n_devices == 1) | (costs.device_kind == "gpu")
    return costs[(costs.series == "v0.5") & one_host].dropna(subset="on_demand_usd").sort_values("on_demand_usd")


def set_ups(study: Study) -> pd.DataFrame:
    """A row for each device, optimizer and data set, averaged over the runs that reached the target."""
    runs = study.task("convergence")
    runs = runs[runs.status == "ok"]
    runs = runs.assign(_set_up=group_numbers(runs, settings(runs)))
    groups = runs.groupby("_set_up")
    means = groups[["seconds_to_target", "epochs_to_target", "evaluation_s_to_target", "compile_s"]].mean()
    summary = (
        groups.head(1)
        .set_index("_set_up")
        .assign(
            **means,
            sd_s=groups.seconds_to_target.std(),
            reached=groups.seconds_to_target.count(),
            runs=groups.size(),
            best_loss=groups.best_loss.min(),
            unstable=groups.unstable.any(),
        )
        .reset_index(drop=True)
    )
    return rental_cost(summary, study.prices, summary.seconds_to_target)


def answer(study: Study) -> Block:
    cheapest, *_, dearest = one_host_costs(study).to_dict("records")
    theirs = say(
        f"On MLPerf's ResNet-50 (published), {words.device(cheapest)} is the cheapest way to the target:",
        f"{words.dollars(cheapest['on_demand_usd'])} and {words.duration(cheapest['minutes'] * 60)}, against",
        f"{words.dollars(dearest['on_demand_usd'])} and {words.duration(dearest['minutes'] * 60)}",
        f"on {words.device(dearest)}.",
    )
    return study.ordered(_our_answer(set_ups(study)), theirs)


def _our_answer(rows: pd.DataFrame) -> Block:
    if rows.empty:
        return Block()
    # Only runs with one target on one data set can be ranked: take the hardest.
    hardest = rows.sort_values(["train_examples", "target_loss"], ascending=[False, True]).iloc[0]
    rows = rows[(rows.train_examples == hardest.train_examples) & (rows.target_loss == hardest.target_loss)]
    goal = f"a validation loss of {hardest.target_loss:g} on {_data(hardest)}"
    if not rows.reached.any():
        return say(f"No run reached {goal}: the best loss was {rows.best_loss.min():.3f}.")
    best = rows.loc[rows.seconds_to_target.idxmin()]
    cost = f", about {words.dollars(best.on_demand_usd)} if rented" if pd.notna(best.on_demand_usd) else ""
    return say(
        f"With the small CNN, the fastest way to {goal} was {words.describe(best, 'device', 'optimizer')}:",
        f"{words.duration(best.seconds_to_target)} of training ({best.origin}){cost}.",
    )


def _data(row: pd.Series) -> str:
    return f"{row.train_examples:,.0f} images of {words.dataset(row.dataset)}"


def time_and_cost(study: Study) -> Block:
    return study.ordered(_our_costs(study), _their_costs(study))


def _cost_figure(study: Study) -> Block:
    costs = published_costs(study)
    costs = costs[costs.series == "v0.5"]
    labels = words.labels(costs, "device") + " (" + (costs.minutes * 60).map(words.duration) + ")"
    caption = f"Cost of training ResNet-50 on ImageNet to MLPerf v0.5's target, with the time taken. {_PRICE_NOTE}"
    return plots.dots(costs, "on_demand_usd", labels, "US dollars, on demand", caption)


def _their_costs(study: Study) -> Block:
    costs = published_costs(study)
    columns = {
        "setup": "Devices", "target": "Target", "software": "Software", "minutes": "Minutes",
        "on_demand_usd": "On demand ($)", "preemptible_usd": "Preemptible ($)",
    }  # fmt: skip
    return (
        say("We have no citable times from the study itself, so another workload stands in for its hardware.")
        + _cost_figure(study)
        + blocks.table(
            costs.assign(setup=words.labels(costs, "device")),
            columns,
            "Every published time to a target. Compare rows only within one target.",
        )
    )


def _our_costs(study: Study) -> Block:
    rows = set_ups(study)
    if rows.empty:
        return not_run("training to a target. To measure it: studylib run tpu_vs_v100")
    rows = rows.assign(
        label=words.labels(rows, "device", "optimizer"),
        goal=[f"{row.target_loss:g} on {_data(row)}" for _, row in rows.iterrows()],
        outcome=[
            f"{row.reached} of {row.runs}" if row.reached else f"never (best {row.best_loss:.3f})"
            for row in rows.itertuples()
        ],
    )
    columns = {
        "label": "Set-up", "goal": "Target", "outcome": "Reached", "epochs_to_target": "Epochs",
        "seconds_to_target": "Training (s)", "sd_s": "SD (s)", "evaluation_s_to_target": "Evaluation (s)",
        "on_demand_usd": "On demand ($)", "preemptible_usd": "Preemptible ($)", "price_source": "Price",
    }  # fmt: skip
    caption = "The small CNN: means over the runs that reached the target. Cost counts training time alone."
    return _departures(rows) + blocks.table(rows, columns, caption)


def _departures(rows: pd.DataFrame) -> Block:
    notes = Block()
    if (rows.dataset == "digits").any():
        notes += note(
            "Fashion-MNIST was not at hand, so these runs used scikit-learn's digits: 8 x 8 pixels, and much "
            "easier. Their times say nothing about the study's."
        )
    if (rows.target_loss != STUDY_TARGET_LOSS).any():
        notes += note(
            f"Some runs aim at an easier target than the study's {STUDY_TARGET_LOSS}, on part of the data. "
            "The standard profile runs the real protocol."
        )
    return notes


def break_even(study: Study) -> Block:
    needed = [
        break_even_speedup(study.prices, "tpu-v2-8", "v100", kind) for kind in ("on_demand_hour", "preemptible_hour")
    ]
    return say(
        f"At the prices in use, a TPU v2 board breaks even with one V100 at a speedup of {words.times(needed[0])}",
        f"on demand, and of {words.times(needed[1])} when preemptible.",
    )


def protocol(study: Study) -> Block:
    runs = study.task("convergence")
    real = runs[(runs.dataset == "fashion_mnist") & (runs.target_loss == STUDY_TARGET_LOSS)]
    tpu, gpu = runs[runs.device_kind == "tpu"], runs[runs.device_kind == "gpu"]
    standard = "it needs Fashion-MNIST and the standard profile."
    repeats = set_ups(study).query("optimizer == 'adam'").runs
    return sections.protocol_steps(
        (f"Adam to {STUDY_TARGET_LOSS} on Fashion-MNIST", real[real.optimizer == "adam"], standard),
        (f"SGD to {STUDY_TARGET_LOSS} on Fashion-MNIST", real[real.optimizer == "sgd"], standard),
        ("A CPU", runs[runs.device_kind == "cpu"], "run again with -p device cpu."),
        ("One TPU core", tpu[tpu.n_replicas == 1], "no TPU was measured."),
        ("Eight TPU cores", tpu[tpu.n_replicas == 8], "no TPU was measured."),
        ("One GPU", gpu[gpu.n_replicas == 1], "no GPU was measured."),
        ("Eight GPUs", gpu[gpu.n_replicas == 8], "no machine with eight GPUs was measured."),
        ("Batch and learning rate scaled with the replicas", runs[runs.n_replicas > 1], "there was one replica."),
        ("Curves past the target; cost at both prices", runs[runs.curve.notna()], "no training run is stored."),
    ) + sections.departures(
        (
            repeats.max() < STUDY_REPEATS,
            f"times are means of at most {repeats.max()} Adam runs, not {STUDY_REPEATS}. The full profile "
            f"runs {STUDY_REPEATS}.",
        ),
        (
            ~runs.device.isin(["tpu-v2-8", "v100"]) & (runs.device_kind != "cpu"),
            "the accelerator is not the study's TPU v2 or V100.",
        ),
    )


def loss_curves(study: Study) -> Block:
    runs = study.task("convergence")
    points = table.curves(runs[runs.repeat == 0])
    drawn = Block()
    for (_, _, target), part in points.groupby(["dataset", "train_examples", "target_loss"]):
        labels = words.labels(part, "device", "optimizer")
        caption = f"Validation loss by epoch, on {_data(part.iloc[0])}."
        drawn += plots.lines(
            part, ("epoch", "Epochs"), ("validation_loss", "Validation log loss"), labels, caption,
            guide=(f"target, {target:g}", lambda _, level=target: level),  # type: ignore[misc]
        )  # fmt: skip
    return drawn + _optimizer_remark(set_ups(study)) or not_run("no training run is stored.")


def _optimizer_remark(rows: pd.DataFrame) -> Block:
    remarks = []
    for _, pair in rows.groupby(group_numbers(rows, settings(rows, without=["optimizer"]))):
        if len(pair) > 1:
            outcomes = (
                f"{words.describe(row, 'optimizer')} "
                + (f"needed {readable(row.epochs_to_target)} epochs" if row.reached else "never reached the target")
                for _, row in pair.iterrows()
            )
            remarks.append(f"On {words.device(pair.iloc[0])}, {words.listing(outcomes)}.")
    return say(*remarks)


def scaling(study: Study) -> Block:
    runs = published.read("time_to_target")
    runs = runs[runs.source == "mlperf"]
    # Runs a minute stands for throughput: only ratios are used.
    runs = table.tidy(runs.assign(status="ok", examples_per_second=1 / runs.minutes))
    caption = "Time to MLPerf's target by number of TPU boards. The batch and the epochs change with the count too."
    return study.ordered(sections.own_scaling(study), sections.scaling(runs, caption, "n_devices"))
