"""Keeping a benchmark's figures for the book, with the machine that they were measured on."""

import json
from typing import Any

import click
import method_page

from studylib.running import hardware
from studylib.running.bench import Bench
from studylib.trial import BACKENDS

save_option = click.option("--save", "to_book", is_flag=True, help="Replace the figures that the book shows.")


def about_this_run(bench: Bench) -> dict[str, Any]:
    machine = bench.hardware.machine
    versions = {name: version for backend in BACKENDS for name, version in hardware.software(backend).items()}
    return {"cpu": machine.cpu, "cpu_cores": machine.cpu_cores, "software": versions}


def save(name: str, figures: dict[str, Any]) -> None:
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    (method_page.FIGURES / f"{name}.json").write_text(json.dumps(rounded, indent=1) + "\n")
    method_page.rewrite([name])
