"""The modules that the released notebooks call, a function a section.

That work now stands in today's notebooks, and only there. So each function runs the notebook's cells on the study
that it is given, and returns what the section under one heading showed.
"""

import ast
import importlib
import json
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from studylib import paths
from studylib.drawing.show import Block
from studylib.drawing.style import drawing
from studylib.errors import StudyError
from studylib.report import first_page, sections
from studylib.studies.lab import Study
from studylib.studies.your_model.advising import advice_for

SECTIONS = {  # each function, and how its heading starts
    "findings": {"speed": "How fast", "cost": "At what cost"},
    "tpu_vs_v100": {"time_and_cost": "Time", "break_even": "When", "loss_curves": "Loss", "scaling": "More replicas"},
    "cpu_gpu_tpu": {
        "training": "Training", "when_the_tpu_pays": "When", "input_pipeline": "The input", "prediction": "Prediction",
    },
    "p100_vs_1080ti": {
        "the_cards": "The two", "fine_tuning": "Fine", "power": "Power", "four_networks": "Four",
        "second_card": "A second", "half_precision": "Half",
    },
    "mixed_precision": {
        "precision": "Precision", "convergence": "Convergence", "batch_size": "Batch", "cards": "More cards",
        "what_matters": "Which knob", "at_their_best": "Each card", "energy": "Energy", "money": "Money",
    },
    "paradnn": {
        "coverage": "The sweep", "utilisation": "Utilisation", "weights": "Which knobs", "roofline": "The roofline",
        "kinds_of_op": "Kinds", "speedups": "Speedups", "real_models": "Real", "amdahl": "One replica",
        "feeding": "Feeding", "tpu_generations": "TPU v3", "number_formats": "Number", "software_stack": "The software",
    },
    "your_model": {},
}  # fmt: skip


def _cells(name: str, study: Study, names: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each output, with the heading that it stands under. Nothing is measured."""
    heading, displayed = "", list[Any]()
    names |= study.options | {"train": False, "display": lambda *outputs: displayed.extend(outputs)}
    for cell in json.loads((paths.NOTEBOOKS / f"{name}.ipynb").read_text("utf-8"))["cells"]:
        source, had_lab = "".join(cell["source"]), "lab" in names
        if "import open_study" in source:
            raise StudyError(f"A released notebook draws through today's {name}.ipynb. Restore that, and rename yours.")
        if cell["cell_type"] == "markdown":
            heading = source[3:] if source.startswith("## ") else heading
        elif "parameters" not in cell["metadata"].get("tags", []) and not source.startswith(("%", "!")):
            body = ast.parse(source).body
            last = ast.unparse(body.pop()) if body and isinstance(body[-1], ast.Expr) else "None"
            exec(compile(ast.Module(body, []), f"{name}.ipynb", "exec"), names)
            displayed.append(eval(last, names))
            if "lab" in names and not had_lab:
                names["lab"]._read(study.stored, study.reference)
            yield from ((heading, displayed.pop(0)) for _ in range(len(displayed)))


def _drawn(name: str, study: Study) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """The notebook's outputs and its variables, kept with the study so that it runs once."""
    if (key := f"_drawn_{name}") not in vars(study):
        with drawing():
            names: dict[str, Any] = {}
            vars(study)[key] = list(_cells(name, study, names)), names
    return vars(study)[key]


def _section(name: str, start: str) -> Callable[[Study], Block]:
    def section(study: Study) -> Block:
        outputs = (output for heading, output in _drawn(name, study)[0] if heading.startswith(start))
        return sum((output for output in outputs if isinstance(output, Block)), Block())

    return section


_OTHERS: dict[str, dict[str, Any]] = {
    "findings": {"answer": first_page.answer},
    "mixed_precision": {"best_settings": lambda study: _drawn("mixed_precision", study)[1]["best"]},
    "your_model": {"advise": advice_for, "ranking": sections.ranking},
}
for _name, _headings in SECTIONS.items():
    _module = sys.modules[f"{__name__}.{_name}"] = globals()[_name] = ModuleType(f"{__name__}.{_name}")
    _today = vars(importlib.import_module(f"studylib.studies.{_name}.figures"))
    vars(_module).update({key: value for key, value in _today.items() if key[0] != "_"}, **_OTHERS.get(_name, {}))
    vars(_module).update({function: _section(_name, start) for function, start in _headings.items()})
