"""How the response changes with each predictor, as a table and in plain words."""

import itertools
import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.formatting import to_scale
from langevin_ppl.diagnostics.intervals import percent, tail_probabilities
from langevin_ppl.errors import InputError
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.results import display, effects
from langevin_ppl.regression.results.curves import MOST_LABELS
from langevin_ppl.regression.results.population import Population
from langevin_ppl.regression.results.strata import Stratum, is_curved, landmarks, short, strata_of
from langevin_ppl.regression.results.variables import category_values, variables
from langevin_ppl.tables.columns import holds_dates, label_text


class Change(NamedTuple):
    """One slope or contrast.

    Attributes:
        name: What is changed, for a table. `phrase` says it in a sentence.
        where: The value of the predictor that it interacts with, if any.
        level: Which label's probability changes, if the response has several.
        step: The units of a slope that a sentence speaks of.
        is_piece: Whether it is one stretch of a curve.
        is_typical: Whether it varies between groups, and is that of a typical one.
    """

    name: str
    phrase: str
    where: str
    level: str
    step: float
    is_piece: bool
    is_typical: bool
    mean: float
    sd: float
    lower: float
    upper: float

    @property
    def is_clear(self) -> bool:
        return self.lower > 0 or self.upper < 0


class _Question(NamedTuple):
    """The `values` to contrast with the first, or None for a slope, and the words for each."""

    values: list[Any] | None
    words: list[tuple[str, str]]
    step: float = 1.0
    is_piece: bool = False


def changes_of(
    fit: RegressionFit, rows: np.ndarray, name: str, by: str | None, interval: float
) -> list[Change]:
    """Averaged over these fitted rows, within each value of `by`."""
    design, mixture, data = fit._design, fit._mixture(), fit._observations
    whole = fit._table.iloc[rows]
    counts = np.ones(len(rows)) if data.trials is None else data.trials[rows]
    # An average over the fitted groups would be too sure of groups at large.
    groups = set(design.formula.columns(design.formula.grouped_by)) - {*variables(design)}

    def population(table: pd.DataFrame, counts: np.ndarray) -> Population:
        together = np.zeros(len(table), int)
        return Population(design, mixture, table, together, counts / counts.sum(), "zero")

    is_typical = bool(groups and effects.scope_of(population(whole, counts), name))
    strata: list[Stratum | None] = [*strata_of(design, whole, by, MOST_LABELS)] if by else [None]
    found = []
    for each in strata:
        kept = (counts > 0) & (True if each is None else each.rows)
        table = whole[kept] if each is None else each.applied(whole[kept])
        where = "" if each is None else f"{by} is {each.label}"
        with suppress(InputError):  # A term such as log(a - b) has no value for some a and b.
            questions = _questions(fit, table, whole[name]) if len(table) else []
            table = table.drop(columns=list(groups)) if is_typical else table
            for values, words, *about in questions:
                asked = population(table, counts[kept]), whole[name], effects.Contrast(values)
                part = effects.average_effects(*asked).summary(
                    tail_probabilities(interval), is_bounded=mixture.is_bounded
                )
                labels = itertools.product(words, fit.levels or [""])
                found += [
                    Change(*texts, where, level, *about, is_typical, *numbers)  # type: ignore[call-arg,arg-type]
                    for (texts, level), numbers in zip(labels, part.to_numpy(), strict=True)
                ]
    return [each for each in found if np.isfinite(each.sd) and each.sd > 0]


def _questions(fit: RegressionFit, table: pd.DataFrame, column: pd.Series) -> list[_Question]:
    name = str(column.name)
    known = category_values(fit._design, name, column)
    if known is None and column.nunique() == 2:
        known = landmarks(column, [0, 1])
    if known is not None:
        first, *others = map(label_text, known)
        words = [
            (f"{name}: {x} against {first}", f"when {name} is {x} than when it is {first}")
            for x in others
        ]
        return [_Question(known, words)] * (1 < len(known) <= MOST_LABELS)
    if is_curved(fit._design, fit._mixture(), table, name):
        # The same stretches for every level of an interaction, as far as its rows reach.
        within = column.clip(table[name].min(), table[name].max())
        ends = {short(x, column): x for x in landmarks(within, np.linspace(0, 1, 5))}
        return [
            _Question(
                [ends[a], ends[b]],
                [(f"{name}: {b} against {a}", f"when {name} is {b} than when it is {a}")],
                is_piece=True,
            )
            for a, b in itertools.pairwise(ends)
        ]
    unit, spread = "unit", column.std()
    if holds_dates(column):
        unit, spread = "day", spread / pd.Timedelta(days=1)
    # A sentence speaks of a step that the data could take.
    step = 1.0 if 0.3 < spread < 100 or not spread > 0 else 10.0 ** math.floor(math.log10(spread))
    units = unit if step == 1 else f"{step:,.10g} {unit}s"
    return [_Question(None, [(f"{name}, per {unit}", f"for each further {units} of {name}")], step)]


def as_table(changes: list[Change], interval: float) -> pd.DataFrame:
    names = [
        x.name + f", where {x.where}" * bool(x.where) + f", on {x.level}" * bool(x.level)
        for x in changes
    ]
    numbers = pd.DataFrame(changes, names)[["mean", "sd", "lower", "upper"]]
    return display.effect_text(numbers, interval)


def in_words(fit: RegressionFit, changes: list[Change], interval: float) -> list[str]:
    """The clearest of one predictor's changes, and the one that is least like it."""
    first = max(changes, key=lambda x: (x.is_clear, abs(x.mean)))
    alike = [x for x in changes if x.level == first.level and x is not first]
    # Of an interaction, the same change elsewhere. Of a curve, another stretch.
    others = [x for x in alike if x.name == first.name] or [x for x in alike if x.is_piece]
    second = max(
        others, key=lambda x: (x.is_clear and x.is_piece, abs(x.mean - first.mean)), default=None
    )
    subject = f"the {display.outcome(fit)}"
    if first.level:
        subject = f"the probability that {fit._design.formula.response} is {first.level}"
    subject += " in a typical group" * first.is_typical
    chosen = [x for x in changes if x is first or x is second]
    return [_sentence(x, "it" if at else subject, interval) for at, x in enumerate(chosen)]


def _sentence(change: Change, subject: str, interval: float) -> str:
    sign = -1 if change.upper < 0 else 1
    mean, *ends = (sign * change.step * x for x in (change.mean, change.lower, change.upper))
    size, low, high = (to_scale(x, 10 * change.step * change.sd) for x in (mean, *sorted(ends)))
    within = f"{percent(interval)} interval {low} to {high}"
    text = f"{subject} is {size} {'higher' if sign > 0 else 'lower'} {change.phrase} ({within})"
    if not change.is_clear:
        text = f"{subject} is not clearly higher or lower {change.phrase} ({size}, {within})"
    return f"Where {change.where}, {text}." if change.where else f"{text[0].upper()}{text[1:]}."
