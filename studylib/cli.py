"""The `studylib` command. Each command imports what it needs, so that `--help` is instant."""

import os
from pathlib import Path
from typing import Any

import click

from studylib.errors import StudyError, listed, tell
from studylib.models.catalogue import OPTIMIZERS
from studylib.profiles import PROFILES
from studylib.trial import BACKENDS, ORIGINS, PRECISIONS


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StudyError as error:
            tell(f"Error: {error}")
            ctx.exit(2)
        except KeyboardInterrupt:
            tell("Interrupted. Finished trials are stored; the same command resumes.")
            os._exit(130)  # without waiting for a notebook: its kernel and workers end when this process does


out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="output",
    show_default=True,
    help="The folder for results, notebooks and the book.",
)
profile_option = click.option(
    "--profile", type=click.Choice(list(PROFILES)), default="quick", show_default=True, help="How long to measure."
)
parameter_option = click.option(
    "-p", "--parameter", "parameters", nargs=2, multiple=True, metavar="NAME VALUE", help="A notebook parameter."
)
force_option = click.option("--force", is_flag=True, help="Measure again what is already stored.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
device_option = click.option("--device", metavar="cpu|gpu:N|tpu", help="[default: an accelerator, if there is one]")

slurm_option = click.option(
    "--slurm", type=click.Path(dir_okay=False, path_type=Path), help="Send the trials to the nodes in this cluster.yml."
)


def model_options(command: Any) -> Any:
    """What a model of the user's own may need."""
    for option in (
        click.option("--optimizer", type=click.Choice(OPTIMIZERS), help="[default: the model's own]"),
        click.option("--loss", metavar="NAME", help="For a model that is not compiled."),
        click.option(
            "--input-shape", multiple=True, metavar="N,N[:int32]", help="Of one example; once for each input."
        ),
        click.option("--custom-objects", metavar="FILE.py", help="Defines a .keras file's own layers and losses."),
    ):
        command = option(command)
    return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="studylib")
def main() -> None:
    """Measure what this machine can train, and set it beside published CPUs, GPUs and TPUs."""


@main.command()
@click.argument("notebooks", nargs=-1)
@profile_option
@parameter_option
@force_option
@slurm_option
@out_option
def run(
    notebooks: tuple[str, ...],
    profile: str,
    parameters: tuple[tuple[str, str], ...],
    force: bool,
    slurm: Path | None,
    out: Path,
) -> None:
    """Run the experiments (all, or NOTEBOOKS), then build the book."""
    from studylib.report.pipeline import run_and_build

    given = {"profile": profile, "force": force, **dict(parameters)}
    click.echo(run_and_build(out, notebooks or None, given, slurm))


@main.command()
@profile_option
@parameter_option
@out_option
def book(profile: str, parameters: tuple[tuple[str, str], ...], out: Path) -> None:
    """Build the book from stored results. Trains nothing."""
    from studylib.report.pipeline import run_and_build

    click.echo(run_and_build(out, (), {"profile": profile, **dict(parameters)}))


