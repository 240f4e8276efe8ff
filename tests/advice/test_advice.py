import numpy as np
import pandas as pd
import pytest
from helpers import record, rows

from studylib.advice import advise, last_request
from studylib.advice.plans import Job
from studylib.analysis import fit_step_time
from studylib.analysis.step_time import terms
from studylib.catalogue import prices
from studylib.errors import StudyError
from studylib.models.catalogue import resolve_knobs
from studylib.report import ranking
from studylib.report.cnn_time import leave_one_model_out
from studylib.report.elsewhere import accuracy, cnn_evidence
from studylib.results import published
from studylib.running import parameters
from studylib.running.sweep import combinations
from studylib.studies import your_model
from studylib.studies.lab import Study
from studylib.studies.paradnn import SWEEPS
from studylib.studies.your_model.advising import advice_for as chapters_advice

PRICES = pd.DataFrame({"device": ["a", "b", "c"], "kind": "on_demand_hour", "usd": [1, 4, 9], "source": ""})


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_a_device_never_seen_is_learnt_from_40_runs(scale):
    table = pd.DataFrame(combinations(SWEEPS["fc"])).sample(440, random_state=0)
    step = terms(table)
    seconds = np.maximum(1e-3 + 1e-4 * step.layers, step["flops"] / 1e13 + step.weights / 1e10) + step.input / 5e9
    noise = np.random.default_rng(0).lognormal(0, 0.03, len(table))
    table["examples_per_second"] = scale * table.batch_size / seconds * noise
    unseen = table.iloc[40:]
    predicted = fit_step_time(table.iloc[:40]).predict(unseen.drop(columns="examples_per_second"))
    assert (predicted.examples_per_second / unseen.examples_per_second - 1).abs().mean() < 0.08
    assert 0.8 < unseen.examples_per_second.between(predicted.low, predicted.high).mean() < 0.995


def test_a_table_that_cannot_be_fitted_says_why():
    table = pd.DataFrame(combinations(SWEEPS["fc"])[:9]).assign(examples_per_second=1.0)
    for faulty, cause in (
        (table.drop(columns="nodes"), "no column nodes"),
        (table[:3], "8 runs"),
        (table.assign(device=list("ab" * 5)[:9]), "mixes device"),
    ):
        with pytest.raises(StudyError, match=cause):
            fit_step_time(faulty)


def ranked(rates, spread, deadline=None):
    speeds = pd.DataFrame(
        {"device": ["a", "b", "c"], "examples_per_second": rates, "origin": "estimated", "n_devices": 1}
    )
    speeds = speeds.assign(
        low=speeds.examples_per_second / spread, high=speeds.examples_per_second * spread, power_w=100.0
    )
    speeds = speeds.assign(plain_examples_per_second=np.nan, fits_in_memory=True, is_here=False, is_bound=False)
    job = Job(3600, 100, deadline)
    found = ranking.rank(speeds, job, PRICES)
    chosen, in_time = ranking.choose(found, job)
    return set(found.device[found.unbeaten]), list(chosen.device), in_time


def test_the_cheapest_in_time_wins_and_overlap_has_no_winner():
    assert ranked([10, 20, 15], 1.05) == ({"a", "b"}, ["a"], True)
    assert ranked([10, 20, 15], 1.05, deadline=8)[1:] == (["b"], True)
    assert ranked([10, 20, 15], 1.05, deadline=1)[1:] == (["b"], False)
    assert ranked([10, 36, 15], 1.3)[1] == ["a", "b"]


def advice_for(model, kind, examples=10**6, **cost):
    costs = {"model_kind": kind, "matrix_layers": 5, "input_values": 2000, "winograd_flops_per_step": 0, **cost}
    made = {"model": model, "knobs": resolve_knobs(model, {}), "batch_size": 1}
    stored = rows(record(task="cost", measurement=costs, **made), record(2, **made))
    options = parameters.parse(your_model.PROTOCOL.parameters, {"model": model})
    return advise(stored, stored.iloc[0], Job(examples, 10), prices.load(), options)


