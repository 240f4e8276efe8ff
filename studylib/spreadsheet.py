"""Reading a table as people save one: any common encoding, separator and decimal mark, under a title."""

import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from studylib.errors import StudyError, tell
from studylib.files import decode, read_bytes

T = TypeVar("T")
LARGEST_BYTES = 20_000_000
_FAULTS_SHOWN = 5
_HEADER_WITHIN_LINES = 50
_UNKNOWN = {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none"}


_LOCALES = {".": ("en_US", "en_IN"), ",": ("de_DE",)}  # by decimal mark


class NotRecognised(StudyError):
    """The file is of no kind that is read here, as opposed to a faulty one of a known kind."""


def key(heading: str) -> str:
    """`Batch Size`, `batchSize` and `batch_size` are one heading."""
    return re.sub(r"[^a-z0-9]", "", heading.lower().replace("/", "per"))


@dataclass(frozen=True)
class Line:
    """One row. Its errors name the file and the line."""

    path: Path
    number: int
    cells: dict[str, str]
    decimal_mark: str | None

    def refuse(self, cause: str) -> StudyError:
        return StudyError(f"{self.path}, line {self.number}: {cause}")

    def text(self, column: str, required: bool = False) -> str:
        value = re.sub(r"^'(?=[=+@-])", "", self.cells.get(column, ""))  # as spreadsheets escape text
        if value.lower() not in _UNKNOWN:
            return value
        if required:
            raise self.refuse(f"{column} is empty. Fill it in, or delete the row.")
        return ""

    def value(self, column: str, required: bool = False, whole: bool = False, zero: bool = False) -> float | None:
        if not (written := self.text(column, required)):
            return None
        readings = _readings(written)
        if self.decimal_mark in readings:
            readings = {self.decimal_mark: readings[self.decimal_mark]} if not whole else readings
        values = {mark: v for mark, v in readings.items() if (v > 0 or (zero and v == 0)) and not (whole and v % 1)}
        if not values:
            raise self.refuse(f"{column} is {written!r}. Give a {'whole ' * whole}number above 0.")
        if len(set(values.values())) > 1 and self.decimal_mark not in values:
            options = " or ".join(f"{v:g}" for v in values.values())
            raise self.refuse(
                f"{column} is {written!r}, which could be {options}. Drop the thousands separator, or add a decimal."
            )
        return values.get(self.decimal_mark or "", next(iter(values.values())))


def each_line(lines: Iterable[Line], read: Callable[[Line], T]) -> list[T]:
    """Names several faulty lines at once, so that a table need not be corrected a line a run."""
    found, faults = [], []
    for line in lines:
        try:
            found.append(read(line))
        except StudyError as error:
            faults.append(str(error))
    if faults:
        more = [f"Faulty lines not shown: {len(faults) - _FAULTS_SHOWN}."] * (len(faults) > _FAULTS_SHOWN)
        raise StudyError("\n".join([*faults[:_FAULTS_SHOWN], *more]))
    return found


def _readings(written: str) -> dict[str, float]:
    """What the text means if the decimal mark is a point, and if it is a comma."""
    from babel.numbers import NumberFormatError, parse_decimal

    bare = re.sub(r"^(?:US\$|\$|USD)\s*|\s*(?:\$|USD)$", "", written.lstrip("'+"))
    bare = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))", "", bare)
    readings = {}
    for mark, grouping in (".,", ",."):
        for locale in _LOCALES[mark]:
            with contextlib.suppress(NumberFormatError):  # strict: groups must be where the locale puts them
                readings[mark] = float(parse_decimal(bare, locale, strict=grouping in bare))
    return {mark: value for mark, value in readings.items() if math.isfinite(value)}


def read_table(
    path: Path, headings: Mapping[str, Collection[str]], required: Collection[str], numeric: Collection[str]
) -> list[Line]:
    """The rows under the header. `headings` gives each column's other names; other columns are ignored."""
    text = decode(read_bytes(path, LARGEST_BYTES))
    columns = {key(name): column for column, others in headings.items() for name in (column, *others)}
    try:
        separator, header_line, header = _find_header(path, text, columns, required)
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=separator != "\t")
        rows = [(reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise StudyError(f"{path} cannot be read as a table ({error}). Save it again as CSV.") from error
    ignored = [cell for column, cell in zip(header, dict(rows)[header_line], strict=True) if cell and not column]
    if ignored and "origin" not in header:  # our own export has many more columns
        tell(f"{path}: ignored the columns {', '.join(ignored)}.")
    found = []
    for number, cells in rows:
        filled = [cell for cell in cells if cell]
        if number <= header_line or not filled or (len(filled) == 1 and filled[0].startswith("#")):
            continue
        if [columns.get(key(cell)) for cell in cells] == header:  # two files were joined
            continue
        if any(cells[len(header) :]):
            raise StudyError(
                f"{path}, line {number}: it has more cells than the header. Quote any that hold {separator!r}."
            )
        found.append((number, {column: cell for column, cell in zip(header, cells, strict=False) if column}))
    if not found:
        raise StudyError(f"{path} has a header on line {header_line} but no rows. Add some.")
    mark = _decimal_mark([cells.get(column, "") for _, cells in found for column in numeric], separator)
    return [Line(path, number, cells, mark) for number, cells in found]


def _find_header(
    path: Path, text: str, columns: Mapping[str, str], required: Collection[str]
) -> tuple[str, int, list[str | None]]:
    closest: tuple[int, list[str]] = (1, list(required))
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=separator != "\t")
        for cells in itertools.islice(reader, _HEADER_WITHIN_LINES):
            header = [columns.get(key(cell)) for cell in cells]
            missing = [column for column in required if column not in header]
            if not missing and sum(map(bool, header)) > 1:
                if twice := [column for column in columns.values() if header.count(column) > 1]:
                    raise StudyError(f"{path}, line {reader.line_num}: two columns give {twice[0]}. Remove one.")
                return separator, reader.line_num, header
            if 0 < len(missing) < len(closest[1]):
                closest = reader.line_num, missing
    raise (NotRecognised if len(closest[1]) == len(required) else StudyError)(
        f"{path}, line {closest[0]}: no header with {', '.join(closest[1])}. Add it; the guide lists the columns."
    )


def _decimal_mark(numbers: list[str], separator: str) -> str | None:
    """The mark that the file's unambiguous numbers agree on, if they do."""
    marks = {next(iter(readings)) for written in set(numbers) if len(readings := _readings(written)) == 1}
    if len(marks) == 1:
        return marks.pop()
    # Semicolons come from places where 1.234 is over a thousand; elsewhere a lone point is a decimal one.
    return "." if not marks and separator != ";" and not any("," in written for written in numbers) else None
