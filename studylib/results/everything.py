"""The rows that `studylib results` prints."""

from pathlib import Path

import pandas as pd

from studylib.results import published, table


def load(out: Path, origin: str | None = None) -> pd.DataFrame:
    parts = [] if origin == "published" else [table.stored(out / "results")]
    if origin in (None, "published"):
        parts.append(published.throughput())
    rows = table.join(parts)
    return rows[rows.origin == origin] if origin else rows
