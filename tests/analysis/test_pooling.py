"""Only repeats are averaged."""

import pandas as pd
import pytest
from helpers import TINY_FC, record, rows

from studylib import analysis, draw


@pytest.mark.parametrize("knob", ["nodes", "dropout"])
def test_runs_that_differ_in_any_column_are_not_repeats(knob):
    runs = pd.DataFrame({"device": "t4", "model": "fc", knob: [1, 1, 2], "examples_per_second": [100, 400, 10]})
    assert list(analysis.pool(runs).examples_per_second) == pytest.approx([200, 10])


def test_a_speedup_pairs_like_knobs():
    runs = pd.DataFrame(
        {"model": "fc", "nodes": [1, 1, 2, 2], "precision": ["a", "b"] * 2, "examples_per_second": [10, 20, 100, 300]}
    )
    assert list(analysis.speedup(runs, "precision", "a").speedup) == pytest.approx([2, 3])


def test_each_line_has_a_label_of_its_own_and_keeps_an_unstable_point():
    made = [record(knobs=TINY_FC | {"input_units": units}, batch_size=batch) for units in (8, 16) for batch in (32, 64)]
    lines = draw.series(analysis.batch_series(rows(*made).assign(unstable=[True, False, False, False])), "model")
    assert lines.label.value_counts().to_dict() == {
        "FC 2x16, input units 8 · measured, unstable": 2,
        "FC 2x16, input units 16 · measured": 2,
    }
