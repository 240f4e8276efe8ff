"""What a claim is made of, and the one rule that turns its checks into a verdict."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd

ABOUT = 0.2
Figures = Mapping[str, float]  # what was compared, and the value found


@dataclass(frozen=True)
class Evidence:
    rows: pd.DataFrame
    prices: pd.DataFrame  # for costing the rows
    stated: Mapping[str, float] = field(default_factory=dict)  # figures that are no rows: archives' aggregates, prices


@dataclass(frozen=True)
class Rule:
    text: str
    passes: Callable[[float], bool]


def about(value: float) -> Rule:
    return Rule(f"about {value:g}", lambda found: abs(found - value) <= ABOUT * value)


def above(value: float) -> Rule:
    return Rule(f"above {value:g}", lambda found: found > value)


def below(value: float) -> Rule:
    return Rule(f"below {value:g}", lambda found: found < value)


def between(low: float, high: float) -> Rule:
    return Rule(f"{low:g} to {high:g}", lambda found: low <= found <= high)


@dataclass(frozen=True)
class Part:
    """One testable statement within a claim."""

    quantity: str
    rule: Rule
    measure: Callable[[Evidence], Figures]
    stated: str = ""  # its key in `Evidence.stated`


@dataclass(frozen=True)
class Claim:
    id: str
    text: str
    hardware: tuple[str, ...]  # the study's own accelerators, which independent evidence must share
    needs: str  # what would settle it
    parts: tuple[Part, ...]


def claims_on(*hardware: str) -> Callable[..., Claim]:
    """Makes a study's claims, each from its id, its text, what would settle it, and its parts."""
    return lambda claim_id, text, needs, *parts, on=hardware: Claim(claim_id, text, on, needs, parts)


def checks(claim: Claim, evidence: Evidence) -> pd.DataFrame:
    """A row for each figure that the evidence gives for a part of the claim."""
    found = []
    for part in claim.parts:
        figures = dict(part.measure(evidence)) if len(evidence.rows) else {}
        if part.stated in evidence.stated:
            figures[""] = evidence.stated[part.stated]
        found += [
            (part.quantity, part.rule.text, on, value, bool(part.rule.passes(value)))
            for on, value in figures.items()
            if math.isfinite(value)
        ]
    return pd.DataFrame(found, columns=["quantity", "rule", "on", "value", "passes"])


def verdict(found: pd.DataFrame) -> str:
    if found.empty:
        return "not tested"
    return "holds" if found.passes.all() else "mixed" if found.passes.any() else "does not hold"
