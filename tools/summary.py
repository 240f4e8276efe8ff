"""Writes `data/summary/`: our analysis of the archives, and our count of what the cited CNNs cost."""

import tempfile
from pathlib import Path

import pandas as pd

from studylib import LocalBench, Target, paths
from studylib.report import estimates
from studylib.results import archives
from studylib.running.bench import checked_cost
from studylib.studies.paradnn import summary

CNNS = ("resnet50", "resnet152", "vgg16", "inception_v3", "inception_v4")


def cnn_costs() -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as out, LocalBench(Path(out)) as bench:
        target = Target(*bench.hardware.choose("cpu", None), "quick")
        return pd.DataFrame({"model": m, **estimates.per_example(checked_cost(bench, target.trial(m)))} for m in CNNS)


if __name__ == "__main__":
    archives.fetch()
    summary.write(paths.SUMMARY)
    cnn_costs().to_csv(paths.SUMMARY / "cnn_costs.csv", index=False, float_format="%.0f")
