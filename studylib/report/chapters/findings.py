"""The opening page: each chapter's answer, and the figures that say most."""

import importlib

from studylib import studies
from studylib.analysis.repeats import RATE
from studylib.report import blocks, sections, words
from studylib.report.blocks import Block, link, note
from studylib.report.chapters import tpu_vs_v100
from studylib.report.study import Study
from studylib.running import hardware
from studylib.running.workers import Workers

MOST_LISTED = 500
QUESTIONS = {
    "tpu_vs_v100": "What does it cost to reach a target loss?",
    "cpu_gpu_tpu": "How does one program fare on a CPU, a GPU and a TPU?",
    "p100_vs_1080ti": "Is a data-centre card worth its price?",
    "mixed_precision": "What do precision, batch size and more cards buy?",
    "paradnn": "Which models suit which hardware?",
    "your_model": "Where should I train my own model?",
    "claims": "Do the studies' claims hold?",
}


def provenance(study: Study) -> Block:
    with Workers() as workers:
        notes = [note(problem) for problem in hardware.detect(workers).problems]
    borrowed = [name for name in studies.EXPERIMENTS if study.chapter(name).uses_reference]
    if borrowed:
        notes.append(
            note(
                f"Measured rows for {words.listing(borrowed)} are the project's reference run, on "
                f"{words.listing(study.reference.device_name)}. To measure your own machine: make book"
            )
        )
    if study.options["profile"] == "smoke":
        notes.append(note("This book was built with the smoke profile, whose timings mean little."))
    return sum(notes, Block())


def speed(study: Study) -> Block:
    return sections.bridge(study.chapter("p100_vs_1080ti"))


def cost(study: Study) -> Block:
    return tpu_vs_v100.cost_figure(study)


def machines(study: Study) -> Block:
    """Every machine in the store, and the rows that no notebook asked for: they may fit no chapter."""
    rows = study.stored if len(study.stored) else study.reference
    counts = rows.groupby(["device_name", "origin", "source"], as_index=False).agg(trials=("id", "size"))
    columns = {
        "setup": "Device",
        "workload": "Model",
        "format": "Precision",
        "batch_size": "Batch",
        "status": "Status",
        RATE: "Examples/s",
    }
    others = words.labelled(rows[(rows.study == "") & (rows.task == "throughput")].tail(MOST_LISTED))
    return blocks.table(
        counts, {"device_name": "Device", "source": "Machine", "trials": "Results"}, "The machines behind this book."
    ) + blocks.table(
        others, columns, f"Results of studylib measure and studylib import, the latest {MOST_LISTED} at most."
    )


def answers(study: Study) -> Block:
    page = Block()
    for name, question in QUESTIONS.items():
        chapter = importlib.import_module(f"studylib.report.chapters.{name}")
        heading = Block(f'<p class="study-question">{link(question, f"{name}.html").html}</p>')
        page += heading + chapter.answer(study.chapter(name))
    return page
