"""The cited sources, for sphinxcontrib-bibtex. As a Sphinx extension, it labels each entry with its key."""

from pathlib import Path
from typing import Any

from pybtex.database import BibliographyData, Entry, Person
from pybtex.plugin import register_plugin
from pybtex.style.formatting import unsrt

from studylib.catalogue import cited


def write(path: Path) -> None:
    """Braces keep BibTeX from changing a title's case, or splitting an organisation's name."""
    entries = {
        row.source: Entry(
            "misc",
            {"title": f"{{{row.title}}}", "howpublished": row.where, "note": f"Caveat: {row.caveat}"},
            {"author": [Person(f"{{{name}}}") for name in row.authors.split("; ")]},
        )
        for row in cited.read("sources").itertuples()
    }
    path.write_text(BibliographyData(entries).to_string("bibtex"), "utf-8")


class _ByKey(unsrt.Style):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.sort = lambda entries: sorted(entries, key=lambda entry: entry.key)
        self.format_labels = lambda entries: [entry.key for entry in entries]


def setup(_app: Any) -> dict[str, bool]:
    register_plugin("pybtex.style.formatting", "by_key", _ByKey)
    return {"parallel_read_safe": True}
