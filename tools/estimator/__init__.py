"""Fitting the estimator to the evidence: `python -m estimator`, in `tools/`."""
