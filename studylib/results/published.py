"""The cited figures in `data/published/`."""

import pandas as pd

from studylib import paths
from studylib.datasets.dataset import IMAGENET_IMAGES
from studylib.models.catalogue import MODELS, workload
from studylib.results import table


def read(name: str) -> pd.DataFrame:
    """One of the folder's tables, marked as published, with each device's name and kind."""
    figures = pd.read_csv(paths.PUBLISHED / f"{name}.csv").assign(origin="published")
    if "series" in figures:
        figures["series"] = figures.series.fillna("")
    if "device" not in figures or name == "devices":
        return figures
    known = read("devices").set_index("device")
    return figures.assign(device_name=figures.device.map(known.name), device_kind=figures.device.map(known.kind))


def throughput() -> pd.DataFrame:
    figures = read("throughput")
    knobs = [_native_knobs(model) for model in figures.model]
    cores = figures.device.map(read("devices").set_index("device").cores)
    return table.tidy(
        figures.assign(
            status="ok",
            task="throughput",
            workload=[workload(model, known) for model, known in zip(figures.model, knobs, strict=True)],
            image=[known.get("image") for known in knobs],
            n_replicas=figures.n_devices * cores.where(figures.device_kind == "tpu", 1),
            global_batch_size=figures.batch_size * figures.n_devices,
        )
    )


def epochs() -> pd.DataFrame:
    """Zeus's ImageNet epochs, as throughput rows with their power."""
    figures = read("epoch_energy")
    return table.tidy(
        figures.assign(
            status="ok",
            task="throughput",
            n_devices=1,
            n_replicas=1,
            workload=[workload(model, _native_knobs(model)) for model in figures.model],
            series=figures.power_limit_w.map("{} W limit".format),
            examples_per_second=IMAGENET_IMAGES / figures.seconds_per_epoch,
        )
    )


def _native_knobs(model: str) -> dict[str, int | str]:
    """Image models are taken to run at their native size. The published Transformer counts tokens."""
    return {"counted_in": "tokens"} if model == "transformer" else MODELS[model].defaults


def cnn_costs() -> pd.DataFrame:
    """Our count of what one example costs in each CNN of the cited figures."""
    return pd.read_csv(paths.SUMMARY / "cnn_costs.csv")
