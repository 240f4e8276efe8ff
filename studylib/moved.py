"""Released import paths of modules that have since moved. Each still imports, as the module in its new place."""

import importlib
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

# Under `studylib`. A module that was split has several homes.
MOVED = {
    "advising": "studies.your_model.advising",
    "measuring": "running.measuring",
    "analysis.advice": "report.ranking",
    "analysis.archives": "studies.paradnn.archive_analysis",
    "analysis.claims": "analysis.verdicts studies.claims.figures",
    "analysis.claims.aneja": "studies.p100_vs_1080ti.claims",
    "analysis.claims.inria": "studies.mixed_precision.claims",
    "analysis.claims.kaggle": "studies.cpu_gpu_tpu.claims",
    "analysis.claims.paradnn": "studies.paradnn.claims",
    "analysis.claims.reitsma": "studies.tpu_vs_v100.claims",
    **{f"analysis.claims.{name}": f"analysis.{name}" for name in ("measures", "verdicts")},
    **{f"analysis.{name}": f"report.{name}" for name in ("cnn_time", "estimates")},
    "report.advice": "advice",
    "report.advice.elsewhere": "report.elsewhere",
    "report.advice.measured": "advice.measured",
    "report.advice.wording": "report.device_wording advice.wording",
    "report.archive_summary": "studies.paradnn.summary",
    "report.blocks": "drawing.show",
    "report.chapters.claims": "studies.claims.figures",
    "report.chapters.paradnn_published": "studies.paradnn.published_figures",
    **{f"report.{name}": f"drawing.{name}" for name in ("maps", "style", "words")},
    **{
        f"report.{name}": f"publishing.{name}" for name in ("book", "kaggle_export", "offline", "on_kaggle", "pipeline")
    },
    **{f"results.{name}": f"catalogue.{name}" for name in ("devices", "prices")},
    "results.spreadsheet": "spreadsheet",
    "running.tuning": "advice.search",
    "studies.last_request": "advice.last_request",
    "studies.parameters": "running.parameters",
    **{f"timing.{name}_backend": f"backends.{name}" for name in ("jax", "tensorflow")},
    "timing.stepper": "backends.stepper backends backends.keras_shared",
}


class OldPaths:
    """A finder and loader, for `sys.meta_path`."""

    def find_spec(self, name: str, *_: Any) -> Any:
        if name.startswith("studylib.") and name.removeprefix("studylib.") in MOVED:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, _spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        places = MOVED[module.__name__.removeprefix("studylib.")].split()
        homes = [importlib.import_module(f"studylib.{place}") for place in places]
        if len(homes) == 1:
            sys.modules[module.__name__] = homes[0]
        for home in reversed(homes):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("__")})
