"""A user's own table of measurements."""

import re
from pathlib import Path
from typing import Any

from studylib import spreadsheet
from studylib.errors import StudyError, tell
from studylib.models.catalogue import MODELS
from studylib.results.importing.entries import PRECISION_BY_KEY, Defaults, entry
from studylib.results.privacy import without_paths
from studylib.results.rows import Row
from studylib.spreadsheet import Line, key
from studylib.trial import STATUSES

REQUIRED = ("device", "model", "batch_size", "examples_per_second")
_KNOBS = tuple({name: 0 for model in MODELS.values() for name, value in model.defaults.items() if type(value) is int})
_WHOLE = ("batch_size", "n_devices", "n_replicas", "cpu_cores", *_KNOBS)
_MEASURES = ("examples_per_second", "power_w", "temperature_c")
_RATES = [f"{what} per {time}" for what in ("examples", "images", "samples", "img") for time in ("second", "sec", "s")]
_HEADINGS = {
    **dict.fromkeys((*_WHOLE, *_MEASURES, "cell", "block", "precision", "data", "backend", "software", "series"), ()),
    **dict.fromkeys(("device_kind", "status", "origin", "task", "id"), ()),
    "device": ("gpu", "hardware"),
    "model": ("network",),
    "batch_size": ("batch",),
    "n_devices": ("devices", "gpus", "n gpus", "num gpus"),
    "precision": ("dtype",),
    "examples_per_second": (*_RATES, "throughput"),
    "power_w": ("watts",),
}


def read(path: Path, defaults: Defaults) -> list[Row]:
    lines = spreadsheet.read_table(path, _HEADINGS, REQUIRED, (*_WHOLE, *_MEASURES))
    # A table that `studylib results` wrote also holds cited figures and other tasks.
    own = [
        line
        for line in lines
        if line.text("origin") not in ("published", "estimated") and line.text("task") in ("", "throughput")
    ]
    rows = spreadsheet.each_line(own, lambda line: _row(line, defaults))
    if not rows:
        raise StudyError(f"{path} holds no training speed of your own. Import a table that does.")
    if not all(row.get("precision") for row in rows):
        tell(f"{path}: some rows state no precision, which is left unknown.")
    return rows


def _row(line: Line, defaults: Defaults) -> Row:
    whole = {name: int(n) for name in _WHOLE if (n := line.value(name, required=name in REQUIRED, whole=True))}
    knobs: dict[str, Any] = {name: whole[name] for name in _KNOBS if name in whole}
    knobs |= {name: text.lower() for name in ("cell", "block") if (text := line.text(name))}
    status = _choice(line, "status", {name: name for name in STATUSES}) or "ok"
    return entry(
        line.text("device", required=True),
        line.text("model", required=True),
        knobs,
        whole.get("n_devices", 1),
        whole["batch_size"],
        status=status,
        n_replicas=whole.get("n_replicas"),
        cpu_cores=whole.get("cpu_cores"),
        examples_per_second=line.value("examples_per_second", required=True) if status == "ok" else None,
        power_w=line.value("power_w"),
        temperature_c=line.value("temperature_c"),
        precision=_choice(line, "precision", PRECISION_BY_KEY) or defaults.precision,
        device_kind=_choice(line, "device_kind", {kind: kind for kind in ("cpu", "gpu", "tpu")}),
        data=line.text("data").lower(),
        id=line.text("id") if re.fullmatch("[0-9a-f]{16}", line.text("id")) and line.text("origin") else None,
        **{name: without_paths(line.text(name)) for name in ("backend", "software", "series")},
    )


def _choice(line: Line, column: str, by_key: dict[str, str]) -> str:
    written = line.text(column)
    if written and key(written) not in by_key:
        raise line.refuse(f"{column} is {written!r}. Choose from: {', '.join(dict.fromkeys(by_key.values()))}.")
    return by_key.get(key(written), "")
