"""What the commands on regressions share."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
ByOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Average within each value. Repeat for several."),
]
DataOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The rows to average over, if not the fitted ones."),
]
WeightsOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="How many each row stands for, as in a census.")
]
AtOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=VALUE", help="Give every row this value. Repeat for several."),
]
GroupsOption = Annotated[
    str, typer.Option(metavar="fitted|typical|new", help="The groups that the rows are in.")
]
KindOption = Annotated[
    str, typer.Option(metavar="NAME", help="mean, link, or a parameter that has a formula.")
]
NewLevelsOption = Annotated[
    str, typer.Option(metavar="error|sample|zero", help="For groups that the fit never saw.")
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


def warn_of_misfit(fit: "RegressionFit") -> None:
    warn_of_doubts(fit)
    for problem in fit.model_checks.problems:
        output.note(f"Warning: the model does not suit the data. {problem}")


def values_at(texts: list[str] | None) -> dict[str, list[str]] | None:
    values: dict[str, list[str]] = {}
    for text in texts or ():
        name, sign, value = text.partition("=")
        if not sign:
            raise InputError(f"Cannot read --at {text!r}. Write it as 'dose=10'.")
        values.setdefault(name.strip(), []).append(value.strip())
    return values or None


def labelled_rows(table: Any) -> list[dict[str, Any]]:
    """A table of averages, for JSON."""
    names, keys = table.index.names, (x if isinstance(x, tuple) else [x] for x in table.index)
    pairs = zip(keys, table.to_dict("records"), strict=True)
    return [{"labels": dict(zip(names, key, strict=True)), **row} for key, row in pairs]
