"""Prices: the user's own, then the published defaults."""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from studylib import spreadsheet
from studylib.catalogue import cited, devices
from studylib.errors import StudyError

_KINDS: dict[str, tuple[str, ...]] = {
    "on_demand_hour": ("on demand", "on demand per hour", "hourly", "usd per hour"),
    "preemptible_hour": ("preemptible", "preemptible per hour", "spot"),
    "purchase": ("purchase price", "buy"),
}
_KINDS = {kind: (*names, *(f"{name} usd" for name in (kind, *names))) for kind, names in _KINDS.items()}
_HEADINGS = {
    "device": ("gpu", "card", "hardware"),
    "kind": (),
    "currency": (),
    "n_devices": (*devices.COUNT_HEADINGS, "count"),
    "usd": ("price", "price usd"),
    **_KINDS,
}
_KIND_BY_KEY = {spreadsheet.key(name): kind for kind, others in _KINDS.items() for name in (kind, *others)}

_OTHER_CURRENCY = re.compile(
    r"[\u00a3\u00a5\u20a0-\u20cf\u5143\u5186]|\b(?!US)[A-Z]{1,2}\$"
    r"|(?<![^\W_])(?i:eur(?:os?)?|gbp|pounds|jpy|yen|cny|rmb|yuan|inr|rupees|rs|cents|francs|pesos|kron(?:or|er)"
    r"|(?:canadian|australian|singapore|hong kong|new zealand|taiwan) dollars?"
    r"|chf|cad|aud|nzd|sek|nok|dkk|kr|pln|z\u0142|czk|huf|brl|mxn|krw|rub|sgd|hkd|twd|zar|ils|aed)(?![^\W_]|-\w)"
)


def load(own: str | Path | list[dict[str, Any]] | None = None) -> pd.DataFrame:
    """The first price listed for a device wins, so the user's come first."""
    defaults = cited.read("prices")
    if not own:
        return defaults
    return pd.concat([pd.DataFrame(own) if isinstance(own, list) else read(Path(own)), defaults], ignore_index=True)


def read(path: Path) -> pd.DataFrame:
    """Either `device, kind, usd`, or a column for each kind. The price of several cards is divided among them."""
    for sheet, text in spreadsheet.sheets(path):
        if found := _OTHER_CURRENCY.search(text):
            number = text.count("\n", 0, found.start()) + 1
            raise StudyError(
                f"{sheet}, line {number}: it names the currency {found[0]}, and studylib has no rates of exchange. "
                "Give the prices in US dollars."
            )
    prices: dict[tuple[str, str], float] = {}
    for line in spreadsheet.read_table(path, _HEADINGS, ["device"], ["usd", *_KINDS]):
        count, name = devices.counted(line.text("device", required=True))
        device, count = devices.identify(name)[0], line.count(count)
        if line.text("currency").upper() not in ("", "$", "USD", "US$"):
            raise line.refuse(f"the currency is {line.text('currency')}. Give the prices in US dollars.")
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
            if usd is not None and not math.isclose(prices.setdefault((device, kind), usd / count), usd / count):
                raise line.refuse(f"{device} already has another {kind} price. Keep one.")
    if not prices:
        raise StudyError(f"{path} holds no price. Give the columns device, kind and usd.")
    rows = [{"device": device, "kind": kind, "usd": usd} for (device, kind), usd in prices.items()]
    return pd.DataFrame(rows).assign(source="your prices", series="", origin="imported")
