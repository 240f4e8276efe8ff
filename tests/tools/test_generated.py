"""Generated files against their generators. Those made from the archives alone are in `results/test_archives.py`."""

import guide
import pandas as pd
import prediction
import pytest
import summary

from studylib import published
from studylib.report.elsewhere import accuracy
from studylib.results import archives


def test_the_guide_lists_the_schemas_columns():
    assert guide.PAGE.read_text() == guide.current_page(), "run `make summary`"
    assert "| `power_w` | number | W |" in guide.current_page()


@pytest.mark.slow
def test_the_cnn_costs_are_current_and_cover_the_cited_cnns():
    pd.testing.assert_frame_equal(published.cnn_costs(), summary.cnn_costs(), check_dtype=False, rtol=1e-6)
    assert set(summary.CNNS) == set(published.throughput().dropna(subset="image").model)


def test_the_cnn_estimators_error_is_current():
    fresh, shipped = prediction.cnn_accuracy(), accuracy()["cnn"]
    assert fresh.pop("factors") == pytest.approx(shipped.pop("factors"), rel=1e-3)
    assert fresh == pytest.approx(shipped, rel=1e-3)


@pytest.mark.slow
@pytest.mark.skipif(not archives.mirror(), reason="STUDYLIB_ARCHIVES names no mirror of the archives")
def test_the_step_time_errors_are_current():
    """All five take minutes, so one is fitted again; the others show that their runs are the same."""
    runs, shipped = prediction.data_sets(), {row["fitted_on"]: row for row in accuracy()["fc"]}
    assert {name: len(rows) - prediction.FITTED for name, (rows, _) in runs.items()} == {
        name: row["held_out"] for name, row in shipped.items()
    }
    fresh = dict(prediction.median_draw(runs["ParaDnn's V100"][0], prediction.FITTED))
    assert fresh == pytest.approx({name: shipped["ParaDnn's V100"][name] for name in fresh}, rel=0.02)
