"""Where the project's own files are, in a checkout and in an installed wheel."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "_bundled" if (PACKAGE / "_bundled").is_dir() else PACKAGE.parent

BOOK = ROOT / "book"
BOOK_CONFIG = ROOT / "_config.yml"
NOTEBOOKS = ROOT / "notebooks"
PUBLISHED = ROOT / "data" / "published"
SUMMARY = ROOT / "data" / "summary"
REFERENCE = ROOT / "data" / "reference"


def cache() -> Path:
    """Downloads and files derived from them, shared by every output folder."""
    if named := os.environ.get("STUDYLIB_CACHE"):
        return Path(named)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "studylib"
