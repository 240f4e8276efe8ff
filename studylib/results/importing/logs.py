"""Logs of `tf_cnn_benchmarks`."""

import re
from pathlib import Path

from studylib.errors import StudyError, tell
from studylib.results.importing.entries import Defaults, entry
from studylib.results.rows import Row

_START = re.compile(r"^[ \t]*TensorFlow:[ \t]+\S+[ \t]*\n\s*Model:", re.MULTILINE)
_DEVICE = re.compile(r"\bname: ([^,\n]{1,80}?)(?:,| computeCapability| major:)")


def is_log(text: str) -> bool:
    return bool(_START.search(_plain(text)))


def _plain(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text).replace("\u00a0", " ")


def read(path: Path, text: str, defaults: Defaults) -> list[Row]:
    """A row for each run in the log."""
    text = _plain(text)
    starts = [found.start() for found in _START.finditer(text)]
    rows, previous_end = [], 0
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        where = f"{path}, line {text.count(chr(10), 0, start) + 1}"
        total = re.search(r"total images/sec:[ \t]*(\d+\.\d+)[ \t]*(?:\n|$)", text[start:end])
        if not total or not float(total[1]):
            raise StudyError(f"{where}: this run has no 'total images/sec', so it did not finish. Import a whole log.")
        # A run's command line and its cards are printed before its header.
        whole_run = text[previous_end : (previous_end := start + total.end())]
        rows.append(_run(where, text[start:end], whole_run, float(total[1]), defaults))
    if not all(row.get("precision") for row in rows):
        tell(f"{path} does not state its precision, which is left unknown. To give it: --precision")
    return rows


def _run(where: str, report: str, whole_run: str, rate: float, defaults: Defaults) -> Row:
    def field(pattern: str, name: str) -> str:
        if found := re.search(rf"^[ \t]*{pattern}", report, re.MULTILINE):
            return found[1].strip()
        raise StudyError(f"{where}: the run's header has no {name}. Import a whole log.")

    if "train" not in (mode := field(r"Mode:(.*)", "Mode")).lower():
        raise StudyError(f"{where}: its mode is {mode!r}, which is not training. Import a training log.")
    total = int(field(r"Batch size:[ \t]*([1-9]\d*) global", "global batch size"))
    each = int(field(r"([1-9]\d*)(?:\.0)? per device", "batch size per device"))
    names = set(_DEVICE.findall(whole_run)) if "gpu" in field(r"Devices:(.*)", "Devices").lower() else set()
    if not (device := names.pop() if len(names) == 1 else defaults.device):
        raise StudyError(
            f"{where}: the log names {'several kinds of' if names else 'no'} device. Give one with --device."
        )
    flag = re.search(r"--(no)?use_fp16(?:=(\w+))?", whole_run)
    stated = flag and ("float32" if flag[1] or (flag[2] or "").lower() in ("false", "0") else "mixed_float16")
    return entry(
        device, field(r"Model:(.*)", "Model"), {}, max(1, total // each), each, examples_per_second=rate,
        precision=stated or defaults.precision,
        data="synthetic" if "synthetic" in field(r"Dataset:(.*)", "Dataset") else "real", backend="tensorflow",
        software=f"TensorFlow {field(r'TensorFlow:(.*)', 'version')}", series="tf_cnn_benchmarks",
    )  # fmt: skip
