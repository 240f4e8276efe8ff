"""The protocols: from a notebook's parameters to its trials."""

import importlib

from studylib.errors import one_of
from studylib.studies.protocol import Protocol

EXPERIMENTS = ("tpu_vs_v100", "cpu_gpu_tpu", "p100_vs_1080ti", "mixed_precision", "paradnn", "your_model")
SUMMARIES = ("claims", "findings")  # these only read results, so they come last
NOTEBOOKS = (*EXPERIMENTS, *SUMMARIES)


def protocol(name: str) -> Protocol:
    if one_of("notebook", name, NOTEBOOKS) in SUMMARIES:
        return Protocol()
    return importlib.import_module(f"studylib.studies.{name}").PROTOCOL
