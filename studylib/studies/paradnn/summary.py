"""The shipped analysis of the archives, in `data/summary/`: aggregates and figures, never their rows.

`make summary` makes it anew.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from studylib import paths
from studylib.analysis.step_time import coefficients
from studylib.drawing import draw, maps, show
from studylib.drawing.show import Block
from studylib.drawing.style import canvas, colour, drawing
from studylib.results import archives, published
from studylib.studies.paradnn import archive_analysis as analysis
from studylib.studies.paradnn.archive_analysis import KNOBS, TPU, V100
from studylib.trial import digest


@dataclass(frozen=True)
class Drawing:
    rows: pd.DataFrame
    draw: Callable[[pd.DataFrame], Figure]

    @property
    def fingerprint(self) -> str:
        return digest(self.rows.to_csv(index=False, float_format="%.5g"))


def table(name: str) -> pd.DataFrame:
    return pd.read_csv(paths.SUMMARY / f"{name}.csv").assign(origin="published")


@cache
def statistics() -> dict[str, float]:
    return table("statistics").set_index("name").value.to_dict()


def origin_link(folder: str = "paradnn") -> Block:
    repository, commit, path = archives.ORIGINS[folder]
    return show.link("Data, at its origin", f"https://github.com/{repository}/tree/{commit}/{path}")


def picture(name: str, caption: str, alt: str) -> Block:
    png = (paths.SUMMARY / f"{name}.png").read_bytes()
    return show.picture(png, pd.DataFrame({"source": ["paradnn2019"]}), caption, alt, origin_link())


def tables() -> dict[str, pd.DataFrame]:
    runs = archives.runs()
    keys = ["source", "device", "device_name", "precision"]
    fitted = [{**dict(zip(keys, names, strict=True)), **coefficients(part)} for names, part in runs.groupby(keys)]
    step_time = pd.DataFrame(fitted).replace({"precision": {"": "not stated"}})
    return analysis.summarise(runs, archives.profiles(), archives.op_profiles()) | {"step_time": step_time}


def drawings() -> dict[str, Drawing]:
    runs, specs = archives.runs(), published.read("devices").set_index("device")
    peak, bandwidth = specs.half_tflops[TPU] * 1e12, specs.bandwidth_gb_s[TPU] * 1e9
    runs = runs[runs.device.isin([TPU, V100])]
    runs = runs.assign(utilisation=100 * runs.reported_flops_per_s / (runs.device.map(specs.half_tflops) * 1e12))
    tpu, v100 = (runs[runs.device == device][[*KNOBS, "status", "utilisation"]] for device in (TPU, V100))
    pairs = analysis.tpu_over_v100(runs)[[*KNOBS, "speedup", "parameters", "baseline_examples_per_second"]]
    tried = v100.merge(tpu[[*KNOBS, "status"]], on=KNOBS, suffixes=("_v100", "")).merge(pairs, on=KNOBS, how="left")
    tried["status"] = tried.status.where(tried.status != "ok", tried.status_v100)

    def heat(x: str, y: str, value: str, title: str) -> Callable[[pd.DataFrame], Figure]:
        return lambda rows: maps.heat_map(rows, x, y, value, f"{title} (published)", is_ratio=value == "speedup")

    def roof(rows: pd.DataFrame) -> Figure:
        placed = rows.assign(flops_per_s=rows.flops_perc / 100 * peak).query("intensity > 0 and flops_per_s > 0")
        groups = dict(list(placed.groupby(placed.op.fillna("whole FC models"))))
        return maps.roofline(groups, peak, bandwidth, TPU, "TPU v2-8 (published)")

    return {
        "tpu_utilisation": Drawing(tpu, heat("batch_size", "nodes", "utilisation", "TPU v2-8, % of peak FLOP/s")),
        "v100_utilisation": Drawing(v100, heat("batch_size", "nodes", "utilisation", "V100, % of peak FLOP/s")),
        "speedup_by_batch": Drawing(tried, heat("batch_size", "nodes", "speedup", "TPU v2-8 over V100")),
        "speedup_by_depth": Drawing(tried, heat("layers", "nodes", "speedup", "TPU v2-8 over V100")),
        "tpu_roofline": Drawing(archives.profiles(), roof),
        "tpu_op_roofline": Drawing(archives.op_profiles(), roof),
        "plateau": Drawing(pairs, _plateau),
    }


def _plateau(pairs: pd.DataFrame) -> Figure:
    with drawing():
        figure = canvas(3.6)
        axes = figure.subplots()
        rates = pairs.baseline_examples_per_second
        axes.scatter(pairs.parameters / 1e6, rates, color=colour(V100), alpha=0.5, marker="s", s=20, linewidths=0)
        axes.axhspan(analysis.PLATEAU_FROM, rates.max(), color="#DDDDDD", zorder=0)
        draw.log_axis(axes, "x")
        draw.log_axis(axes, "y")
        axes.set(xlabel="Parameters (millions)", ylabel="Examples a second")
        axes.set_title("V100 (published)", fontsize=10)
    return figure


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables().items():
        rows.to_csv(folder / f"{name}.csv", index=False, float_format="%.6g")
    figures = drawings()
    for name, figure in figures.items():
        (folder / f"{name}.png").write_bytes(show.png(figure.draw(figure.rows)))
    # What each figure was drawn from, so that a test can tell a stale one without comparing pixels.
    drawn_from = {name: figure.fingerprint for name, figure in figures.items()}
    (folder / "figures.json").write_text(json.dumps(drawn_from, indent=1) + "\n")
