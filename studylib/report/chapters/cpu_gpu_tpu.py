"""How does one program fare on a CPU, a GPU and a TPU?"""

import pandas as pd

from studylib.analysis import pool, speedup
from studylib.analysis.money import break_even_speedup
from studylib.analysis.repeats import RATE, is_whole_device
from studylib.analysis.speedups import feeding_shares, ratio_by_workload
from studylib.models.catalogue import title
from studylib.report import blocks, sections, words
from studylib.report.blocks import Block, not_run, say
from studylib.report.study import Study
from studylib.studies.cpu_gpu_tpu import FEW_PREDICTIONS, NETWORKS, STUDY_BATCHES

_NOTHING = "nothing is stored. To measure it: studylib run cpu_gpu_tpu"


def _published(study: Study) -> pd.DataFrame:
    """The one source that has the study's three kinds of hardware."""
    rows = study.published
    return rows[(rows.source == "wang2020") & rows.device.isin(["xeon-8163", "p100", "tpu-v2-8", "tpu-v3-8"])]


def _over(study: Study, baseline: str) -> pd.DataFrame:
    rows = _published(study).query("model == 'resnet50'")
    return speedup(rows, "device", baseline, free=["precision", "n_replicas"])


def answer(study: Study) -> Block:
    over_gpu, over_cpu = (
        _over(study, d).query("device == 'tpu-v3-8' and batch_size == 128").speedup.iloc[0]
        for d in ("p100", "xeon-8163")
    )
    needed = break_even_speedup(study.prices, "tpu-v3-8", "p100")
    theirs = say(
        f"On ResNet-50 at batch 128 (published), a TPU v3 board is {words.times(over_cpu)} a 12-core Xeon and",
        f"{words.times(over_gpu)} a P100. It costs {words.times(needed)} as much an hour as the P100, so it is the",
        f"{'cheaper' if over_gpu > needed else 'dearer'} of the two.",
    )
    shares = _input_shares(study).sort_values("batch_size").drop_duplicates(["source", "device", "data"], keep="last")
    ours = (
        f"On {words.device(part.iloc[0])}, {words.model(part.iloc[0])} runs at "
        + words.listing(f"{row.speedup:.0%} of its synthetic speed from {row.data}" for row in part.itertuples())
        + f" ({part.origin.iloc[0]})."
        for _, part in shares.groupby(["source", "device"])
    )
    return study.ordered(say(*ours), theirs)


def training(study: Study) -> Block:
    rows = study.task("throughput")
    rows = rows[rows.model.isin(NETWORKS) & is_whole_device(rows) & (rows.data != "files")]
    ours = sections.throughput_dots(rows, ("model", "device", "batch", "data"), "The three networks, as measured.")
    columns = {"setup": "Device", "network": "Model", "batch_size": "Batch"}
    ours += blocks.table(words.labelled(rows[rows.status == "oom"]), columns, "Batches that ran out of memory.")
    pairs = ratio_by_workload(rows[rows.device_kind == "tpu"], rows[rows.device_kind == "gpu"])
    ours += sections.speedup_dots(pairs, ("model", "device", "batch"), "TPU over GPU", "Across the store's machines.")
    cited = _published(study)
    caption = "The study's charts cannot be read; this source ran two of its networks on the same kinds of hardware."
    theirs = sections.throughput_dots(
        cited[cited.model.isin(NETWORKS)], ("model", "device", "precision", "batch"), caption
    )
    return study.ordered(ours or not_run(_NOTHING), theirs)


def _input_shares(study: Study) -> pd.DataFrame:
    return feeding_shares(study.task("throughput"))


def input_pipeline(study: Study) -> Block:
    axis = "Speed, as a share of synthetic"
    ours = sections.speedup_dots(
        _input_shares(study),
        ("data", "model", "batch", "device"),
        axis,
        "The same JPEG bytes, as loose files and as shards.",
    )
    theirs = sections.speedup_dots(
        feeding_shares(study.published),
        ("model", "device"),
        axis,
        "Real ImageNet input over synthetic, as cards are added.",
    )
    return study.ordered(ours or not_run(_NOTHING), theirs)


def prediction(study: Study) -> Block:
    rows = words.labelled(pool(study.task("latency")))
    rows = rows.assign(steady_ms=1000 * rows.global_batch_size / rows[RATE], first_ms=1000 * rows.first_call_s)
    columns = {
        "network": "Model", "setup": "Device", "batch_size": "Examples", "first_ms": "First call (ms)",
        "steady_ms": "Later calls (ms)", RATE: "Examples/s",
    }  # fmt: skip
    return blocks.table(rows, columns, "One call, with the copies to and from the device.") or not_run(_NOTHING)


def when_the_tpu_pays(study: Study) -> Block:
    pairs = _over(study, "p100").query("device_kind == 'tpu'")
    pairs = words.labelled(pairs).assign(
        needed=[break_even_speedup(study.prices, device, "p100") for device in pairs.device],
        price_source=", ".join(
            study.prices.query("kind == 'on_demand_hour'")
            .drop_duplicates("device")
            .query("device in @pairs.device")
            .source.unique()
        ),
    )
    pairs = pairs.assign(pays=pairs.speedup > pairs.needed)
    columns = {
        "setup": "TPU",
        "batch_size": "Batch",
        "speedup": "Speed over a P100",
        "needed": "Price over a P100",
        "pays": "Cheaper",
    }
    return blocks.table(pairs, columns, f"ResNet-50, at on-demand prices. {sections.differences(pairs)}")


def protocol(study: Study) -> Block:
    timed, predicted = study.task("throughput"), study.task("latency")
    sharded = timed[(timed.data == "shards") & timed.model.isin(NETWORKS)]
    standard = "on a CPU it needs the standard profile."
    return (
        sections.protocol_steps(
            *((f"{title(model)} from shards", sharded[sharded.model == model], standard) for model in NETWORKS),
            *((f"Batch {batch}", sharded[sharded.batch_size == batch], standard) for batch in STUDY_BATCHES),
            *(
                (f"On a {kind.upper()}", timed[timed.device_kind == kind], f"no {kind.upper()} was measured.")
                for kind in ("cpu", "gpu", "tpu")
            ),
            ("A few predictions", predicted[predicted.batch_size <= FEW_PREDICTIONS], _NOTHING),
            (
                "Large prediction batches, which it did not measure",
                predicted[predicted.batch_size > FEW_PREDICTIONS],
                _NOTHING,
            ),
        )
        + sections.image_departures(study.rows, "tf_flowers", "`studylib fetch` downloads the flowers.")
        + sections.departures(
            (
                timed.model == "small_cnn",
                "the input pipeline is compared on the small CNN, since a CPU is too slow on the three "
                "networks to wait for input.",
            )
        )
    )
