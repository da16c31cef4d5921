"""A fit in words and a table, for the terminal, a notebook and the report."""

from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.formatting import to_html, to_scale, to_text, wrapped
from langevin_ppl.diagnostics.intervals import end_names, percent
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.response import open_ends
from langevin_ppl.regression.results import group_effects
from langevin_ppl.regression.results.record import FitRecord
from langevin_ppl.tables.names import listing
from langevin_ppl.text import escaped

_ROWS_PRINTED = 60
_HELD_OUT = "On the held-out rows (coverage is of 90% intervals):"


def _headings(interval: float) -> dict[str, str]:
    return {**end_names(interval), "map": "MAP", "mle": "MLE"}


def title(fit: FitRecord) -> str:
    family = fit._family
    name = f"{family.name.capitalize()} regression, {family.link.name} link"
    name = name if family.link_position else family.title
    if fit._design.formula.smooths:
        name = name.replace("Linear", "Additive")
    if fit._design.groupings:
        name = name.replace(" regression", " mixed model")
    return f"{name}: {' '.join(fit.formula.split())}"


def setting(fit: FitRecord) -> list[str]:
    """The rows that were used, and how to read the coefficients."""
    design, response = fit._design, fit._design.formula.response
    dropped = f"; {fit.num_dropped:,} more dropped for missing values" * bool(fit.num_dropped)
    family, data, labels = fit._family, fit._observations, design.levels.get(response, [""])
    rows = f"{fit.num_observations:,} observations, whose rows were not saved"
    if fit._has_rows:
        weighted = f", weighted to {fit.num_observations:,}" * (data.weights is not None)
        rows = f"{len(data.y):,} rows{weighted}"
    lines = [
        f"{rows}{dropped}.",
        *group_effects.remarks(design),
        *design.remarks,
    ]
    lines += _hidden(data) if fit._has_rows else []
    if fit.prior_only:
        lines.append("PRIORS ONLY: the response set the scale of the default priors, and no more.")
    if family.link.scale:
        event = f"that {response} is {labels[-1]}" if labels[-1] else "of a success"
        words = {"event": event, "first": labels[0], "order": " < ".join(labels)}
        lines.append(family.meaning.format(response=response, scale=family.link.scale, **words))
    for name in family.form.modelled:
        scale = family.parameters[name].link.scale
        lines.append(f"Rows that start with {name}_ are effects on the {scale} of {name}.")
    if design.formula.smooths:
        lines.append("A smooth's sd(...) is how far it bends. The report and means give its curve.")
    columns, baselines = "\n".join(fit.terms), []
    for name, levels in design.levels.items():
        absent = [level for level in levels if f"{name}[T.{level}]" not in columns]
        if len(absent) == 1 < len(levels) and name != response:
            baselines.append(f"{name} = {absent[0]}")
    return lines + [f"Reference levels: {', '.join(baselines)}."] * bool(baselines)


def _hidden(data: Observations) -> list[str]:
    """Counts show at once whether the codes for censoring were read the right way round."""
    if (response := data.response).censored is None:
        return []
    low, high = (np.isfinite(x) for x in open_ends(response.low, response.high))
    kinds = {"on the right": low & ~high, "on the left": high & ~low, "in an interval": low & high}
    counts = {name: int(data.counts @ (x & response.censored)) for name, x in kinds.items()}
    hidden = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return [f"Seen exactly: {int(data.counts @ ~response.censored):,}. Censored: {hidden}."]


def coefficient_table(fit: FitRecord, interval: float = 0.9) -> pd.DataFrame:
    """The summary as text, with the digits that each row deserves."""
    table, headings = fit.summary(interval=interval), _headings(interval)
    cells = {
        headings.get(name, name): list(map(to_scale, table[name], table["sd"]))
        for name in ("mean", "sd", "lower", "upper", "map", "mle")
    }
    cells["ESS"] = [f"{value:.0f}" for value in table["ess"]]
    cells["R-hat"] = [f"{value:.2f}" for value in table["r_hat"]]
    return pd.DataFrame(cells, table.index)


def _scores(fit: FitRecord) -> list[pd.DataFrame]:
    scores = fit.comparison.predictive
    return [] if scores is None else [scores.map("{:z.3f}".format)]


