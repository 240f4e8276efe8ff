"""A reproducible study of deep-learning training hardware.

`measure` and `advise` import what they need when called, so that the command line starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def measure(model: Any, knobs: dict[str, Any] | None = None, **options: Any) -> "pd.DataFrame":
    """`studylib measure`: a row for each combination. Options are its flags, and may be lists."""
    rows = importlib.import_module("studylib.measuring").stream(str(model), knobs, **options)
    return importlib.import_module("studylib.results.table").tidy(rows)


def advise(model: Any, examples: int, epochs: float, **options: Any) -> "pd.DataFrame":
    """`studylib advise`: a row for each device. Options are its flags."""
    return (
        importlib.import_module("studylib.advising").advise(model, examples=examples, epochs=epochs, **options).table()
    )


def __getattr__(name: str) -> Any:
    if name == "analysis":
        return importlib.import_module("studylib.analysis")
    raise AttributeError(f"module 'studylib' has no attribute {name!r}")
