"""Verdicts follow the evidence. The accelerators' rows here are made up, and exist only in these tests."""

import pytest
from made_up import run, study_of, well_equipped

from studylib.studies.claims import figures
from studylib.studies.claims.figures import CLAIMS


def verdicts(*records):
    return figures.judge(study_of(*records)).set_index(["question", "id"]).verdict


def test_all_35_claims_have_their_ids():
    counts = {"tpu": 5, "kaggle": 6, "p100": 7, "mixed": 8, "paradnn": 9}
    assert [claim.id for group in CLAIMS.values() for claim in group] == [
        f"{s}-{n + 1}" for s, total in counts.items() for n in range(total)
    ]


def test_published_evidence_alone():
    found = verdicts()
    assert set(found["yours"]) == {"not tested"}
    assert list(found["own"][["p100-1", "p100-7", "paradnn-1", "mixed-1"]]) == ["holds", "mixed", "holds", "not tested"]
    assert list(found["independent"][["mixed-1", "p100-5", "p100-6", "tpu-5"]]) == [
        "holds",
        "does not hold",
        "mixed",
        "holds",
    ]


def test_the_right_hardware_changes_a_verdict_and_a_cpu_does_not():
    def mixed_1(*devices):
        pairs = [(run(d, "resnet50", 100), run(d, "resnet50", rate, precision="mixed_float16")) for d, rate in devices]
        return verdicts(*(one for pair in pairs for one in pair))["yours"]

    assert set(mixed_1(("Xeon", 200))) == {"not tested"}
    assert mixed_1(("Tesla T4", 210))["mixed-1"] == "holds"
    assert mixed_1(("Tesla T4", 210), ("Tesla V100", 110))["mixed-1"] == "mixed"


def test_smoke_runs_and_shrunken_images_settle_nothing():
    made = [
        run("Tesla T4", "resnet50", rate, precision=precision, **how)
        for how in ({"profile": "smoke"}, {"knobs": {"image": 64}})
        for precision, rate in (("float32", 100), ("mixed_float16", 200))
    ]
    assert verdicts(*made)["yours", "mixed-1"] == "not tested"


@pytest.mark.slow
def test_every_part_can_be_tested_by_a_reader_with_the_hardware():
    judged = figures.judge(study_of(*well_equipped())).query("question == 'yours'")
    untested = {
        (row.id, part.quantity)
        for row in judged.itertuples()
        for part in row.claim.parts
        if part.quantity not in set(row.checks.quantity)
    }
    # These need the reader's own prices, or runs under TensorFlow 1.
    assert {claim for claim, _ in untested} == {"kaggle-5", "p100-7", "paradnn-9"}, untested
    assert judged.set_index("id").verdict["tpu-1"] == "holds"
