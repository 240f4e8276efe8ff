"""A table as text: for a terminal, a spreadsheet or a program."""

import json
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from studylib.results.schema import DECLARED

_LISTS = [name for name, column in DECLARED.items() if column["type"] == "list"]
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SHOWN = (
    "origin", "status", "device", "n_devices", "n_replicas", "workload", "task", "precision", "emulated",
    "batch_size", "backend", "xla", "examples_per_second", "low", "high", "source", "reason",
)  # fmt: skip
_SHOWN_IF_VARIED = (
    "n_nodes",
    "layout",
    "attention",
    "checkpointing",
    "fused",
    "compiled",
    "sharding",
    "steps_an_update",
)


def whole_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """A column with a gap is stored as floats; print 64 and not 64.0."""
    floats = table.select_dtypes(float)
    whole = [
        name for name in floats if ((floats[name].dropna() % 1 == 0) & (floats[name].dropna().abs() < 2**62)).all()
    ]
    return table.astype(dict.fromkeys(whole, "Int64"))


def to_csv(table: pd.DataFrame, lists: bool = False) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. `lists` adds those columns, as JSON."""
    as_json = {name: table[name].map(json.dumps, na_action="ignore") for name in _LISTS if lists and name in table}
    table = whole_numbers(table.drop(columns=_LISTS, errors="ignore")).rename(columns=_inert)
    text = table.select_dtypes(exclude=["number", "bool"])
    return table.assign(**{name: text[name].map(_inert) for name in text}, **as_json).to_csv(index=False)


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def as_it_was(cell: str) -> str:
    """Without the apostrophe that `to_csv` gave it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def to_json_lines(table: pd.DataFrame) -> Iterator[str]:
    cells = whole_numbers(table).astype(object)
    for row in cells.where(table.notna(), None).to_dict("records"):
        yield json.dumps(row)


def to_text(table: pd.DataFrame, columns: tuple[str, ...] = _SHOWN) -> str:
    if columns is _SHOWN:
        varied = [name for name in _SHOWN_IF_VARIED if name in table and table[name].nunique() > 1]
        at = _SHOWN.index("examples_per_second")
        columns = (
            *_SHOWN[:at],
            *varied,
            *_SHOWN[at:-2],
            *["tokens_per_second"] * ("tokens_per_second" in table),
            *_SHOWN[-2:],
        )
    aligned = filter(None, (_aligned(name, table[name]) for name in columns))
    return "\n".join(map(" ".join, zip(*aligned, strict=True)))


def _aligned(name: str, column: pd.Series) -> list[str]:
    """The heading and the cells, at one width; nothing if all are empty. Each distinct value is formatted once."""
    places, values = pd.factorize(column, use_na_sentinel=False)
    texts = list(map(readable, values.tolist()))
    width = max(map(len, [name, *texts]))
    padded = np.array([text.rjust(width) for text in texts], object)
    return [name.rjust(width), *padded[places]] if any(texts) else []


def readable(cell: object) -> str:
    """Three significant digits or a whole number; nothing for an unknown."""
    if isinstance(cell, str):
        return _CONTROL.sub(" ", cell)
    if pd.isna(cell):
        return ""
    if pd.api.types.is_bool(cell):
        return "yes" if cell else "no"
    if isinstance(cell, int | float) or pd.api.types.is_number(cell):
        number = float(str(cell))
        return f"{number:,.0f}" if abs(number) >= 100 else np.format_float_positional(float(f"{number:.3g}"), trim="-")
    return str(cell)
