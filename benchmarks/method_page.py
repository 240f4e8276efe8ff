"""Writes the saved benchmark figures, and what follows from them, into the method chapter."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from studylib import paths
from studylib.drawing.words import listing

FIGURES = Path(__file__).with_name("figures")
PAGE = paths.BOOK / "method.md"
OVER_FIT, SMALL_OVER_FIT, OVER_PYTORCH, OF_PEAK, ISOLATION_S = 1.5, 3, 1.25, 0.85, 0.5
FALSE_ALARMS, DETECTED = 0.1, 0.9


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headings, ["---"] * len(headings), *rows))


def ranged(figures: dict[str, Any], name: str, form: str = "{:.2f}x") -> str:
    value, low, high = (form.format(figures[name + end]) for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def met(condition: bool) -> str:
    return "met" if condition else "**missed**"


def machine(figures: dict[str, Any]) -> str:
    versions = figures["software"]
    return (
        f"{figures['cpu_cores']} cores ({figures['cpu']}), with TensorFlow {versions['tensorflow']}, "
        f"JAX {versions['jax']} and Keras {versions['keras']}"
    )


def peers(found: dict[str, Any]) -> str:
    models = found["models"]
    small = [model for model in models if model["name"].startswith("Small")]
    least, least_small = (min(group, key=lambda model: model["vs_fit"]) for group in (models, small))
    targets = [
        ("Over `model.fit`, geometric mean", ranged(found, "vs_fit"), f"{OVER_FIT}x", found["vs_fit"] >= OVER_FIT),
        (
            "Over `model.fit`, least of the small models",
            ranged(least_small, "vs_fit"),
            f"{SMALL_OVER_FIT}x",
            least_small["vs_fit"] >= SMALL_OVER_FIT,
        ),
        ("Over `model.fit`, least of all", ranged(least, "vs_fit"), "1x", least["vs_fit"] >= 1),
        (
            "Over PyTorch eager, geometric mean",
            ranged(found, "vs_pytorch"),
            f"{OVER_PYTORCH}x",
            found["vs_pytorch"] >= OVER_PYTORCH,
        ),
        (
            "Best large FC step, over NumPy's matrix product",
            ranged(found, "fraction_of_peak", "{:.0%}"),
            f"{OF_PEAK:.0%}",
            found["fraction_of_peak"] >= OF_PEAK,
        ),
        ("Isolating a trial", f"{found['isolation_s']:.2f} s", f"{ISOLATION_S} s", found["isolation_s"] <= ISOLATION_S),
    ]
    each = [
        (
            f"{model['name']}, batch {model['batch_size']}",
            model["mode"],
            f"{model['step_ms']:,.1f}",
            ranged(model, "vs_fit"),
            ranged(model, "vs_pytorch"),
            f"{model['share_in_products']:.0%}",
        )
        for model in models
    ]
    heavy = [model["share_in_products"] for model in models if model["share_in_products"] > 0.5]
    behind = [model["name"] for model in models if model["vs_pytorch"] < 1]
    return "\n\n".join(
        [
            f"Measured on {machine(found)}, against PyTorch {found['pytorch']}. "
            f"Brackets hold the range over {found['rounds']} rounds.",
            table(("Measure", "Reached", "Target", "Outcome"), ((*row, met(reached)) for *row, reached in targets)),
            table(("Model", "Best mode", "Step (ms)", "Over `fit`", "Over PyTorch", "In products"), each),
            "The last column is a profile of our TensorFlow step without XLA: the share of op time in matrix products "
            f"and convolutions. In {len(heavy)} of the {len(models)} models it is over half, and up to "
            f"{max(heavy):.0%}. `fit` calls the same kernels, so no loop can gain much there."
            + (f" PyTorch is ahead on: {listing(behind)}." if behind else ""),
        ]
    )


def trust(found: dict[str, Any]) -> str:
    def outcome(count: int, of: int, least: float, most: float) -> str:
        return f"{count} of {of} ({count / of:.0%}), {met(least <= count / of <= most)}"

    rows = [
        (row["repeats"], outcome(*row["false_alarms"], 0, FALSE_ALARMS), outcome(*row["detected"], DETECTED, 1))
        for row in found["by_repeats"]
    ]
    headings = (
        "Repeats a side",
        f"Called different from itself (at most {FALSE_ALARMS:.0%})",
        f"Slowdown found (at least {DETECTED:.0%})",
    )
    return (
        f"Measured on {machine(found)}. The slower twin's step took {found['slowdown']:.1%} longer, and runs of one "
        f"configuration had a standard deviation of {found['spread_between_runs']:.0%}.\n\n{table(headings, rows)}"
    )


def library_models(found: dict[str, Any]) -> str:
    rows = [
        (
            f"`{row['model']}`",
            f"{row['parameters']:,}",
            f"{row['parameters'] / row['published_parameters'] - 1:+.1%}",
            f"{row['flops_over_formula'] - 1:+.1%}",
            f"{row['over_plain_loop']:.2f}x ± {row['standard_error']:.2f}",
            f"{row['in_user_time']:.2f}x",
        )
        for row in found["models"]
    ]
    headings: tuple[str, ...] = (
        "Model",
        "Parameters",
        "Against the published count",
        "FLOPs against the formula",
        "Over a plain loop",
    )
    headings += ("The same, in user time",)
    about = f"{found['cpu_cores']} cores ({found['cpu']}), with PyTorch {found['software']['torch']}"
    return f"Measured on {about}. ± is the standard error of {found['pairs']} pairs of processes.\n\n{table(headings, rows)}"


def estimates(found: dict[str, Any]) -> str:
    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.1%}"

    def cells(row: dict[str, Any]) -> list[object]:
        sealed = f"{share(row['sealed_median'])} of {row['sealed_runs']:,}" * bool(row["sealed_runs"])
        counts = f"{row['runs']:,}", row["untraced"]
        return [row["split"], *counts, share(row["median"]), share(row["mean"]), sealed, share(row["inside"])]

    headings = "Runs", "Not traced", "Median error", "Mean error", "Median, sealed runs", "Inside the 90% interval"
    return (
        f"{table(('Left out', *headings), map(cells, found['splits']))}\n\n"
        f"Runs that fitted their card and are said not to: {found['said_not_to_fit']}. Each whole source:\n\n"
        f"{table(('Source', *headings), map(cells, found['sources']))}"
    )


def current_page() -> str:
    page = PAGE.read_text()
    for render in (peers, trust, library_models, estimates):
        start, end = f"<!-- Written from benchmarks/figures/{render.__name__}.json -->", "<!-- End -->"
        figures = json.loads((FIGURES / f"{render.__name__}.json").read_text())
        old = re.search(f"{start}.*?{end}", page, re.DOTALL)
        assert old, f"{PAGE} has lost the line {start}"
        page = page.replace(old[0], f"{start}\n\n{render(figures)}\n\n{end}")
    return page


def rewrite() -> None:
    PAGE.write_text(current_page())


if __name__ == "__main__":
    rewrite()
