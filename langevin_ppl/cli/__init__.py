"""The `langevin-ppl` command. Commands import what they need when run, so `--help` is instant."""

import gc
from typing import Annotated

import typer

from langevin_ppl import __version__
from langevin_ppl.cli import (
    compare,
    descend,
    diagnose,
    effects,
    means,
    optimize,
    predict,
    regress,
    sample,
    svm,
)
from langevin_ppl.cli.output import guarded
from langevin_ppl.cli.table_options import with_table_options

__all__ = ["app", "main"]

app = typer.Typer(
    name="langevin-ppl",
    add_completion=False,
    no_args_is_help=True,
    # Help and errors stay plain text, so that brackets in a user's input are never markup.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _module in (regress, predict, effects, means, sample, optimize, descend, diagnose, svm):
    app.command(_module.__name__.rpartition(".")[2])(guarded(with_table_options(_module.command)))
app.command("compare")(guarded(compare.command))


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"langevin-ppl {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Bayesian inference with Langevin dynamics, and a verdict on every result.

    Exit status: 0 for a trusted result, 2 for bad input, 3 for a result that its checks distrust.
    """


def main() -> None:
    """Run the command line."""
    # Imports make many lasting objects. Scanning them, on the way and at exit, is a quarter
    # of a short run.
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        app(prog_name="langevin-ppl")
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)