def test_estimates_stay_within_their_evidence():
    fc = advice_for("fc", "fc", parameters=6.2e6, matrix_flops_per_step=3.3e7, activation_bytes=2e4).rows
    assert set(fc.device[(fc.origin == "estimated") & ~fc.is_bound]) == {"tpu-v2-8", "v100", "t4"}
    size = {"parameters": 2.3e7, "matrix_flops_per_step": 5e10, "activation_bytes": 2e8}
    cnn = advice_for("xception", "cnn", **size).rows.set_index("device")
    assert cnn.low["v100"] < cnn.examples_per_second["v100"] < cnn.high["v100"]
    assert (cnn.origin.iloc[0], cnn.is_bound["t4"]) == ("measured", True)
    other = advice_for("transformer", "other", **size)
    assert other.rows.is_bound[1:].all()
    assert other.rows.set_index("device").examples_per_second["t4"] == pytest.approx(65e12 / 5e10)
    assert other.kaggle_command == "studylib kaggle your_model --accelerator gpu -p model transformer"


def test_a_model_too_large_for_a_card_is_not_recommended_there():
    found = advice_for("xception", "cnn", parameters=2e9, matrix_flops_per_step=5e10, activation_bytes=2e8).rows
    fits = found.set_index("device").fits_in_memory
    assert (fits["v100"], fits["a100"]) == (False, True)
    assert found.fits_in_memory[found.recommended].all()


def test_the_shipped_cnn_estimator_beats_scaling_by_peak():
    left_out = leave_one_model_out(cnn_evidence(), published.read("devices").set_index("device"))
    ours, by_peak = (
        (left_out[name] / left_out.examples_per_second - 1).abs().mean() for name in ("estimate", "by_peak")
    )
    assert ours == pytest.approx(accuracy()["cnn"]["error"], rel=0.01)
    assert ours < by_peak


def test_earlier_searches_do_not_answer_for_other_options():
    costs = {"model_kind": "other", "parameters": 9, "matrix_flops_per_step": 9, "winograd_flops_per_step": 0}
    stored = rows(
        record(task="cost", measurement=costs | {"activation_bytes": 9}),
        record(100, task="fit", batch_size=32),
        record(900, task="fit", batch_size=512, steps_per_execution=8),
        record(300, task="fit", batch_size=128),
        record(400, task="fit", batch_size=128, steps_per_execution=8),
        record(5000, task="fit", batch_size=32, optimizer="adam"),
    )

    def here(**given):
        options = parameters.parse(your_model.PROTOCOL.parameters, given)
        row = advise(stored, stored.iloc[0], Job(1000, 1), prices.load(), options).rows.iloc[0]
        return round(row.plain_examples_per_second), round(row.examples_per_second)

    assert here() == (100, 900)
    assert here(batch_size=128) == (300, 900)
    assert here(max_batch_size=128) == (100, 400)


def test_a_machine_that_misses_the_deadline_is_not_advised_before_a_free_one_is_measured():
    size = {"parameters": 2e6, "matrix_flops_per_step": 5e8, "activation_bytes": 2e6}
    assert advice_for("transformer", "other", 1000, **size).recommendation.startswith("Train on")
    assert advice_for("transformer", "other", 10**6, **size).recommendation.startswith("Measure the model on Kaggle")


def test_the_book_follows_the_last_request_even_for_a_model_stored_earlier(tmp_path):
    costs = {"model_kind": "other", "parameters": 9, "matrix_flops_per_step": 9, "winograd_flops_per_step": 0}
    made = {"task": "cost", "study": "your_model", "measurement": costs | {"activation_bytes": 9}}
    stored = rows(record(model="vgg16", **made), record(model="xception", **made)).assign(recorded_at=["1", "2"])
    options = parameters.parse(your_model.PROTOCOL.parameters, {"out": tmp_path})

    def answered():
        found = chapters_advice(Study("your_model", options, stored, stored[:0]))
        return found.rows.model[0], found.job

    first = stored.iloc[0]
    last_request.remember(options | {"examples": 7, "epochs": 2.5, "deadline": 3.0}, first.workload, first.optimizer)
    assert answered() == ("vgg16", Job(7, 2.5, 3))
    (tmp_path / last_request.FILE).write_text('{"workl')
    assert answered() == ("xception", Job(60_000, 10))


def test_electricity_that_was_not_read_is_unknown_and_not_free():
    found = advice_for("fc", "fc", parameters=6.2e6, matrix_flops_per_step=3.3e7, activation_bytes=2e4).rows
    (here,) = found[found.way == "this machine"].itertuples()
    assert np.isnan([here.energy_wh, here.cost_usd, here.cost_rank]).all()
