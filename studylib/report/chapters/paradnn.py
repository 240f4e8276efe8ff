"""Which models suit which hardware? The generated and the real models, on the hardware at hand."""

import math

import pandas as pd

from studylib.analysis import pool, serial_fractions, speedup, standardised_weights
from studylib.analysis.repeats import RATE, is_whole_device
from studylib.analysis.roofline import by_kind_of_op, roofs, under_roofs
from studylib.analysis.speedups import compare_stacks, feeding_shares, precision_gains, ratio_by_workload
from studylib.models.catalogue import title
from studylib.report import blocks, maps, plots, sections, words
from studylib.report.archive_summary import statistics
from studylib.report.blocks import Block, not_run, note, say
from studylib.report.chapters import paradnn_published as theirs
from studylib.report.study import Study
from studylib.results import archives
from studylib.results.export import readable
from studylib.studies.paradnn import REAL_MODELS, SWEEPS

_ROOF = ["source", "device", "precision"]
_NOTHING = "nothing of this kind is stored. To measure it: studylib run paradnn"


def placed(study: Study) -> pd.DataFrame:
    """Whole-device training on synthetic data, under each machine's roof, with the failed trials too."""
    rows = study.task("throughput")
    rows = rows[is_whole_device(rows) & (rows.data == "synthetic")]
    return under_roofs(pd.concat([pool(rows), rows[rows.status != "ok"]], ignore_index=True), roofs(study.rows))


def _by_machine(study: Study) -> list[pd.DataFrame]:
    """Each device's rows, in the precision and backend that most of its sweep ran in, with or without XLA as suits."""
    fastest_first = placed(study).sort_values(RATE, ascending=False)
    rows = fastest_first.drop_duplicates([*_ROOF, "backend", "workload", "batch_size"]).sort_index()
    parts = [part for _, part in rows.groupby(["source", "device"])]
    usual = [(part.precision + part.backend).pipe(lambda key: key == key.mode().iloc[0]) for part in parts]
    return [part[mask] for part, mask in zip(parts, usual, strict=True) if part.utilisation[mask].notna().any()]


def answer(study: Study) -> Block:
    ours = []
    for rows in _by_machine(study):
        best, worst = rows.loc[rows.utilisation.idxmax()], rows.loc[rows.utilisation.idxmin()]
        ours.append(
            f"On {words.device(best)}, models use from {readable(worst.utilisation)}% of the measured peak "
            f"({words.describe(worst, 'model', 'batch')}) to {readable(best.utilisation)}% "
            f"({words.describe(best, 'model', 'batch')}), {best.origin}."
        )
    return study.ordered(say(*ours), theirs.answer())


def coverage(study: Study) -> Block:
    rows = placed(study)
    counts = []
    for family, space in SWEEPS.items():
        inside = rows[(rows.model == family) & rows[list(space)].isin(space).all(axis=1)]
        tried, size = len(inside.drop_duplicates(list(space))), math.prod(map(len, space.values()))
        counts.append(f"{tried:,} of {size:,} {title(family)} points")
    failed = words.labelled(rows[rows.status == "oom"])
    columns = {"workload": "Model", "setup": "Device", "batch_size": "Batch", "reason": "Why"}
    return say(f"Of the published sweeps, these results cover {words.listing(counts)}.") + blocks.table(
        failed, columns, "Models that did not fit."
    )


def utilisation(study: Study) -> Block:
    drawn = Block()
    for rows in _by_machine(study):
        grid = rows[
            (rows.model == "fc") & (rows.layers == 4) & (rows.input_units == 2000) & (rows.output_units == 1000)
        ]
        if grid.utilisation.notna().any():
            heading = f"{words.device(grid.iloc[0])}, % of measured peak ({grid.origin.iloc[0]})"
            figure = maps.heat_map(grid, "batch_size", "nodes", "utilisation", heading)
            alt = (
                f"Heat map of utilisation, from {readable(grid.utilisation.min())}% to "
                f"{readable(grid.utilisation.max())}%."
            )
            drawn += blocks.figure(figure, grid, "Four-layer FC models. An empty cell was not tried.", alt)
    return study.ordered(drawn or not_run(_NOTHING), theirs.utilisation())


