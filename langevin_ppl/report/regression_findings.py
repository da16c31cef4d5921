"""What a regression found: the response along each predictor, and the coefficients."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.results import display, effects
from langevin_ppl.regression.results.curves import MOST_LABELS, curve_of
from langevin_ppl.regression.results.predictive import tail_probabilities
from langevin_ppl.regression.results.ratios import ratio_kind
from langevin_ppl.report import regression_plots
from langevin_ppl.report.figures import COLOURS
from langevin_ppl.report.page import Block, Gallery, Section
from langevin_ppl.tables.columns import label_text

_MOST_PANELS, _MOST_IN_A_PANEL, _MOST_EFFECTS = 12, 30, 12
_TABLE_ROWS, _CURVE_DRAWS = 60, 400
_HEADINGS = {"mean": "Mean", "sd": "SD"}


def _clearest_terms(fit: RegressionFit) -> list[str]:
    """The terms but the intercept, with first those whose coefficients are furthest from zero."""
    table, names = fit.posterior.diagnosis.table, fit._family.coefficient_names
    scores = (table["mean"] / table["sd"]).abs()
    terms = {term: scores[names(columns)].max() for term, columns in fit._design.terms.items()}
    return sorted(terms.keys() - {"Intercept"}, key=lambda term: (-terms[term], term))


def _chosen_variables(fit: RegressionFit) -> list[str]:
    formula, everything = fit._design.formula, effects.variables(fit._design)
    factors = {term.name: term.factors for term in formula.terms}
    ranked = [x for term in _clearest_terms(fit) for x in formula.columns(factors[term])]
    chosen = list(dict.fromkeys([*ranked, *everything]))[:_MOST_PANELS]
    return [name for name in everything if name in chosen]


def findings(fit: RegressionFit, rows: np.ndarray) -> Section:
    """The curves and average effects, from these of the fitted rows."""
    blocks: list[Block] = [" ".join([*display.setting(fit), *display.explained(fit)])]
    if fit._source is None:
        blocks.append(
            "This fit was saved without its predictors' columns. Fit it again to plot them."
        )
    elif names := _chosen_variables(fit):
        table = fit._source.table().iloc[rows]
        blocks += [*_curves(fit, rows, table, names), *_effects(fit, rows, table, names)]
    return Section("Findings", blocks)


def _curves(
    fit: RegressionFit, rows: np.ndarray, table: pd.DataFrame, names: list[str]
) -> list[Block]:
    if len(fit.levels) > len(COLOURS):
        return [f"The response has too many levels to plot: the most is {len(COLOURS)}."]
    mixture, data = fit._mixture().thinned(_CURVE_DRAWS), fit._observations.take(rows)
    is_pooled = fit._family.support.labels is not None
    outcome, figures = "probability" if is_pooled else fit._design.formula.response, {}
    for name in names:
        # A term such as log(a - b) has no value for some pairs of a and b.
        with suppress(InputError):
            curve = curve_of(fit._design, mixture, data, table, name)
            figures[name] = regression_plots.plot_curve(curve, outcome, fit.levels)
    caption = (
        f"The {display.outcome(fit)} along each predictor, with its 90% interval, averaged over "
        f"the others. Dots are {'pools of ' * is_pooled}the data, adjusted for the other terms."
    )
    if fit._group_draws:
        caption += " The intervals are for the fitted groups, and not for groups at large."
    if len(names) < (count := len(effects.variables(fit._design))):
        caption += f" These are the {len(names)} clearest of {count:,} predictors."
    return [Gallery(figures, caption)] * bool(figures)


def _are_coefficients(fit: RegressionFit) -> bool:
    """Whether the average effects would only repeat the coefficients."""
    formula = fit._design.formula
    plain = (x in fit._design.levels or formula.columns([x]) == [x] for x in formula.predictors)
    is_additive = all(len(term.factors) < 2 for term in formula.terms)
    return not fit._family.link.scale and is_additive and all(plain)


def _effects(
    fit: RegressionFit, rows: np.ndarray, table: pd.DataFrame, names: list[str]
) -> list[Block]:
    if _are_coefficients(fit):
        return []
    design, mixture, tails, parts = fit._design, fit._mixture(), tail_probabilities(0.9), []
    trials = fit._observations.trials
    counts = np.ones(len(rows)) if trials is None else trials[rows]
    for name in names:
        known = effects.category_values(design, name, table[name])
        if known is not None and not 1 < len(known) <= MOST_LABELS:
            continue
        with suppress(InputError):  # A step has no slope, and its curve shows it.
            part = effects.average_effects(
                design, mixture, table, counts, table[name], [], None, "error", tails
            )
            parts.append(part.set_axis([_effect_name(name, known, key, fit) for key in part.index]))
    if not parts:
        return []
    text = display.effect_text(pd.concat(parts)).rename(columns=_HEADINGS)
    guide = f"The change in the {display.outcome(fit)}, on average over the rows"
    sampled = f", of which {len(table):,} were drawn at random" * (
        len(table) < fit.num_observations
    )
    scopes = filter(None, (effects.scope_of(design, fit._family, table, name) for name in names))
    blocks: list[Block] = [" ".join([f"{guide}{sampled}.", *scopes]), text]
    return [Section("Average effects", blocks, is_folded=len(text) > _MOST_EFFECTS)]


def _effect_name(name: str, known: list | None, key: object, fit: RegressionFit) -> str:
    parts = key if isinstance(key, tuple) else (key,)
    change = f"{name}, per {'day' if name in fit._design.date_columns else 'unit'}"
    if known is not None:
        change = f"{name}: {parts[0]} against {label_text(known[0])}"
    return f"{change}, on {parts[-1]}" if fit.levels else change


def coefficients(fit: RegressionFit) -> Section:
    table = display.coefficient_table(fit).iloc[:, :4].rename(columns=_HEADINGS)
    if ratio_kind(fit._design, fit._family)[0] and len(ratios := fit.ratios()):
        middle, lower, upper = (column for _, column in display.effect_text(ratios).items())
        heading = f"{str(ratios.index.name).capitalize()} (90% interval)"
        table[heading] = (middle + " (" + lower + " to " + upper + ")").reindex(
            table.index, fill_value=""
        )
    blocks: list[Block] = []
    if terms := _clearest_terms(fit)[:_MOST_PANELS]:
        caption = (
            "Each term has its own axis. The dot is the median, the bars hold 50% and 90% of the "
            "posterior, and the grey line is zero."
        )
        if len(fit._design.terms) - fit._design.has_intercept > len(terms):
            caption += f" These are the {len(terms)} terms furthest from it, in SDs."
        draws, start = fit.draws, fit.posterior.diagnosis.burn_in
        figures = {}
        for term in (term for term in fit._design.terms if term in terms):
            names = fit._family.coefficient_names(fit._design.terms[term])
            title = f"{term}, first {_MOST_IN_A_PANEL}" if len(names) > _MOST_IN_A_PANEL else term
            names = names[:_MOST_IN_A_PANEL]
            ends = [np.quantile(draws[x][:, start:], [0.05, 0.25, 0.5, 0.75, 0.95]) for x in names]
            figures[term] = regression_plots.plot_term(
                title, pd.DataFrame(ends, map(_levels_in, names))
            )
        blocks.append(Gallery(figures, caption))
    if len(table) > _TABLE_ROWS:
        return Section(
            "Coefficients", [*blocks, Section(f"All {len(table):,} rows", [table], True)]
        )
    return Section("Coefficients", [*blocks, table])


def _levels_in(name: str) -> str:
    """Of "sex[T.male]:dose[T.high]", what the term's title does not say: "male, high"."""
    return ", ".join(re.findall(r"\[(?:T\.)?([^\[\]]*)\](?=:|\[|$)", name))