def _verdict(fit: FitRecord) -> list[str]:
    if problems := fit.posterior.diagnosis.problems:
        return ["Computation: NOT OK.", *(f"  - {problem}" for problem in problems)]
    return ["Computation: OK. It passed every check."]


def _about_the_map(fit: FitRecord) -> list[str]:
    comparison = fit.comparison
    if not (comparison.labels and fit.posterior.diagnosis.ok):
        return []
    answer = "not enough here, so use the posterior"
    if comparison.enough or comparison.borderline:
        answer = "enough here" if comparison.enough else "borderline here, so prefer the posterior"
    return [f"The {comparison.labels[0].upper()} is {answer}. `comparison` says why."]


def explained(fit: FitRecord, interval: float = 0.9) -> list[str]:
    """A line for R², if there is one."""
    if not fit._has_r_squared or not (fit._design.groupings or fit._design.formula.predictors):
        return []
    with np.errstate(all="ignore"):
        mean, _, lower, upper = fit.r_squared(interval=interval)
    return [f"Bayesian R²: {mean:.2f} ({percent(interval)} interval {lower:.2f} to {upper:.2f})."]


def outcome(fit: FitRecord, original_scale: bool = False, kind: str = "mean") -> str:
    """What a fit's `mean` is of, in words."""
    formula, labels = fit._design.formula, fit._design.levels.get(fit._design.formula.response)
    name = formula.columns([formula.response])[0] if original_scale else formula.response
    if kind != "mean":
        return "linear predictor" if kind == "link" else f"{kind} of {formula.response}"
    if "quantile" in fit._fixed:
        return f"{fit._fixed['quantile']:g} quantile of {name}"
    if fit.levels:
        return f"probability of each level of {formula.columns([formula.response])[0]}"
    if labels:
        return f"probability that {formula.response} is {labels[-1]}"
    return "probability of a success" if fit._family.support.has_trials else f"mean of {name}"


def effect_title(outcome: str, variable: str, scale: str) -> str:
    return (
        f"{'Ratio of' if scale == 'ratio' else 'Average change in'} the {outcome} with {variable}:"
    )


def effect_text(table: pd.DataFrame, interval: float = 0.9) -> pd.DataFrame:
    """A table of effects or ratios as text, with the digits that each row deserves."""
    width = table["upper"] - table["lower"]
    cells = {
        name: list(
            map(
                to_scale,
                x,
                table["sd"].fillna(width / 4) if "sd" in table else np.minimum(width, x),
            )
        )
        for name, x in table.items()
    }
    return pd.DataFrame(cells, table.index).rename(columns=_headings(interval))


def _closing(fit: FitRecord) -> list[str]:
    hidden = list(fit.posterior.diagnosis.table.index[_ROWS_PRINTED:])
    return [
        *[f"The rows for {listing(hidden, 2)} are in summary() and --json."] * bool(hidden),
        *_verdict(fit),
        *fit.model_checks.lines(),
        *(f"Warning: {conflict}" for conflict in fit.conflicts),
        *_about_the_map(fit),
        *(f"Note: {note}" for note in fit.notes),
    ]


def as_text(fit: FitRecord, interval: float = 0.9, ratios: Any = None) -> str:
    priors = [(escaped(name), text) for name, text in fit.priors.items()][:_ROWS_PRINTED]
    width = max(len(name) for name, _ in priors)
    blocks = [
        [title(fit), *wrapped([*setting(fit), *explained(fit, interval)])],
        coefficient_table(fit, interval).head(_ROWS_PRINTED),
        *([] if ratios is None else [effect_text(ratios.head(_ROWS_PRINTED), interval)]),
        ["Priors:", *(f"  {name:{width}}  {text}" for name, text in priors)],
        *([_HELD_OUT, *table.to_string().splitlines()] for table in _scores(fit)),
        wrapped(_closing(fit)),
    ]
    return to_text(blocks)


def as_html(fit: FitRecord) -> str:
    table = (
        coefficient_table(fit).assign(prior=pd.Series(fit.priors)).fillna("").head(_ROWS_PRINTED)
    )
    scores = [block for each in _scores(fit) for block in (_HELD_OUT, each)]
    return to_html([title(fit), [*setting(fit), *explained(fit)], table, *scores, _closing(fit)])
