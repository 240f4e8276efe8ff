"""The catalogue of known devices, and matching the names that tools print to it."""

import csv
import re
from functools import cache

from studylib import paths

# Variants such as the "RTX 6000 Ada" or "RTX 3090 Ti" share a number with a listed card, but not its speed.
_OTHER_CARD = r"(?! ?(?:ada|ti\b|d\b|laptop|mobile|super|blackwell))"
_PATTERNS = {
    "k80": r"k80",
    "gtx-1080-ti": r"1080 ?ti",
    "p100": r"p100",
    "v100": r"v100",
    "t4": r"t4",
    "rtx-2080-ti": r"2080 ?ti",
    "rtx-5000": r"(?:quadro )?rtx ?5000" + _OTHER_CARD,
    "rtx-6000": r"(?:quadro )?rtx ?6000" + _OTHER_CARD,
    "titan-rtx": r"titan rtx",
    "rtx-3090": r"(?:rtx ?)?3090" + _OTHER_CARD,
    "rtx-4090": r"(?:rtx ?)?4090" + _OTHER_CARD,
    "l4": r"l4",
    "a100": r"a100",
    "h100": r"h100",
    "tpu-v2-8": r"tpu ?v2(?: 8)?$",
    "tpu-v3-8": r"tpu ?v3(?: 8)?$",
    "tpu-v5e-8": r"tpu ?(?:v5e|v5 lite|v5litepod)(?: 8)?$",
}


@cache
def catalogue() -> dict[str, dict[str, str]]:
    with (paths.PUBLISHED / "devices.csv").open(encoding="utf-8") as file:
        return {row["device"]: row for row in csv.DictReader(file)}


@cache
def identify(name: str) -> tuple[str, str]:
    """(id, name to show). A device that the catalogue lacks keeps its own name as both."""
    words = " ".join(re.sub(r"[-_]", " ", name.lower()).split())
    for device, entry in catalogue().items():
        pattern = _PATTERNS.get(device)
        if name.lower() in (device, entry["name"].lower()) or (
            pattern and " mig " not in words and re.search(rf"(?:\b|(?<=gtx)|(?<=rtx)){pattern}\b", words)
        ):
            return device, entry["name"]
    return name, name


def kind(device: str) -> str | None:
    return catalogue().get(device, {}).get("kind")
