"""Results on disk: JSON Lines, one file a writer, only ever appended to."""

import json
import os
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from studylib.errors import tell, writing
from studylib.results.schema import BadValue

try:
    from orjson import loads
except ImportError:  # on Kaggle
    from json import loads  # type: ignore[assignment]

FORMAT = 1

Record = dict[str, Any]
T = TypeVar("T")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._own_file = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}.jsonl"

    def check_writable(self) -> None:
        """Fails now, and not after the first trial has been paid for."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.folder, buffering=0) as file:
                file.write(b"\n")  # a full disk still takes an empty file

    def append(self, record: Record) -> Record:
        return self.extend([record])[0]

    def extend(self, records: list[Record]) -> list[Record]:
        """Adds all of the records, durably, or none of them."""
        stamped = [{"format": FORMAT, **record} for record in records]
        lines = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in stamped).encode()
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._own_file.open("ab", buffering=0) as file:
                start, pending = file.tell(), memoryview(lines)
                try:
                    while pending:
                        pending = pending[file.write(pending) :]
                    os.fsync(file.fileno())
                except OSError:
                    file.truncate(start)
                    raise
        return stamped

    def read(self, parse: Callable[[Record], T]) -> Iterator[T]:
        """Each record once, however many files hold a copy. A line that cannot be read costs only itself."""
        seen = set()
        for path in sorted(self.folder.rglob("*.jsonl")):
            for record_id, parsed in read_lines(path, _lines(path), parse):
                if record_id not in seen:
                    seen.add(record_id)
                    yield parsed


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except OSError as error:
        tell(f"Skipped {path}: {error.strerror}.")


def read_lines(path: Path, lines: Iterable[bytes | str], parse: Callable[[Record], T]) -> Iterator[tuple[str, T]]:
    """Each record's id, and what `parse` makes of it. Lines that cannot be read are reported at the end."""
    damaged: list[str] = []
    newer: Counter[int] = Counter()
    for number, line in enumerate(lines, start=1):
        try:
            record = loads(line)
            if record["format"] > FORMAT:
                newer[record["format"]] += 1
            else:
                yield str(record["id"]), parse(record)
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            damaged += [f"{number} ({error})" if isinstance(error, BadValue) else str(number)] * bool(line.strip())
    if damaged:
        lines_named = ", ".join(damaged[:5]) + (" and more" if len(damaged) > 5 else "")
        tell(f"{path}: skipped damaged line {lines_named}. The rest was read; a rerun measures what is missing.")
    if newer:
        tell(
            f"{path}: skipped {newer.total()} records of format {max(newer)}; this studylib reads up to {FORMAT}. "
            "Upgrade it to see them. The file is unchanged."
        )
