import subprocess
import sys

import nbformat
import pytest

from studylib import paths, studies
from studylib.running import parameters


@pytest.mark.parametrize("name", studies.NOTEBOOKS)
def test_a_notebook_is_committed_clean_and_declares_its_parameters(name):
    cells = nbformat.read(paths.NOTEBOOKS / f"{name}.ipynb", as_version=4).cells
    assert not any(cell.get("outputs") for cell in cells)
    declared = {}
    exec(next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])), {}, declared)
    assert declared == parameters.parse(studies.protocol(name).parameters, {})


def test_plain_papermill_refuses_a_misspelt_parameter(tmp_path):
    command = [sys.executable, "-m", "papermill", paths.NOTEBOOKS / "mixed_precision.ipynb", "out.ipynb"]
    done = subprocess.run([*command, "-p", "batch_size", "8"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert "Unknown notebook parameter 'batch_size'. Did you mean 'batch_sizes'?" in done.stderr
    assert not (tmp_path / "output").exists()


def test_papermills_strings_are_understood():
    own = studies.protocol("mixed_precision").parameters
    options = parameters.parse(own, {"train": "false", "batch_sizes": "[8, 16]", "replicas": 2})
    assert (options["train"], options["batch_sizes"], options["replicas"]) == (False, [8, 16], [2])
