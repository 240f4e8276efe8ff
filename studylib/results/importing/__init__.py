"""`studylib import`: results from elsewhere, recognised by their content. No code from a file is ever run."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from studylib import files, spreadsheet
from studylib.errors import StudyError, tell
from studylib.results.importing import doubts, logs, tables
from studylib.results.importing.entries import Defaults, as_records
from studylib.results.privacy import scrub
from studylib.results.rows import to_row
from studylib.results.store import Record, Store, read_lines
from studylib.spreadsheet import NotRecognised

LARGEST_BYTES = 250_000_000
NOTEBOOK_MIME = "application/vnd.studylib.results+json"
_BLANKS = b" \t\r\n\x00\xef\xbb\xbf\xfe\xff"  # with byte order marks


@dataclass(frozen=True)
class Outcome:
    path: Path
    added: int = 0
    known: int = 0
    refusal: str = ""


def import_paths(paths: Sequence[Path], out: Path, defaults: Defaults | None = None) -> Iterator[Outcome]:
    """Adds each file whole or not at all. In a folder, files of no known kind are passed over."""
    store = Store(out / "results")
    store.check_writable()
    known = set(store.read(lambda record: record["id"]))
    for given in paths:
        recognised = False
        for path in sorted(p for p in given.rglob("*") if p.is_file()) if given.is_dir() else [given]:
            try:
                records = {record["id"]: record for record in read(path, defaults or Defaults())}
                new = [record for record_id, record in records.items() if record_id not in known]
                if new:
                    store.extend(new)
                known.update(records)
                outcome = Outcome(path, len(new), len(records) - len(new))
            except StudyError as error:
                if isinstance(error, NotRecognised) and path != given:
                    continue
                outcome = Outcome(path, refusal=str(error))
            recognised = True
            yield outcome
        if not recognised:
            yield Outcome(given, refusal=f"{given} holds no results, executed notebook, table or log. Name another.")


def read(path: Path, defaults: Defaults) -> list[Record]:
    from charset_normalizer import is_binary

    start = files.read_bytes(path, LARGEST_BYTES, first=4096)
    if start.startswith(b"PK\x03\x04") or is_binary(start):
        raise NotRecognised(f"{path} is not text. Unpack an archive, or save a workbook as CSV, and import that.")
    if not start.lstrip(_BLANKS).startswith(b"{"):
        text = files.decode(files.read_bytes(path, spreadsheet.LARGEST_BYTES))
        rows = logs.read(path, text, defaults) if logs.is_log(text) else tables.read(path, defaults)
        for doubt in doubts.about(rows):
            tell(f"{path}: {doubt}")
        return as_records(rows)
    text = files.decode(files.read_bytes(path, LARGEST_BYTES)).lstrip()
    lines = (
        text.split("\n") if '"format"' in text.partition("\n")[0] and '"nbformat"' not in text else _carried(path, text)
    )
    records = [record for _, record in read_lines(path, lines, _checked)]
    if not records:
        raise StudyError(f"{path} holds no result that this studylib can read. Copy it again, or upgrade.")
    return records


def _carried(path: Path, text: str) -> list[str]:
    """The records that an executed notebook holds in its last output."""
    try:
        outputs = [output for cell in json.loads(text)["cells"] for output in cell.get("outputs", [])]
        lines = [line for out in outputs for line in out.get("data", {}).get(NOTEBOOK_MIME, {}).get("records", [])]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise NotRecognised(f"{path} is neither studylib's results nor a whole notebook. Copy it again.") from error
    if not lines:
        raise NotRecognised(f"{path} carries no results. Import a notebook that ran to its end, or its results folder.")
    return lines


def _checked(record: Record) -> Record:
    """Raises what `read_lines` takes for damage, so that nothing enters the store that would break a page."""
    record = {**record, "origin": "imported"}
    if "reason" in record:
        record["reason"] = scrub(record["reason"])
    json.dumps(record, allow_nan=False)
    to_row(record)
    return record
