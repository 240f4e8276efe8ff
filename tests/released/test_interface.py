"""Programs written against the release keep working, and what it stored opens whole."""

import importlib
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from studylib import analysis
from studylib.cli import main
from studylib.results import table
from studylib.results.export import to_csv

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface.json").read_text())
# In a process of its own, because some of these modules import Keras.
ARGUMENTS = """
import functools, importlib, inspect, json, sys
faults = []
for module, names in json.load(sys.stdin).items():
    for name, released in names.items():
        try:
            found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        except (ImportError, AttributeError) as error:
            faults.append(f"{module}.{name}: {error}")
            continue
        if released:
            positional, _, named = (part.split() for part in released.partition("*"))
            now = [argument for argument in inspect.signature(found).parameters if argument != "self"]
            if now[: len(positional)] != positional or not set(named) <= set(now):
                faults.append(f"{module}.{name} took ({released}) and takes {now}")
print(json.dumps(faults))
"""


def invoke(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)))
    assert done.exit_code == 0, done.stderr
    return done


@pytest.mark.slow
def test_every_function_and_class_is_at_its_path_and_takes_its_arguments():
    done = subprocess.run(
        [sys.executable, "-c", ARGUMENTS], input=json.dumps(RELEASED["python"]), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert json.loads(done.stdout.splitlines()[-1]) == []


def test_the_analyses_are_still_exported():
    assert set(RELEASED["analysis"]) <= set(analysis.__all__)


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_command_takes_its_flags(command):
    listed = set(re.findall(r"--?[a-z-]+", invoke(command, "--help").stdout))
    assert set(RELEASED["flags"][command].split()) <= listed


def test_the_columns_keep_their_order():
    released = RELEASED["result_columns"].split()
    assert list(table.tidy([]))[: len(released)] == released


def test_a_store_of_format_1_opens_whole(capsys):
    then = pd.read_csv(HERE / "store.csv")
    now = pd.read_csv(io.StringIO(to_csv(table.stored(HERE / "store"))))
    assert len(now) == len((HERE / "store" / "results.jsonl").read_text().splitlines())
    pd.testing.assert_frame_equal(now[list(then)], then)
    assert not capsys.readouterr().err


def test_the_output_of_a_kaggle_export_is_imported_whole(tmp_path):
    assert "5 added" in invoke("import", HERE / "kaggle" / "executed.ipynb", "--out", tmp_path).stdout
    stored = table.stored(tmp_path / "results")
    assert list(stored.task) == ["convergence"] * 3 + ["throughput"] * 2
    assert list(stored.examples_per_second.round()) == [9613, 14089, 14451, 24727, 14266]
    assert stored.curve[0][-1]["validation_loss"] == stored.validation_loss[0]


def test_an_old_path_is_the_module_itself_and_a_wrong_one_is_still_an_error():
    from studylib.catalogue import prices
    from studylib.results import prices as released

    assert released is prices
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("studylib.report.absent")
