"""`langevin-ppl regress`: from a table and a formula to a checked fit."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import langevin_ppl
from langevin_ppl.cli import fits, output
from langevin_ppl.cli.diagnose import diagnosis_record
from langevin_ppl.cli.runtime import start_jax
from langevin_ppl.errors import InputError


def split_prior(text: str) -> tuple[str, str]:
    # The term may hold = itself, as bs(x, df=4) does, and so may the distribution's arguments.
    parts = re.fullmatch(r"(.+)[=~]\s*([\w.-]+\s*\([^()]*\)|[\d.eE+-]+)\s*", text)
    if parts is None:
        raise InputError(f"Cannot read --prior {text!r}. Write it as 'x=Normal(0, 10)'.")
    return parts[1].strip(), parts[2]


def _group_records(fit: Any, interval: float) -> list[dict[str, Any]]:
    return fit.group_effects(interval=interval).reset_index().to_dict(orient="records")


def _record(fit: Any, interval: float, ratios: Any) -> dict[str, Any]:
    names = (
        "formula",
        "family",
        "link",
        "prior_only",
        "num_observations",
        "num_dropped",
        "priors",
        "conflicts",
    )
    compared = ("enough", "borderline", "conclusion", "table", "predictive")
    verdict, checks = diagnosis_record(fit.posterior.diagnosis), fit.model_checks
    return {
        **{name: getattr(fit, name) for name in names},
        **verdict,
        "interval": interval,
        "summary": fit.summary(interval=interval),
        **({} if ratios is None else {"ratios": ratios}),
        "r_squared": fit.r_squared(interval=interval).to_dict() if fit._has_r_squared else None,
        "model_checks": {
            **{name: getattr(checks, name) for name in ("ok", "problems", "checked", "notes")},
            "findings": [vars(finding) for finding in checks.findings],
        },
        **({"group_effects": _group_records(fit, interval)} if fit._design.groupings else {}),
        "notes": [*fit.notes, *verdict["notes"]],
        "comparison": {name: getattr(fit.comparison, name) for name in compared},
        "gradient_evaluations": fit.posterior.gradient_evaluations,
        "settings": fit.posterior.settings,
    }


def command(
    data: Annotated[
        str, typer.Argument(help="A CSV, TSV, Excel or Parquet file, or - for standard input.")
    ],
    formula: Annotated[str, typer.Argument(help="Such as 'y ~ log(dose) * sex + (1 | id)'.")],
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
        str | None,
        typer.Option(
            metavar="NAME",
            help="langevin, ula, mala, sgld, exact or nuts. By default it is chosen.",
        ),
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
    interval: fits.IntervalOption = 0.9,
    ratios: Annotated[
        bool, typer.Option("--ratios", help="Add odds or rate ratios, where the link has them.")
    ] = False,
    prior_only: Annotated[
        bool, typer.Option("--prior-only", help="Draw from the priors, to see what they predict.")
    ] = False,
    rows: Annotated[
        bool, typer.Option(help="Whether --save keeps the fitted rows. Predicting needs none.")
    ] = True,
    quantile: Annotated[
        float | None, typer.Option(help="For the family quantile, if not the median.")
    ] = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Fit a Bayesian regression to a table, and say whether to trust it.

    The exit status is about the computation. Whether the model suits the data is printed beside it.
    """
    output.require_destinations(report, save, inputs=(Path(data), held_out))
    priors = dict(map(split_prior, prior or ()))
    fits.show_remarks()
    start_jax()
    from langevin_ppl.regression.results import display
    from langevin_ppl.regression.results.predictive import tail_probabilities

    tail_probabilities(interval)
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
        prior_only=prior_only,
        quantile=quantile,
        read_options=read_options,
    )
    try:
        table = fit.ratios(interval=interval) if ratios else None
    except InputError as error:  # The fit is worth more than the option.
        table = None
        output.note(f"No ratios: {error}")
    if as_json:
        output.print_json(_record(fit, interval, table))
    else:
        output.print_text(display.as_text(fit, interval, table))
    output.write_outputs(fit, report=report, save=save, rows=rows, interval=interval)
    output.finish(fit.posterior.diagnosis.ok)
