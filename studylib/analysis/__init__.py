"""Pure analyses: DataFrames in, DataFrames out. They work on your own tables too."""

from studylib.analysis.amdahl import fit_amdahl, scaling_points, serial_fraction, serial_fractions, with_fitted_speedup
from studylib.analysis.capacity import largest_batches
from studylib.analysis.convergence import to_target
from studylib.analysis.energy import epoch_energy
from studylib.analysis.money import break_even_speedup, epoch_costs, rental_cost, with_prices
from studylib.analysis.regression import standardised_weights
from studylib.analysis.repeats import batch_series, fastest, is_whole_device, pool
from studylib.analysis.roofline import by_kind_of_op, roofs, under_roofs
from studylib.analysis.speedups import (
    compare_stacks,
    feeding_shares,
    precision_gains,
    ratio,
    ratio_by_workload,
    speedup,
)
from studylib.analysis.step_time import fit_step_time

__all__ = [
    "batch_series", "break_even_speedup", "by_kind_of_op", "compare_stacks", "epoch_costs", "epoch_energy", "fastest",
    "feeding_shares", "fit_amdahl", "fit_step_time", "is_whole_device", "largest_batches", "pool", "precision_gains",
    "ratio", "ratio_by_workload", "rental_cost", "roofs", "scaling_points", "serial_fraction", "serial_fractions",
    "speedup", "standardised_weights", "to_target", "under_roofs",
    "with_fitted_speedup", "with_prices",
]  # fmt: skip
