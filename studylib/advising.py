"""`studylib advise`, for the command line and for Python."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from studylib.errors import StudyError
from studylib.report.advice import Advice
from studylib.report.chapters import your_model
from studylib.report.study import open_study


def advise(
    model: str | Path, *, examples: object, epochs: object, input_shape: Sequence[str] | str = (), **options: object
) -> Advice:
    """Searches this machine's settings, then ranks devices. `options` are the `your_model` notebook's parameters."""
    shapes = input_shape if isinstance(input_shape, str) else ";".join(input_shape)
    given = {"model": model, "examples": examples, "epochs": epochs, "input_shape": shapes or None, **options}
    study = open_study("your_model", {name: str(value) for name, value in given.items() if value is not None})
    found = your_model.advise(replace(study, reference=study.reference.iloc[:0]), keep_paths=True)
    if found is None:
        raise StudyError("The model could not be built within the budget. Give a larger --budget.")
    return found
