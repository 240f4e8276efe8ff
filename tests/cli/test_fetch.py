"""Downloads, against a server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import nbformat
import papermill
import pytest
from click.testing import CliRunner

from studylib import paths
from studylib.cli import main
from studylib.results import archives

CONTENT = b"archive " * 1000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(CONTENT))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.status, running.body, running.asked = 200, CONTENT, []
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.delenv("STUDYLIB_OFFLINE")
        monkeypatch.delenv("STUDYLIB_ARCHIVES", raising=False)
        monkeypatch.setenv("STUDYLIB_CACHE", str(tmp_path))
        monkeypatch.setattr(archives, "HOST", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setattr(archives, "SHA256", {"jlab/fc_T4.csv": hashlib.sha256(CONTENT).hexdigest()})
        yield running
        running.shutdown()


def fetch():
    return CliRunner().invoke(main, ["fetch", "archives"])


def test_a_file_comes_from_its_commit_once(server, tmp_path):
    assert (fetch().exit_code, fetch().exit_code) == (0, 0)
    assert server.asked == ["/cissieAB/pytorch-paradnn/dd9ab7d16ebed096c236a2839933faca5257910c/results/fc_T4.csv"]
    assert (tmp_path / "archives" / "jlab" / "fc_T4.csv").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [(200, CONTENT[:100], "cut short"), (200, CONTENT.upper(), "checksum"), (404, CONTENT, "404")],
    ids=["short", "checksum", "missing"],
)
def test_a_bad_download_is_refused_and_leaves_nothing(server, tmp_path, status, body, cause):
    server.status, server.body = status, body
    done = fetch()
    assert done.exit_code == 1
    assert cause in done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_being_offline_is_one_line_for_everything(server):
    server.shutdown()
    server.server_close()
    done = CliRunner().invoke(main, ["fetch"])
    assert done.exit_code == 1
    assert done.stderr.splitlines() == [
        "archives, fashion_mnist, tf_flowers: Cannot reach 127.0.0.1; run `studylib fetch` when online."
    ]


@pytest.mark.slow
def test_a_download_from_a_notebook_raises_no_warning(server, tmp_path):
    url = f"{archives.HOST}/file"
    cell = f"from studylib import downloads, paths\ndownloads.download({url!r}, None, paths.cache() / 'file');"
    notebook = nbformat.read(paths.NOTEBOOKS / "claims.ipynb", 4)
    notebook.cells = [nbformat.v4.new_code_cell(cell)]
    assert papermill.execute_notebook(notebook, None, progress_bar=False).cells[0].outputs == []
    assert (tmp_path / "file").read_bytes() == CONTENT
