"""The catalogue of known devices, and matching the names that tools print to it."""

import csv
import re
from functools import cache

from studylib import paths

# Variants such as the "RTX 6000 Ada" or "RTX 3090 Ti" share a number with a listed card, but not its speed.
_OTHER_CARD = r"(?! ?(?:ada|ti\b|d\b|laptop|mobile|super|blackwell))"


@cache
def catalogue() -> dict[str, dict[str, str]]:
    with (paths.PUBLISHED / "devices.csv").open(encoding="utf-8") as file:
        return {row["device"]: row for row in csv.DictReader(file)}


@cache
def identify(name: str) -> tuple[str, str]:
    """(id, name to show). A device that the catalogue lacks keeps its own name as both."""
    words = " ".join(re.sub(r"[-_]", " ", name.lower()).split())
    for device, entry in catalogue().items():
        pattern = entry["pattern"] and entry["pattern"] + _OTHER_CARD
        if name.lower() in (device, entry["name"].lower()) or (
            pattern and " mig " not in words and re.search(rf"(?:\b|(?<=gtx)|(?<=rtx)){pattern}\b", words)
        ):
            return device, entry["name"]
    return name, name


def kind(device: str) -> str | None:
    return catalogue().get(device, {}).get("kind")
