"""A fit in words and a table, for the terminal, a notebook and the report."""

import textwrap
from typing import TYPE_CHECKING, Any

import pandas as pd

from langevin_ppl.diagnostics.diagnosis import verdict_lines
from langevin_ppl.diagnostics.formatting import to_html, to_scale, to_text
from langevin_ppl.tables.names import listing
from langevin_ppl.text import escaped

if TYPE_CHECKING:
    from langevin_ppl.regression.fit import RegressionFit

_WIDTH = 88
_ROWS_PRINTED = 60
_HELD_OUT = "On the held-out rows (coverage is of 90% intervals):"
_HEADINGS = {"lower": "5%", "upper": "95%", "map": "MAP", "mle": "MLE"}


def title(fit: "RegressionFit") -> str:
    family = fit._family
    name = f"{family.name.capitalize()} regression, {family.link.name} link"
    return f"{name if family.link_position else family.title}: {' '.join(fit.formula.split())}"


def setting(fit: "RegressionFit") -> list[str]:
    """The rows that were used, and how to read the coefficients."""
    design, response = fit._design, fit._design.formula.response
    dropped = f"; {fit.num_dropped:,} more dropped for missing values" * bool(fit.num_dropped)
    family, data, labels = fit._family, fit._observations, design.levels.get(response, [""])
    weighted = f", weighted to {fit.num_observations:,}" * (data.weights is not None)
    lines = [f"{len(data.y):,} rows{weighted}{dropped}.", *design.remarks]
    if family.link.scale:
        event = f"that {response} is {labels[-1]}" if labels[-1] else "of a success"
        words = {"event": event, "first": labels[0], "order": " < ".join(labels)}
        lines.append(family.meaning.format(response=response, scale=family.link.scale, **words))
    columns, baselines = "\n".join(fit.terms), []
    for name, levels in design.levels.items():
        absent = [level for level in levels if f"{name}[T.{level}]" not in columns]
        if len(absent) == 1 < len(levels) and name != response:
            baselines.append(f"{name} = {absent[0]}")
    return lines + [f"Reference levels: {', '.join(baselines)}."] * bool(baselines)


def coefficient_table(fit: "RegressionFit") -> pd.DataFrame:
    """The summary as text, with the digits that each row deserves."""
    table = fit.summary()
    cells = {
        _HEADINGS.get(name, name): list(map(to_scale, table[name], table["sd"]))
        for name in ("mean", "sd", "lower", "upper", "map", "mle")
    }
    cells["ESS"] = [f"{value:.0f}" for value in table["ess"]]
    cells["R-hat"] = [f"{value:.2f}" for value in table["r_hat"]]
    return pd.DataFrame(cells, table.index)


def _scores(fit: "RegressionFit") -> list[pd.DataFrame]:
    scores = fit.comparison.predictive
    return [] if scores is None else [scores.map("{:z.3f}".format)]


def _closing(fit: "RegressionFit") -> list[str]:
    hidden = list(fit.posterior.diagnosis.table.index[_ROWS_PRINTED:])
    return [
        *[f"The rows for {listing(hidden, 2)} are in summary() and --json."] * bool(hidden),
        *verdict_lines(fit.posterior.diagnosis),
        *(f"Warning: {conflict}" for conflict in fit.conflicts),
        fit.comparison.conclusion,
        *(f"Note: {note}" for note in fit.notes),
    ]


def _wrapped(lines: list[str]) -> list[str]:
    # Escaped first, or a line break in a name would pass for a space.
    style: dict[str, Any] = {"subsequent_indent": "  ", "break_on_hyphens": False}
    return [part for line in lines for part in textwrap.wrap(escaped(line), _WIDTH, **style)]


def as_text(fit: "RegressionFit") -> str:
    priors = [(escaped(name), text) for name, text in fit.priors.items()][:_ROWS_PRINTED]
    width = max(len(name) for name, _ in priors)
    blocks = [
        [title(fit), *_wrapped(setting(fit))],
        coefficient_table(fit).head(_ROWS_PRINTED),
        ["Priors:", *(f"  {name:{width}}  {text}" for name, text in priors)],
        *([_HELD_OUT, *table.to_string().splitlines()] for table in _scores(fit)),
        _wrapped(_closing(fit)),
    ]
    return to_text(blocks)


def as_html(fit: "RegressionFit") -> str:
    table = (
        coefficient_table(fit).assign(prior=pd.Series(fit.priors)).fillna("").head(_ROWS_PRINTED)
    )
    scores = [block for each in _scores(fit) for block in (_HELD_OUT, each)]
    return to_html([title(fit), setting(fit), table, *scores, _closing(fit)])
