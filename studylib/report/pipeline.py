"""From the command line to the book: check everything, execute the notebooks, build the pages."""

import contextlib
import io
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from studylib import host, paths, studies
from studylib.errors import StudyError, one_of, tell, writing
from studylib.fetching import fetch_all
from studylib.report.book import build_book
from studylib.results import archives
from studylib.results.store import Store
from studylib.running.bench import Bench
from studylib.running.benches import open_benches, side_by_side
from studylib.studies import parameters
from studylib.studies.parameters import Options
from studylib.studies.protocol import carry_out, estimate, target_for


def run_and_build(
    out: Path, to_train: Sequence[str] | None, given: Mapping[str, object], cluster: Path | None = None
) -> Path:
    """Trains the named notebooks (None: all), draws the rest from the store, and returns the book's first page."""
    names = studies.EXPERIMENTS if to_train is None else [Path(name).stem for name in to_train]
    options = _options({**given, "out": out.resolve()}, [one_of("notebook", n, studies.NOTEBOOKS) for n in names])
    Store(out / "results").check_writable()
    training = [name for name in studies.EXPERIMENTS if options[name]["train"]]
    if training:
        with open_benches(out, options[training[0]]["force"], cluster) as benches:
            for bench in benches:
                _check_plans({name: options[name] for name in training}, bench)
            if "paradnn" in training and not archives.available():
                fetch_all(["archives"])
            if cluster:
                side_by_side(lambda bench: _train_through_slurm(training, options, bench), benches)
                options, training = {name: chosen | {"train": False} for name, chosen in options.items()}, []
    # Papermill runs in a thread even alone: on the main one it would take Ctrl-C for itself.
    for batch in (*([name] for name in training), [name for name in options if name not in training]):
        side_by_side(lambda name: _execute(name, options[name], out), batch, min(4, host.usable_cores()))
    return build_book(out)


def _options(given: Mapping[str, object], to_train: Sequence[str]) -> dict[str, Options]:
    """Each notebook's parameters. One that no chosen notebook takes is refused."""
    own = {name: studies.protocol(name).parameters for name in studies.NOTEBOOKS}
    chosen = to_train or studies.NOTEBOOKS
    for parameter in given:
        one_of(
            "notebook parameter", parameter, dict.fromkeys([*parameters.COMMON, *(p for n in chosen for p in own[n])])
        )
    options = {}
    for name in studies.NOTEBOOKS:
        taken = {
            p: value for p, value in given.items() if p in parameters.COMMON or (name in chosen and p in own[name])
        }
        options[name] = parameters.parse(own[name], taken)
        options[name]["train"] &= name in to_train
    return options


def _check_plans(options: Mapping[str, Options], bench: Bench) -> None:
    """Plans every notebook, so that a mistake in the last is refused before the first trains."""
    for name, chosen in options.items():
        plan = studies.protocol(name).plan
        assert plan
        with contextlib.redirect_stderr(io.StringIO()):  # the notebook will say the same
            trials = plan(target_for(name, bench, chosen), chosen)
        if chosen["profile"] == "full":
            tell(estimate(name, trials))


def _train_through_slurm(names: Sequence[str], options: Mapping[str, Options], bench: Bench) -> None:
    for name in names:
        carry_out(name, studies.protocol(name), options[name], bench)


def _execute(name: str, options: Options, out: Path) -> None:
    import papermill

    executed = out / "notebooks" / f"{name}.ipynb"
    tell(f"{'Running' if options['train'] else 'Drawing'} {name}")
    start = time.monotonic()
    try:
        with writing(executed.parent):
            executed.parent.mkdir(parents=True, exist_ok=True)
            papermill.execute_notebook(
                paths.NOTEBOOKS / f"{name}.ipynb",
                executed,
                {parameter: value for parameter, value in options.items() if value is not None},
                progress_bar=False,
                stderr_file=sys.stderr if options["train"] or name == "findings" else None,
                request_save_on_cell_execute=False,
                extra_arguments=["--log-level=CRITICAL", "--HistoryManager.enabled=False"],
            )
    except papermill.PapermillExecutionError as error:
        if error.ename == StudyError.__name__:
            raise StudyError(error.evalue) from error
        raise StudyError(
            f"{name} failed with {error.ename}: {error.evalue}. Results are stored; {executed} has the traceback."
        ) from error
    if options["train"]:
        tell(f"Finished {name} in {time.monotonic() - start:.0f} s")
