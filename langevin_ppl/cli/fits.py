"""What the commands on regressions share."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import langevin_ppl
from langevin_ppl.cli import output
from langevin_ppl.errors import InputError

if TYPE_CHECKING:
    from langevin_ppl import RegressionFit

FitArgument = Annotated[Path, typer.Argument(metavar="FIT", help="What `regress --save` wrote.")]
IntervalOption = Annotated[
    float, typer.Option("--interval", help="The probability within each interval.")
]
OriginalScaleOption = Annotated[
    bool, typer.Option("--original-scale", help="For a response such as log(y), speak of y.")
]


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.note(record.getMessage())


_REMARKS = _Remarks()


def show_remarks() -> None:
    """Print what the library logs, such as dropped rows, to stderr."""
    logging.getLogger("langevin_ppl").addHandler(_REMARKS)


def load_regression(path: Path) -> "RegressionFit":
    fit = langevin_ppl.load(path)
    if not isinstance(fit, langevin_ppl.RegressionFit):
        raise InputError(
            f"{str(path)!r} holds a {type(fit).__name__}, not a regression. "
            "Give a file that `langevin-ppl regress --save` wrote."
        )
    return fit


def warn_of_doubts(fit: "RegressionFit") -> None:
    """A saved fit is used long after its verdict was read."""
    for problem in fit.posterior.diagnosis.problems:
        output.note(f"Warning: this fit is not trusted. {problem}")
    if fit.prior_only:
        output.note("Warning: this fit has only its priors.")
