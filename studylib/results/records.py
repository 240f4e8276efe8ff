"""The shape of a stored record, where the schema's check of its row cannot see a fault."""

import re
from collections.abc import Callable
from typing import Any

from studylib.results.schema import DECLARED, BadValue

_TIME = re.compile(r"\d{4}-\d\d-\d\dT")
_TIMED_TASKS = ("throughput", "convergence", "latency", "fit", "ops")
_MAY_BE_NULL = {"learning_rate", "schedule", "memory_cap_gb", "other_load", "peak_host_bytes"}


def _text(value: Any) -> bool:
    return type(value) is str


def _amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e300


def _positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e300


def _window(value: Any) -> bool:
    seconds, steps, updates = value if type(value) is list and len(value) == 3 else (0, 0, 0)
    return _positive(seconds) and type(steps) is type(updates) is int and 0 <= updates <= steps > 0


def _sample(value: Any) -> bool:
    return type(value) is list and len(value) == 3 and _amount(value[0]) and all(v is None or _amount(v) for v in value)


# A function tests a value. A list gives its items' shape, and a mapping its fields', with * for any other field.
_POINTS = [{"train_loss": lambda value: type(value) in (int, float), "*": _amount}]
_KNOBS = {"*": lambda value: type(value) in (int, str)}
_RAW = {
    "harness": _amount, "task_version": _positive, "device_name": _text, "software": {"*": _text},
    "machine": {"cpu_cores": _positive, "fingerprint": _text}, "trial_id": _text, "reason": _text,
    "emulated": lambda value: type(value) is bool,
    "trial": {"knobs": _KNOBS, "tuning": _KNOBS},
    "measurement": {
        "windows": [_window], "checkpoints": _POINTS, "other_load": lambda value: value is None or _amount(value),
        "energy": {"missing": _text, "method": _text, "joules": _amount, "seconds": _positive, "trace": [_sample]},
        "flops_per_s": {"*": _positive}, "bytes_per_s": {"*": _positive}, "seconds_by_kind": {"*": _amount},
        "libraries": {"*": _text}, "notes": [_text], "uncounted_layers": [_text],
    },
}  # fmt: skip
_ROW = {"row": {"curve": _POINTS, "power_trace": [_sample], "ops": [{"op": _text, "*": _amount}]}}


def _test(shape: Any) -> Callable[[Any], bool]:
    """The shape as one function: a large store has no time to walk it anew for each record."""
    if type(shape) is list:
        item = _test(shape[0])
        return lambda value: type(value) is list and all(map(item, value))
    if type(shape) is not dict:
        return shape
    tests = {name: _test(part) for name, part in shape.items()}
    other = tests.pop("*", None)
    if other and not tests:
        return lambda value: type(value) is dict and all(map(other, value.values()))

    def has_fields(value: Any) -> bool:
        if type(value) is not dict:
            return False
        for name in value if other else tests:
            if name in value and not tests.get(name, other)(value[name]):  # type: ignore[misc]
                return False
        return True

    return has_fields


_IS_RAW, _IS_ROW = _test(_RAW), _test(_ROW)


def check(record: dict[str, Any]) -> None:
    if not (_text(record["id"]) and _text(record["recorded_at"]) and _TIME.match(record["recorded_at"])):
        raise BadValue("its id or its time is not valid")
    if not (_IS_ROW if "row" in record else _IS_RAW)(record):
        _check(record, _ROW if "row" in record else _RAW, "the record")
    for part in [record["row"]] if "row" in record else [record["trial"], record["measurement"]]:
        if None in part.values() and (null := {name for name in part if part[name] is None} - _MAY_BE_NULL):
            raise BadValue(f"{min(null)} cannot be null")
    if "row" in record:
        row = record["row"]
        if nested := [name for name in row if name not in DECLARED and type(row[name]) in (list, dict)]:
            raise BadValue(f"{nested[0]} cannot hold several values")
        status, task, timed = row["status"], row["task"], "examples_per_second" in row
    else:
        status, task, timed = record["status"], record["trial"]["task"], record["measurement"].get("windows")
        if "seconds_by_kind" in record["measurement"]:
            _check(record["measurement"]["cost_by_kind"], {"*": {"*": _amount}}, "cost_by_kind")
    if status == "ok" and task in _TIMED_TASKS and not timed:
        raise BadValue("it is ok, but has no speed")


def _check(value: Any, shape: Any, name: str) -> None:
    """Names the field that is wrong."""
    if type(shape) is dict and type(value) is dict:
        for field in value if "*" in shape else shape.keys() & value.keys():
            _check(value[field], shape.get(field) or shape["*"], field)
    elif type(shape) is list and type(value) is list:
        for item in value:
            _check(item, shape[0], name)
    elif not (callable(shape) and shape(value)):
        raise BadValue(f"{name} cannot be {value!r:.40}")
