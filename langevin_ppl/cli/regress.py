"""`langevin-ppl regress`: from a table and a formula to a checked fit."""

import logging
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import langevin_ppl
from langevin_ppl.cli import output
from langevin_ppl.cli.diagnose import diagnosis_record
from langevin_ppl.cli.runtime import start_jax
from langevin_ppl.errors import InputError


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.note(record.getMessage())


_REMARKS = _Remarks()


def _split_prior(text: str) -> tuple[str, str]:
    # The term may hold = itself, as bs(x, df=4) does, and so may the distribution's arguments.
    parts = re.fullmatch(r"(.+)[=~]\s*([\w.-]+\s*\([^()]*\)|[\d.eE+-]+)\s*", text)
    if parts is None:
        raise InputError(f"Cannot read --prior {text!r}. Write it as 'x=Normal(0, 10)'.")
    return parts[1].strip(), parts[2]


def _record(fit: Any) -> dict[str, Any]:
    names = ("formula", "family", "link", "num_observations", "num_dropped", "priors", "conflicts")
    compared = ("enough", "borderline", "conclusion", "table", "predictive")
    verdict = diagnosis_record(fit.posterior.diagnosis)
    return {
        **{name: getattr(fit, name) for name in names},
        **verdict,
        "summary": fit.summary(),
        "notes": [*fit.notes, *verdict["notes"]],
        "comparison": {name: getattr(fit.comparison, name) for name in compared},
        "gradient_evaluations": fit.posterior.gradient_evaluations,
        "settings": fit.posterior.settings,
    }


def command(
    data: Annotated[
        str, typer.Argument(help="A CSV, TSV, Excel or Parquet file, or - for standard input.")
    ],
    formula: Annotated[str, typer.Argument(help="Such as 'y ~ x + log(dose) * group'.")],
    family: Annotated[
        str, typer.Option(metavar="NAME", help="Such as bernoulli; an unknown one lists them.")
    ] = "gaussian",
    prior: Annotated[
        list[str] | None,
        typer.Option(metavar="TERM=PRIOR", help="Such as 'x=Normal(0, 10)'. Repeat for several."),
    ] = None,
    missing: Annotated[
        str, typer.Option(metavar="drop|raise", help="What to do with incomplete rows.")
    ] = "drop",
    sampler: Annotated[
        str | None, typer.Option(metavar="NAME", help="langevin, ula, mala, sgld or nuts.")
    ] = None,
    held_out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Other rows, to compare the MAP's predictions on."),
    ] = None,
    num_chains: Annotated[int, typer.Option("--num-chains", "--chains", min=1)] = 4,
    target_ess: Annotated[
        int, typer.Option(min=1, help="Sample until every term has this effective sample size.")
    ] = 1000,
    seed: output.SeedOption = 0,
    as_json: output.JsonOption = False,
    report: output.ReportOption = None,
    save: output.SaveOption = None,
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="The budget of steps per chain.")
    ] = None,
    link: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as probit or cloglog.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="How many times each row was observed.")
    ] = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Fit a Bayesian regression to a table, and say whether to trust it."""
    output.require_destinations(report, save, inputs=(Path(data), held_out))
    priors = dict(map(_split_prior, prior or ()))
    logging.getLogger("langevin_ppl").addHandler(_REMARKS)
    start_jax()
    fit = langevin_ppl.regress(
        formula,
        data,
        family=family,
        priors=priors,
        missing=missing,
        sampler=sampler,
        seed=seed,
        held_out=held_out,
        num_chains=num_chains,
        target_ess=target_ess,
        max_steps=max_steps,
        link=link,
        weights=weights,
        read_options=read_options,
    )
    if as_json:
        output.print_json(_record(fit))
    else:
        output.print_text(fit)
    output.write_outputs(fit, report=report, save=save)
    output.finish(fit.posterior.diagnosis.ok)