def weights(study: Study) -> Block:
    fits, too_few = [], []
    for rows in _by_machine(study):
        for family, space in SWEEPS.items():
            runs = rows[rows.model == family]
            knobs = [name for name, values in space.items() if isinstance(values[0], int)]
            fit = standardised_weights(runs, "flops_per_s", knobs)
            first = rows.iloc[0]
            if len(fit):
                fits.append(fit.assign(target=f"{title(family)} on {words.device(first)}", origin=first.origin))
            else:
                too_few.append(title(family))
    ours = sections.weights_table(pd.concat(fits), "Weights on the FLOP/s achieved.") if fits else Block()
    if too_few:
        ours += not_run(
            f"weights for {words.listing(too_few)}: too few points were measured. A larger budget adds more."
        )
    return study.ordered(ours, theirs.weights())


def roofline(study: Study) -> Block:
    measured = words.labelled(roofs(study.rows))
    measured = measured.assign(gflops=measured.peak_flops_per_s / 1e9, gbytes=measured.peak_bytes_per_s / 1e9)
    columns = {
        "setup": "Device",
        "format": "Precision",
        "gflops": "GFLOP/s",
        "gbytes": "GB/s",
        "ridge": "Ridge (FLOP/byte)",
    }
    ours = blocks.table(measured, columns, "Each machine's own roof.")
    for rows in _by_machine(study):
        rows = rows.dropna(subset="utilisation")
        kinds = rows.model.map(lambda model: title(model) if model in SWEEPS else "real models")
        ours += _roofline_figure(rows, kinds, "Whole training steps under the machine's roof.")
        if (over := rows.utilisation.max()) > 105:
            ours += note(f"One step reached {over:.0f}% of the measured peak, so the peak was measured too low.")
    uncounted = set(study.rows.uncounted_layers) - {""}
    if uncounted:
        ours += note(f"These layers' own FLOPs could not be counted: {words.listing(sorted(uncounted))}.")
    return study.ordered(ours or not_run(_NOTHING), theirs.roofline())


def _roofline_figure(rows: pd.DataFrame, groups: pd.Series, caption: str) -> Block:
    first = rows.iloc[0]
    if pd.isna(first.ridge):
        return Block()
    heading = f"{words.describe(first, 'device', 'precision')} ({first.origin})"
    figure = maps.roofline(
        dict(list(rows.groupby(groups))), first.peak_flops_per_s, first.peak_bytes_per_s, first.device, heading
    )
    below = int((rows.intensity < first.ridge).sum())
    alt = f"Roofline with {len(rows)} points, {below} of them left of the ridge at {readable(first.ridge)} FLOP/byte."
    return blocks.figure(figure, rows, caption, alt)


def kinds_of_op(study: Study) -> Block:
    steps = under_roofs(study.task("ops").drop_duplicates([*_ROOF, "workload"], keep="last"), roofs(study.rows))
    ops = words.labelled(by_kind_of_op(steps))
    ops = ops.assign(percent=100 * ops.time_share, gflops=ops.flops_per_s / 1e9)
    columns = {
        "network": "Model",
        "setup": "Device",
        "op": "Kind of op",
        "percent": "% of time",
        "intensity": "FLOP/byte",
        "gflops": "GFLOP/s",
    }
    ours = blocks.table(
        ops.sort_values(["setup", "network", "percent"], ascending=[True, True, False]),
        columns,
        "From a profile of the step.",
    )
    for _, rows in ops.dropna(subset=["flops_per_s", "ridge"]).groupby(_ROOF):
        ours += _roofline_figure(rows, rows.op, "Kinds of op under the machine's roof.")
    if steps.xla.eq(True).any():
        ours += note("XLA fuses ops of several kinds, so its profiles give shares of time but no rates.")
    return study.ordered(ours or not_run(_NOTHING), theirs.kinds_of_op())


def speedups(study: Study) -> Block:
    rows = placed(study)
    ours = Block()
    for _, accelerator in rows[rows.device_kind != "cpu"].groupby(["source", "device"]):
        ours += _speedup_map(accelerator, rows[rows.device_kind == "cpu"], "the fastest CPU in the store")
    if not archives.available():
        ours += not_run("the archives' devices over this hardware, which needs their rows: studylib fetch archives")
    else:
        runs = archives.runs()
        for machine in _by_machine(study):
            ours += _speedup_map(runs[runs.device == "tpu-v2-8"], machine, words.device(machine.iloc[0]))
    return study.ordered(ours, theirs.speedups())


