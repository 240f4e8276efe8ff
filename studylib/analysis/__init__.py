"""Pure analyses: DataFrames in, DataFrames out. They work on your own tables too."""

from studylib.analysis.amdahl import fit_amdahl, serial_fraction, serial_fractions
from studylib.analysis.regression import standardised_weights
from studylib.analysis.repeats import pool
from studylib.analysis.speedups import ratio, speedup
from studylib.analysis.step_time import fit_step_time

__all__ = [
    "fit_amdahl",
    "fit_step_time",
    "pool",
    "ratio",
    "serial_fraction",
    "serial_fractions",
    "speedup",
    "standardised_weights",
]
