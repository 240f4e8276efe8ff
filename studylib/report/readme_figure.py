"""Redraws the README's figure, which is the first page's cost figure for the reference run."""

import base64
import re
import tempfile

from studylib import paths
from studylib.report.chapters import findings
from studylib.report.study import open_study

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as nothing_stored:
        drawn = findings.cost(open_study("findings", {"out": nothing_stored}))
    (encoded,) = re.findall(r'data:image/png;base64,([^"]*)', drawn.html)
    (paths.ROOT / ".github" / "cost.png").write_bytes(base64.b64decode(encoded))
