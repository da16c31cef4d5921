"""What a regression found: the response along each predictor, and the coefficients."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import special

from langevin_ppl.diagnostics.formatting import to_scale
from langevin_ppl.diagnostics.intervals import percent, tail_probabilities
from langevin_ppl.errors import InputError
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.model.links import IDENTITY
from langevin_ppl.regression.results import display
from langevin_ppl.regression.results.curves import MOST_LABELS
from langevin_ppl.regression.results.ratios import ratio_kind
from langevin_ppl.regression.results.variables import variables, variables_of
from langevin_ppl.report import regression_plots
from langevin_ppl.report.figures import COLOURS
from langevin_ppl.report.page import Block, Gallery, Picture, Section
from langevin_ppl.report.predictions import plot_predictions
from langevin_ppl.report.regression_changes import Change, as_table, changes_of, in_words

_MOST_PANELS, _MOST_IN_A_PANEL, _MOST_EFFECTS = 12, 30, 12
_TABLE_ROWS, _MOST_SENTENCES, _MOST_PARTNERS = 60, 2, 2
_HEADINGS = {"mean": "Mean", "sd": "SD"}


def _clearest_terms(fit: RegressionFit) -> list[str]:
    """The terms but the intercept, with first those whose coefficients are furthest from zero."""
    table, names = fit.posterior.diagnosis.table, fit._family.coefficient_names
    scores = (table["mean"] / table["sd"]).abs()
    terms = {term: scores[names(columns)].max() for term, columns in fit._design.terms.items()}
    slopes = (term.name for term in fit._design.formula.terms if term.factors)
    return sorted(slopes, key=lambda term: (-terms[term], term))


def _partners(fit: RegressionFit) -> dict[str, list[str]]:
    """Each predictor, the clearest first, to those that it interacts with."""
    formula = fit._design.formula
    factors = {term.name: term.factors for term in formula.terms if not term.parameter}
    products = [x.factors for x in formula.smooths if not x.parameter]
    products += [factors[term] for term in _clearest_terms(fit) if term in factors]
    found: dict[str, dict[str, None]] = {}
    for names in map(formula.columns, products):
        for name in names:
            found.setdefault(name, {}).update(dict.fromkeys(x for x in names if x != name))
    # The mean depends on the other parameters too, but not on a noise that is added to it.
    used = variables_of(fit._design, "") if fit._family.link is IDENTITY else variables(fit._design)
    rest: dict[str, dict[str, None]] = {name: {} for name in used if name not in found}
    return {name: list(others) for name, others in [*(found | rest).items()][:_MOST_PANELS]}


def _interact(fit: RegressionFit, *names: str) -> bool:
    """Whether a coefficient that joins these columns is far from zero, given their number."""
    formula, table = fit._design.formula, fit.posterior.diagnosis.table
    joining = [x for x in formula.terms if {*names} <= {*formula.columns(x.factors)}]
    if not (terms := [x.name for x in joining if not x.parameter]):
        return True  # A smooth joins them, and has no such coefficient.
    columns = fit._family.coefficient_names([x for term in terms for x in fit._design.terms[term]])
    scores = (table["mean"] / table["sd"]).abs()[columns]
    return bool(scores.max() > -special.ndtri(0.025 / len(scores)))


def findings(fit: RegressionFit, rows: np.ndarray, interval: float) -> tuple[list[str], Section]:
    """The main finding in words, then the curves and average effects, from these fitted rows."""
    blocks: list[Block] = [" ".join([*display.setting(fit), *display.explained(fit, interval)])]
    if fit._source is None:
        blocks.append(
            "This fit was saved without its predictors' columns. Fit it again to plot them."
        )
        return [], Section("Findings", blocks)
    partners, is_repeat = _partners(fit), _are_coefficients(fit)
    changes = {
        name: changes_of(fit, rows, name, next(iter(others), None), interval)
        for name, others in list(partners.items())[: _MOST_SENTENCES if is_repeat else None]
    }
    names = [name for name in variables(fit._design) if name in partners]
    blocks += _curves(fit, {name: partners[name] for name in names}, interval)
    blocks += _other_parameters(fit, interval)
    if not is_repeat:
        blocks += _effects(fit, len(rows), [x for name in names for x in changes[name]], interval)
    # Of many levels, two always differ by chance, so an unclear interaction is not the finding.
    leading = {
        name: changes_of(fit, rows, name, None, interval)
        if partners[name] and not _interact(fit, name, partners[name][0])
        else changes[name]
        for name in changes
    }
    return _lead(fit, leading, interval), Section("Findings", blocks)


def _lead(fit: RegressionFit, changes: dict[str, list[Change]], interval: float) -> list[str]:
    if fit.prior_only or not fit.posterior.diagnosis.ok:
        return []
    if not variables(fit._design) and not fit.levels and not fit._design.formula.offsets:
        mean, sd, *ends = fit.means(groups="typical", interval=interval).iloc[0]
        size, low, high = (to_scale(x, 10 * sd) for x in (mean, *ends))
        subject = display.outcome(fit) + " in a typical group" * bool(fit._design.groupings)
        return [f"The {subject} is {size} ({percent(interval)} interval {low} to {high})."]
    sentences: list[str] = []
    closing: list[str] = []
    # Whoever fits an interaction wants to know of it.
    for each in sorted(filter(None, changes.values()), key=lambda x: not x[0].where):
        words = in_words(fit, each, interval)
        if len(sentences) + len(words) <= _MOST_SENTENCES:
            sentences += words
            closing = closing or _closing(fit, each[0])
    return sentences + closing


def _closing(fit: RegressionFit, change: Change) -> list[str]:
    is_adjusted = len(variables(fit._design)) > 1 + bool(change.where)
    curved = ["The fit is a curve, so other stretches differ."] * change.is_piece
    return curved + ["The other predictors are held fixed."] * is_adjusted


def _curves(fit: RegressionFit, partners: dict[str, list[str]], interval: float) -> list[Block]:
    if len(fit.levels) > len(COLOURS):
        return [f"The response has too many levels to plot: the most is {len(COLOURS)}."]
    figures = {}
    for name, others in partners.items():
        for by in others[:_MOST_PARTNERS] if others else (None,):
            # A term such as log(a - b) has no value for some pairs of a and b.
            with suppress(InputError):
                title = f"{name}, by {by}" if by else name
                figures[title] = plot_predictions(fit, name, by, interval=interval)
    is_pooled = fit._family.support.labels is not None
    caption = (
        f"The {display.outcome(fit)} along each predictor, with its {percent(interval)} interval, "
        "averaged over the others."
    )
    if "censored" not in fit._observations.additions:
        caption += f" Dots are {'pools of ' * is_pooled}the data, adjusted for the other terms."
    if fit._design.groupings:
        caption += " The intervals are for the fitted groups, and not for groups at large."
    if _MOST_PANELS == len(partners) < (count := len(variables(fit._design))):
        caption += f" These are the {len(partners)} clearest of {count:,} predictors."
    pictures = {title: Picture(figure, f"Along {title}.") for title, figure in figures.items()}
    small = {title: x.figure for title, x in pictures.items() if not x.is_wide}
    wide = [each for each in pictures.values() if each.is_wide]
    return [Gallery(small, caption), *wide] if figures else []


def _other_parameters(fit: RegressionFit, interval: float) -> list[Block]:
    blocks: list[Block] = []
    for kind in fit._family.form.modelled:
        figures = {}
        for name in variables_of(fit._design, kind)[:_MOST_PANELS]:
            with suppress(InputError):
                figure = plot_predictions(fit, name, interval=interval, kind=kind)
                figures[f"{kind} along {name}"] = figure
        caption = f"The parameter {kind} along each of its predictors, averaged over the others."
        blocks += [Gallery(figures, caption)] * bool(figures)
    return blocks


def _are_coefficients(fit: RegressionFit) -> bool:
    """Whether the average effects would only repeat the coefficients."""
    formula = fit._design.formula
    plain = (x in fit._design.levels or formula.columns([x]) == [x] for x in formula.predictors)
    is_additive = all(len(term.factors) < 2 for term in formula.terms) and not formula.smooths
    return not fit._family.link.scale and is_additive and all(plain)


def _effects(fit: RegressionFit, count: int, changes: list[Change], interval: float) -> list[Block]:
    if not changes:
        return []
    guide = f"The change in the {display.outcome(fit)}, on average over the rows"
    guide += f", of which {count:,} were drawn at random." if count < fit.num_observations else "."
    if any(each.is_piece for each in changes):
        guide += " A curve has no one slope, so it is given from each quartile to the next."
    if len({each.where for each in changes}) >= MOST_LABELS:
        guide += f" Of an interaction's levels, at most the {MOST_LABELS} commonest are listed."
    if any(each.is_typical for each in changes):
        guide += " An effect that varies between groups is given for a typical group."
    table = as_table(changes, interval).rename(columns=_HEADINGS)
    return [Section("Average effects", [guide, table], is_folded=len(table) > _MOST_EFFECTS)]


def coefficients(fit: RegressionFit, interval: float) -> Section:
    table = display.coefficient_table(fit, interval).iloc[:, :4].rename(columns=_HEADINGS)
    if ratio_kind(fit._design, fit._family)[0] and len(ratios := fit.ratios(interval=interval)):
        middle, lower, upper = (column for _, column in display.effect_text(ratios).items())
        heading = f"{str(ratios.index.name).capitalize()} ({percent(interval)} interval)"
        table[heading] = (middle + " (" + lower + " to " + upper + ")").reindex(
            table.index, fill_value=""
        )
    blocks: list[Block] = []
    if terms := _clearest_terms(fit)[:_MOST_PANELS]:
        caption = (
            "Each term has its own axis. The dot is the median, the bars hold 50% and "
            f"{percent(interval)} of the posterior, and the grey line is zero."
        )
        if len(_clearest_terms(fit)) > len(terms):
            caption += f" These are the {len(terms)} terms furthest from it, in SDs."
        draws, start = fit.draws, fit.posterior.diagnosis.burn_in
        figures, shares = {}, np.insert(tail_probabilities(interval), 1, [0.25, 0.5, 0.75])
        for term in (term for term in fit._design.terms if term in terms):
            names = fit._family.coefficient_names(fit._design.terms[term])
            title = f"{term}, first {_MOST_IN_A_PANEL}" if len(names) > _MOST_IN_A_PANEL else term
            names = names[:_MOST_IN_A_PANEL]
            ends = [np.quantile(draws[x][:, start:], shares) for x in names]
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
