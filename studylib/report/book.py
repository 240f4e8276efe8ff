"""Rendering the executed notebooks and the prose pages with Jupyter Book."""

import errno
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from studylib import paths, studies
from studylib.errors import StudyError, tell, writing
from studylib.results import published


def build_book(out: Path) -> Path:
    """Builds `out/html`, with warnings as errors. A failed build leaves the previous book in place."""
    tell("Building the book")
    with writing(out), tempfile.TemporaryDirectory(dir=out, prefix=".book-") as scratch:
        source = Path(scratch) / "source"
        _stage(source, out / "notebooks")
        command = ["build", str(source), "--path-output", scratch, "--warningiserror", "--keep-going", "--quiet"]
        build = subprocess.run(
            [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", *command],
            capture_output=True,
            text=True,
            check=False,
        )
        if build.returncode:
            for code in (errno.ENOSPC, errno.EDQUOT):
                if os.strerror(code) in build.stderr:
                    raise OSError(code, os.strerror(code))
            raise StudyError(f"Jupyter Book could not build the pages. Results are stored.\n{build.stderr[-3000:]}")
        shutil.rmtree(out / "html", ignore_errors=True)
        (Path(scratch) / "_build" / "html").rename(out / "html")
    return (out / "html" / "index.html").resolve()


def _stage(source: Path, notebooks: Path) -> None:
    shutil.copytree(paths.BOOK, source, copy_function=shutil.copyfile)
    source.chmod(0o755)  # an installed package may be read-only
    shutil.copyfile(paths.BOOK_CONFIG, source / "_config.yml")
    with (source / "bibliography.md").open("a", encoding="utf-8") as page:
        page.write(_bibliography())
    for name in studies.NOTEBOOKS:
        _as_page(notebooks / f"{name}.ipynb", source / f"{'index' if name == 'findings' else name}.ipynb")


def _as_page(executed: Path, page: Path) -> None:
    """Folds the code away, and drops what belongs to the run: its paths, progress and warnings."""
    import nbformat

    notebook = nbformat.read(executed, as_version=4)
    notebook.metadata.pop("papermill", None)
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("data", {}).get("text/html")]
            for output in cell.outputs:
                output.data = {"text/html": output.data["text/html"]}
            cell.metadata = {"tags": ["hide-input" if cell.outputs else "remove-cell"]}
    nbformat.write(notebook, page)


def _bibliography() -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\*_`<>\[\]$])", r"\\\1", text)

    return "".join(
        f"\n**{source.source}**\n: {plain(source.authors)}. *{plain(source.title)}*. {plain(source.where)}.\n"
        f": Caveat: {plain(source.caveat)}\n"
        for source in published.read("sources").sort_values("source").itertuples()
    )
