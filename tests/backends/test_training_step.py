"""The timed step really trains."""

import numpy as np
import pytest
from helpers import TINY_FC, in_workers

from studylib import host
from studylib.timing.windows import within_epoch

pytestmark = pytest.mark.slow

FC = {"model": "fc", "knobs": TINY_FC, "batch_size": 8, "optimizer": "rmsprop"}
AGAINST_FIT = {
    "fc": FC,
    "fc with xla": FC | {"xla": True, "optimizer": "adam"},
    "loss scaling": FC | {"precision": "mixed_float16"},
    "bfloat16": FC | {"precision": "mixed_bfloat16"},
    "dropout": {"model": "small_cnn", "knobs": {"image": 4, "output_units": 3}, "batch_size": 8},
}
REPLICATED = ("fc", "fc with xla", "loss scaling")


@pytest.fixture(scope="module", params=["tensorflow", "jax"])
def outcomes(request):
    calls = {}
    for name, settings in AGAINST_FIT.items():
        settings = settings | {"backend": request.param}
        calls[name] = ("updates_by_harness", settings)
        calls[f"{name}, fit"] = ("updates_by_fit", settings)
        if name in REPLICATED:
            calls[f"{name}, two"] = ("updates_by_harness", settings | {"n_replicas": 2})
    return in_workers(request.param, "training", calls)


def assert_same_training(ours, theirs, name):
    tolerance = 0.03 if "precision" in AGAINST_FIT[name] else 1e-3
    assert ours["updates"] == 3
    assert np.linalg.norm(theirs["change"]) > 0.001
    assert np.linalg.norm(np.subtract(ours["change"], theirs["change"])) < tolerance * np.linalg.norm(theirs["change"])
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=tolerance)


@pytest.mark.parametrize("name", AGAINST_FIT)
def test_updates_match_model_fit(outcomes, name):
    assert_same_training(outcomes[name], outcomes[f"{name}, fit"], name)


@pytest.mark.parametrize("name", REPLICATED)
def test_two_replicas_match_one_at_the_same_global_batch(outcomes, name):
    assert_same_training(outcomes[f"{name}, two"], outcomes[name], name)


@pytest.mark.skipif(host.usable_cores() < 2, reason="needs two cores")
def test_a_scaling_series_pins_cores_and_grows_the_batch(bench, cpu):
    one, two = bench.run(cpu.scaling_series(cpu.trial("fc", TINY_FC), 8, [1, 2]))
    assert (one["status"], one["cpu_cores"], one["global_batch_size"]) == ("ok", 1, 8)
    assert (two["status"], two["cpu_cores"], two["global_batch_size"], two["n_devices"]) == ("ok", 2, 16, 1)


def test_fit_is_timed_without_the_start_of_its_epoch():
    ends = [100 + call / 8 for call in range(9)]
    assert within_epoch(ends, 4, window_s=0.5) == [(0.5, 16, 16)] * 2
    assert within_epoch(ends, 1, window_s=9) == [(1, 8, 8)]
    assert within_epoch(ends[:3], 1, window_s=0.001) == [(0.125, 1, 1)] * 2
