"""What a notebook opens: its checked parameters, and the rows that its chapter draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from studylib import paths, studies
from studylib.report.blocks import Block, note
from studylib.results import prices, published, table
from studylib.running.bench import LocalBench
from studylib.studies import parameters
from studylib.studies.protocol import carry_out

# The one workload that every chapter can set beside published figures, whichever of them measured it.
BRIDGE_MODEL = "resnet50"


def open_study(name: str, namespace: Mapping[str, object]) -> "Study":
    """Checks the notebook's parameters, measures what is not stored (if `train`), and reads the store."""
    protocol = studies.protocol(name)
    options = parameters.parse(protocol.parameters, parameters.in_namespace(namespace))
    problems: tuple[str, ...] = ()
    if options["train"] and protocol.plan:
        with LocalBench(Path(options["out"]), options["force"]) as bench:
            carry_out(name, protocol, options, bench)
            problems = tuple(bench.problems)
    stored, reference = (
        table.for_report(table.stored(folder), options["profile"])
        for folder in (Path(options["out"]) / "results", paths.REFERENCE)
    )
    return Study(name, options, stored, reference, problems)


@dataclass(frozen=True)
class Study:
    name: str
    options: parameters.Options
    stored: pd.DataFrame
    reference: pd.DataFrame
    problems: tuple[str, ...] = ()

    def chapter(self, name: str) -> "Study":
        """Another chapter's view of the same results."""
        return Study(name, self.options, self.stored, self.reference)

    @cached_property
    def uses_reference(self) -> bool:
        return not (self.stored.study == self.name).any() and (self.reference.study == self.name).any()

    @cached_property
    def rows(self) -> pd.DataFrame:
        """This chapter's measured and imported rows, from every machine."""
        both = table.join([self.stored, self.reference]).drop_duplicates("id") if self.uses_reference else self.stored
        shared = (both.study == "") | ((both.model == BRIDGE_MODEL) & (both.data == "synthetic"))
        relevant = both.model.isin(studies.protocol(self.name).models) & (both.task == "throughput")
        return both[(both.study == self.name) | (shared & relevant)].reset_index(drop=True)

    def task(self, task: str) -> pd.DataFrame:
        return self.rows[self.rows.task == task]

    @cached_property
    def published(self) -> pd.DataFrame:
        return published.throughput()

    @cached_property
    def throughput(self) -> pd.DataFrame:
        """The chapter's own throughput rows, then the published ones."""
        return table.join([self.task("throughput"), self.published])

    @cached_property
    def prices(self) -> pd.DataFrame:
        return prices.load(self.options["prices"])

    def ordered(self, ours: Block, theirs: Block) -> Block:
        """Published figures lead when no accelerator was measured."""
        measured = self.rows[self.rows.status == "ok"]
        return ours + theirs if measured.device_kind.isin(["gpu", "tpu"]).any() else theirs + ours

    def provenance(self) -> Block:
        """What a reader must know before any number: an unusable GPU, and whose results these are."""
        notes = [note(problem) for problem in self.problems]
        if self.uses_reference:
            notes.append(
                note(
                    "You have not run this chapter, so its measured rows are the project's reference run. "
                    f"To measure your own machine: studylib run {self.name}"
                )
            )
        if (self.rows.profile == "smoke").any():
            notes.append(note("The smoke profile only tests that the code runs. Its timings mean little."))
        return sum(notes, Block())
