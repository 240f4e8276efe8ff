"""The release's notebooks, unchanged, under real papermill; and the Python in its guide."""

import json
import re
from pathlib import Path

import nbformat
import papermill
import pytest
from helpers import text_of
from made_up import study_of, well_equipped

import studylib
from studylib.results import table

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
# What each showed for the reference run.
SHOWN = {
    "findings": ["1,000,000 images in 5.97 minutes", "$22.61 and 5.03 hours"],
    "tpu_vs_v100": ["breaks even with one V100 at a speedup of 1.81x", "v0.5 rules TensorFlow 1.12 302 $22.61"],
    "cpu_gpu_tpu": ["It costs 5.48x as much an hour", "Later calls (ms)"],
    "p100_vs_1080ti": ["1.31x as fast as the GTX 1080 Ti at 13.5x its price", "Largest that fits"],
    "mixed_precision": ["1.47x to 2.26x as fast", "7.93x at 8", "0.79 ±0.19", "24,576 28,672"],
    "paradnn": ["ahead on 136", "0.12 ±0.04 0.47 ±0.04", "never passes 35,732"],
    "your_model": ["over 60,000 examples and 10 epochs", "studylib kaggle your_model"],
    "claims": ["studies make 35 claims", "paradnn-9"],
}


def run(name, folder, **parameters):
    executed = papermill.execute_notebook(
        HERE / "notebooks" / f"{name}.ipynb", None, {"out": str(folder), **parameters}, progress_bar=False
    )
    outputs = (output for cell in executed.cells for output in cell.get("outputs", []))
    return text_of(" ".join(output.get("data", {}).get("text/html", "") for output in outputs))


@pytest.mark.parametrize("name", SHOWN)
def test_a_released_notebook_draws_its_chapter(name, tmp_path):
    page = run(name, tmp_path, train=False)
    assert [text for text in SHOWN[name] if text not in page] == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SHOWN)
@pytest.mark.parametrize("equipped", [False, True], ids=["empty store", "every device"])
def test_every_section_draws_on_stores_that_this_machine_cannot_make(name, equipped):
    """They draw through today's notebooks, so this runs every cell of those too."""
    made = [one | {"trial": one["trial"] | {"study": one["trial"]["study"] or name}} for one in well_equipped()]
    _, opening, *cells = (
        c.source for c in nbformat.read(HERE / "notebooks" / f"{name}.ipynb", 4).cells if "outputs" in c
    )
    names = {"study": study_of(*made * equipped, name=name)}
    exec(opening.rpartition("study = ")[0], names)
    for source in cells:
        *statements, shown = source.splitlines()
        exec("\n".join(statements), names)
        text = text_of(eval(shown, names).html)
        assert not re.search(r"\b(nanx?|NaN|None)\b", text), shown
        assert text or "provenance" in shown or "machines" in shown, shown
        assert "Tesla V100" in text or not (equipped and "all_trials" in shown)


def test_a_released_notebook_measures(tmp_path):
    page = run("tpu_vs_v100", tmp_path, profile="smoke", data="digits", replicas=1, optimizers="adam")
    stored = table.stored(tmp_path / "results")
    assert list(zip(stored.task, stored.status, strict=True)) == [("convergence", "ok"), ("throughput", "ok")]
    assert f"2 trials on {stored.device_name[0]}" in page


def test_the_guides_analysis():
    from studylib.analysis import fit_amdahl, speedup
    from studylib.results import published

    rows = published.throughput()
    gains = speedup(rows, "precision", "float32", free=["batch_size"])[["device", "model", "speedup", "differs"]]
    assert gains.query("device == 'gtx-1080-ti' and model == 'resnet50'").speedup.round(2).isin([1.17]).any()
    fits = fit_amdahl(rows)[["device", "model", "fitted_fraction", "verdict"]]
    assert fits.query("device == 'v100'").fitted_fraction.round(5).isin([0.00129]).any()


def test_the_guides_measuring_and_advice(tmp_path):
    small = {"profile": "smoke", "out": tmp_path}
    runs = studylib.measure("fc", {"layers": [2, 8], "nodes": [64, 128]}, batch_size=[32, 128], xla=False, **small)
    predicted = studylib.analysis.fit_step_time(runs).predict(runs.assign(nodes=256))
    assert (predicted.low <= predicted.examples_per_second).sum() == len(runs) == 8

    ranking = studylib.advise("small_cnn", examples=60_000, epochs=10, budget=1, **small)
    released = json.loads((HERE / "interface.json").read_text())["advice_columns"].split()
    assert [name for name in ranking if name in released] == released
    assert ranking.hours[0] == pytest.approx(600_000 / ranking.examples_per_second[0] / 3600)
