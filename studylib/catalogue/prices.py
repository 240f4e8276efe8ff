"""Prices: the user's own, then the published defaults."""

from pathlib import Path
from typing import Any

import pandas as pd

from studylib import spreadsheet
from studylib.catalogue import cited, devices
from studylib.errors import StudyError

_KINDS = {
    "on_demand_hour": ("on demand", "on demand per hour", "hourly", "usd per hour"),
    "preemptible_hour": ("preemptible", "preemptible per hour", "spot"),
    "purchase": ("purchase price", "buy"),
}
_HEADINGS = {"device": ("gpu", "card", "hardware"), "kind": (), "usd": ("price", "price usd"), **_KINDS}
_KIND_BY_KEY = {spreadsheet.key(name): kind for kind, others in _KINDS.items() for name in (kind, *others)}


def load(own: str | Path | list[dict[str, Any]] | None = None) -> pd.DataFrame:
    """The first price listed for a device wins, so the user's come first."""
    defaults = cited.read("prices")
    if not own:
        return defaults
    return pd.concat([pd.DataFrame(own) if isinstance(own, list) else read(Path(own)), defaults], ignore_index=True)


def read(path: Path) -> pd.DataFrame:
    """Either `device, kind, usd`, or a row a device with a column for each kind."""
    prices: dict[tuple[str, str], float] = {}
    for line in spreadsheet.read_table(path, _HEADINGS, ["device"], ["usd", *_KINDS]):
        device, _ = devices.identify(line.text("device", required=True))
        given = {kind: line.value(kind, zero=True) for kind in _KINDS}
        if "usd" in line.cells and "kind" not in line.cells:
            raise StudyError(
                f"{path}: the header gives a price of no stated kind. "
                f"Add a column kind, or head the price with one of: {', '.join(_KINDS)}."
            )
        if "kind" in line.cells:
            if not (named := _KIND_BY_KEY.get(spreadsheet.key(line.text("kind")))):
                raise line.refuse(f"kind is {line.text('kind')!r}. Choose from: {', '.join(_KINDS)}.")
            given[named] = line.value("usd", required=True, zero=True)
        for kind, usd in given.items():
            if usd is not None and prices.setdefault((device, kind), usd) != usd:
                raise line.refuse(f"{device} already has another {kind} price. Keep one.")
    if not prices:
        raise StudyError(f"{path} holds no price. Give the columns device, kind and usd.")
    rows = [{"device": device, "kind": kind, "usd": usd} for (device, kind), usd in prices.items()]
    return pd.DataFrame(rows).assign(source="your prices", series="", origin="imported")