@main.command()
@click.argument("model")
@click.option("--set", "knobs", multiple=True, metavar="KNOB=V,V", help="Values for one of the model's knobs.")
@click.option("--batch-size", default="64", show_default=True, metavar="N,N", help="For each device.")
@click.option("--precision", default="float32", show_default=True, metavar="P,P", help=", ".join(PRECISIONS))
@click.option("--backend", type=click.Choice(BACKENDS), help="[default: tensorflow; jax on a TPU]")
@device_option
@click.option("--replicas", metavar="N,N", help="Copies of the model: cards, TPU cores or pinned CPU cores.")
@click.option("--xla/--no-xla", default=None, help="[default: what suits the model and device]")
@click.option("--repeats", default="1", show_default=True, metavar="N", help="Fresh processes for each trial.")
@click.option("--timeout", metavar="SECONDS", help="Stop a trial after this long. [default: by profile]")
@click.option("--memory-cap", metavar="GB", help="Stop a trial that holds more. [default: 80% of what is free]")
@model_options
@profile_option
@force_option
@slurm_option
@json_option
@out_option
def measure(model: str, knobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Time MODEL's training step at every combination of the settings.

    MODEL is fc, cnn, rnn, a real model such as resnet50, a .keras file, or file.py:function.
    """
    from studylib import measuring
    from studylib.results import export, table

    rows = measuring.stream(model, _knob_values(knobs), **options)
    if as_json:
        for row in rows:
            click.echo(next(export.to_json_lines(table.tidy([row]))))
    else:
        click.echo(export.to_text(table.tidy(rows)))


@main.command()
@click.argument("model")
@click.option("--examples", required=True, metavar="N", help="In the training set.")
@click.option("--epochs", required=True, metavar="E")
@click.option("--deadline", metavar="TIME", help="Such as 90m, 12h or 2d. [default: a day]")
@click.option("--prices", metavar="FILE", help="A table of your own prices.")
@click.option("--budget", default="120", show_default=True, metavar="SECONDS", help="For searching settings here.")
@click.option("--batch-size", metavar="N", help="What you use now. [default: 32, or less on a slow CPU]")
@click.option("--max-batch-size", metavar="N", help="The largest that you would accept. [default: 1024]")
@model_options
@click.option("--backend", type=click.Choice(BACKENDS), help="What you use now. [default: tensorflow]")
@device_option
@profile_option
@force_option
@json_option
@out_option
def advise(model: str, as_json: bool, **options: Any) -> None:
    """Say where and how to train MODEL: its time, cost and energy on each device."""
    from studylib import advising
    from studylib.results import export

    found = advising.advise(model, **options)
    click.echo("\n".join(export.to_json_lines(found.table())) if as_json else found.text())


@main.command("import")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--device", metavar="NAME", help="For a log that names none.")
@click.option("--precision", type=click.Choice(PRECISIONS), help="For a log or a table that states none.")
@out_option
def import_files(files: tuple[Path, ...], device: str | None, precision: str | None, out: Path) -> None:
    """Add results from elsewhere: result files and folders, executed notebooks, tables and logs."""
    from studylib.results.importing import Defaults, import_paths

    refused = False
    for outcome in import_paths(files, out, Defaults(device, precision)):
        refused |= bool(outcome.refusal)
        if outcome.refusal:
            tell(f"Error: {outcome.refusal}")
        else:
            click.echo(f"{outcome.path}: {outcome.added} added, {outcome.known} already stored.")
    if refused:
        raise SystemExit(2)


@main.command()
@click.argument("notebook")
@click.option("--accelerator", type=click.Choice(["cpu", "gpu", "tpu"]), default="gpu", show_default=True)
@click.option("--profile", type=click.Choice(list(PROFILES)), default="standard", show_default=True)
@parameter_option
@click.option("--user", envvar="KAGGLE_USERNAME", help="Your Kaggle name, for pushing. [default: $KAGGLE_USERNAME]")
@out_option
def kaggle(
    notebook: str, accelerator: str, profile: str, parameters: tuple[tuple[str, str], ...], user: str | None, out: Path
) -> None:
    """Write NOTEBOOK as one file that runs on Kaggle, with its kernel-metadata.json."""
    from studylib.report import kaggle_export

    click.echo(kaggle_export.export(notebook, accelerator, {"profile": profile, **dict(parameters)}, out, user))
    tell(
        "Upload the notebook by hand, or "
        + ("run `kaggle kernels push -p` on this folder." if user else "export again with --user to push it.")
    )


def _knob_values(assignments: tuple[str, ...]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for assignment in assignments:
        name, equals, given = assignment.partition("=")
        if not equals:
            raise StudyError(f"--set {assignment!r} has no value. Write it as KNOB=V,V, such as layers=4,8.")
        if "=" in given:
            raise StudyError(f"--set {assignment!r} names two knobs. Give --set once for each.")
        values.setdefault(name.strip(), []).extend(listed(f"--set {name}", given))
    return values


@main.command()
@click.option("--origin", type=click.Choice(ORIGINS), help="Only rows of this origin. [default: all]")
@click.option("--format", "style", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
@json_option
@out_option
def results(origin: str | None, style: str, as_json: bool, out: Path) -> None:
    """Print stored results and published figures."""
    from studylib.results import everything, export

    rows = everything.load(out, origin)
    if rows.empty:
        tell(f"No {origin} results in {out}.")
    if as_json or style == "json":
        for line in export.to_json_lines(rows):
            click.echo(line)
    elif style == "csv":
        click.echo(export.to_csv(rows), nl=False)
    elif len(rows):
        click.echo(export.to_text(rows))


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(["archives", "fashion_mnist", "tf_flowers"]))
@out_option
def fetch(names: tuple[str, ...], out: Path) -> None:
    """Download the archives and data sets (all, or NAMES), checked by SHA-256."""
    from studylib.fetching import fetch_all

    if not fetch_all(names):
        raise SystemExit(1)


@main.command()
@json_option
@out_option
def devices(as_json: bool, out: Path) -> None:
    """List this machine's devices, and say why one is not usable."""
    import json
    from dataclasses import asdict

    from studylib.running import hardware
    from studylib.running.workers import Workers

    with Workers() as workers:
        found = hardware.detect(workers, always_ask=True)
    for problem in found.problems:
        click.echo(json.dumps({"problem": problem}) if as_json else problem)
    for device in found.devices:
        if as_json:
            click.echo(json.dumps({"device": hardware.label(device), **asdict(device)}))
        else:
            memory = f", {device.memory_gb:.0f} GB" if device.memory_gb else ""
            click.echo(
                f"{hardware.label(device)}: {device.name}{memory}; up to {device.max_replicas} replicas; "
                f"backends {', '.join(device.backends)}; native {', '.join(device.native_precisions)}"
            )
    if len(found.devices) == 1 and not found.problems and not as_json:
        click.echo("No GPU or TPU was found.")
