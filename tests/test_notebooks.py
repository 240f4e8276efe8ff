import os
import subprocess
import sys

import nbformat
import pytest
from helpers import ROOT, text_of

from studylib import paths, studies
from studylib.results import table
from studylib.studies import parameters

KAGGLE_PYTHON = os.environ.get("STUDYLIB_KAGGLE_PYTHON")


def papermill(python, name, tmp_path, *arguments):
    command = [
        python,
        "-m",
        "papermill",
        paths.NOTEBOOKS / f"{name}.ipynb",
        "out.ipynb",
        "-p",
        "profile",
        "smoke",
    ]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run([*command, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", studies.NOTEBOOKS)
def test_a_notebook_is_committed_clean_and_declares_its_parameters(name):
    cells = nbformat.read(paths.NOTEBOOKS / f"{name}.ipynb", as_version=4).cells
    assert not any(cell.get("outputs") for cell in cells)
    declared = {}
    exec(next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])), {}, declared)
    assert declared == parameters.parse(studies.protocol(name).parameters, {})


def test_plain_papermill_refuses_a_misspelt_parameter(tmp_path):
    done = papermill(sys.executable, "mixed_precision", tmp_path, "-p", "batch_size", "8")
    assert done.returncode
    assert "Unknown notebook parameter 'batch_size'. Did you mean 'batch_sizes'?" in done.stderr
    assert not (tmp_path / "output").exists()


def test_papermills_strings_are_understood():
    own = studies.protocol("mixed_precision").parameters
    options = parameters.parse(own, {"train": "false", "batch_sizes": "[8, 16]", "replicas": 2})
    assert (options["train"], options["batch_sizes"], options["replicas"]) == (False, [8, 16], [2])


@pytest.mark.skipif(not KAGGLE_PYTHON, reason="STUDYLIB_KAGGLE_PYTHON names no Python at Kaggle's versions")
def test_a_notebook_runs_at_kaggles_versions(tmp_path):
    done = papermill(KAGGLE_PYTHON, "tpu_vs_v100", tmp_path, "-p", "data", "digits")
    assert done.returncode == 0, done.stderr
    stored = table.stored(tmp_path / "output" / "results")
    assert set(stored.status) == {"ok"}
    assert set(stored.software) == {"TensorFlow 2.20.0, Keras 3.13.2"}
    assert "these runs used scikit-learn's digits" in text_of((tmp_path / "out.ipynb").read_text())