def _speedup_map(rows: pd.DataFrame, baseline: pd.DataFrame, baseline_name: str) -> Block:
    rows = rows[(rows.model == "fc") & (rows.layers == 4)]
    pairs = ratio_by_workload(rows, baseline)
    if pairs.empty:
        return Block()
    both = pd.concat([rows, baseline[(baseline.model == "fc") & (baseline.layers == 4)]])
    cells = pd.concat([pairs, both[both.status == "oom"]], ignore_index=True)
    first = pairs.iloc[0]
    heading = f"{words.device(first)} ({first.origin}) over {baseline_name} ({baseline.origin.iloc[0]})"
    figure = maps.heat_map(cells, "batch_size", "nodes", "speedup", heading, is_ratio=True)
    caption = f"Speedup on the four-layer FC models that both ran. {sections.differences(pairs)}"
    data = theirs.origin_link() if first.origin == "published" else None
    return blocks.figure(figure, cells, caption, f"Heat map of speedups, {words.span(pairs.speedup)}.", data)


def real_models(study: Study) -> Block:
    rows = placed(study)
    rows = words.labelled(rows[rows.model.isin(REAL_MODELS)])
    rows = rows.assign(millions=rows.parameters / 1e6, gflop=rows.flops_per_step / rows.global_batch_size / 1e9)
    columns = {
        "network": "Model", "setup": "Device", "format": "Precision", "batch_size": "Batch", "status": "Status",
        "millions": "Parameters (M)", "gflop": "GFLOP an example", RATE: "Examples/s", "utilisation": "% of peak",
    }  # fmt: skip
    missing = [title(model) for model in REAL_MODELS if model not in set(rows.model)]
    absent = not_run(f"{words.listing(missing)}. The standard profile measures all six.") if missing else Block()
    return blocks.table(rows, columns, "The real models, on synthetic input.") + absent


def amdahl(study: Study) -> Block:
    rows = study.task("throughput")
    fractions = serial_fractions(rows[rows.model.isin(SWEEPS)])
    drawn = plots.dots(
        fractions, "serial_fraction", words.labels(fractions, "model", "device"), "Serial fraction",
        "The share of a step that did not parallelise. On a CPU, n replicas are pinned to n cores.",
        interval=("serial_fraction_low", "serial_fraction_high"),
    )  # fmt: skip
    return drawn or not_run("one replica against several, which needs two cores or two cards.")


def feeding(study: Study) -> Block:
    rows = study.throughput
    shares = words.labelled(feeding_shares(rows[is_whole_device(rows) | (rows.n_devices == 8)]))
    shares = shares.assign(percent=100 * shares.feeding_share)
    columns = {"network": "Model", "setup": "Device", "data": "Real data", "percent": "% of time feeding"}
    caption = "One minus the speed on real data over the speed on synthetic. Noise can make it negative."
    return theirs.feeding() + blocks.table(shares, columns, caption)


def tpu_generations(study: Study) -> Block:
    rows = study.throughput
    pairs = speedup(rows[rows.device.isin(["tpu-v2-8", "tpu-v3-8"])], "device", "tpu-v2-8")
    return say(f"At the same batch, a TPU v3 board is {words.span(pairs.speedup)} a v2 board.") + sections.speedup_dots(
        pairs, ("model", "batch"), "TPU v3-8 over v2-8", "TPU v3 against v2."
    )


def number_formats(study: Study) -> Block:
    gains = precision_gains(study.task("throughput"))
    ours = sections.speedup_dots(gains, ("model", "precision", "device"), "Speedup over float32", "Number formats.")
    found = statistics()
    return study.ordered(
        ours or not_run(_NOTHING),
        say(
            "Over the T4 archive's FC models (published, jlab), pure float16 is a median "
            f"{words.times(found['t4_half_median'])}",
            f"float32, with four in five between {words.times(found['t4_half_low'])} and "
            f"{words.times(found['t4_half_high'])}.",
        ),
    )


def software_stack(study: Study) -> Block:
    rows = study.throughput
    pairs = words.labelled(compare_stacks(rows[is_whole_device(rows)]))
    pairs = pairs.assign(
        stack=[_stack(row) for row in pairs.to_dict("records")],
        over=[_stack(row, "baseline_") for row in pairs.to_dict("records")],
        gain=[words.gain(row) for row in pairs.to_dict("records")],
    )
    columns = {
        "network": "Model",
        "setup": "Device",
        "format": "Precision",
        "stack": "Stack",
        "over": "Over",
        "gain": "Speedup",
    }
    return blocks.table(pairs, columns, "The same device, model, batch and precision under different software.")


def _stack(row: dict[str, object], side: str = "") -> str:
    xla = {True: "XLA", False: "no XLA"}.get(row[f"{side}xla"], "")  # type: ignore[call-overload]
    return ", ".join(str(part) for part in (row[f"{side}software"], row[f"{side}libraries"], xla) if part)
