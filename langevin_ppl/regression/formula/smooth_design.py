"""From smooth terms and columns to their bases. A smooth is a block of effects with one level."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.regression.formula.bases import Basis, learn_basis
from langevin_ppl.regression.formula.design import Columns, Design, blocks
from langevin_ppl.regression.formula.evaluation import as_numbers
from langevin_ppl.regression.formula.terms import SmoothTerm

MOST_SMOOTH_COLUMNS = 500
_FEWEST_VALUES = 4


@dataclass(frozen=True, eq=False)
class Smooth:
    """One curve or surface: that of a term or, if the term is by a category, of one `level`."""

    term: SmoothTerm
    basis: Basis
    level: str | None = None
    num_levels = 1

    @property
    def name(self) -> str:
        return self.term.name if self.level is None else f"{self.term.name}[{self.level}]"

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}[{at + 1}]" for at in range(self.basis.weights.shape[1])]

    def values(self, design: Design, columns: Columns, rows: pd.Index) -> np.ndarray:
        """The basis in complete rows."""
        x, by = inputs_of(self.term, design, columns, rows), self.term.by
        values = np.vstack([self.basis(x[each]) for each in blocks(len(x), len(self.basis.nodes))])
        if by is None:
            return values
        value = design.value(by, columns)
        if self.level is None:
            return (
                values * as_numbers(value, by, rows)[:, None] / design.states[self.term.name]["by"]
            )
        return (
            values * (design.codes(by, value, rows) == design.levels[by].index(self.level))[:, None]
        )


def smooths_of(design: Design) -> list[Smooth]:
    return [
        Smooth(term, Basis(**design.states[term.name]["basis"]), level)
        for term in design.formula.smooths
        for level in _levels(design, term)
    ]


def _levels(design: Design, term: SmoothTerm) -> list[str] | list[None]:
    return design.levels.get(term.by or "") or [None]


def inputs_of(term: SmoothTerm, design: Design, columns: Columns, rows: pd.Index) -> np.ndarray:
    return np.column_stack([as_numbers(design.value(x, columns), x, rows) for x in term.along])


def learn_smooths(design: Design, columns: Columns, rows: pd.Index, counts: np.ndarray) -> None:
    """Add each term's basis to the design's states."""
    spanned: dict[str, set[frozenset[str]]] = {}
    for term in design.formula.smooths:
        if labelled := [name for name in term.along if name in design.levels]:
            raise InputError(
                f"{term.name} needs numbers, and {labelled[0]!r} holds labels. Make it an ordinary "
                f"term or, for a curve at each level, write {term.kind}(x, by={labelled[0]})."
            )
        x = inputs_of(term, design, columns, rows)
        _require_room(term, x)
        state = design.states[term.name] = {}
        if is_multiplied := term.by is not None and term.by not in design.levels:
            by = as_numbers(design.value(term.by, columns), term.by, rows)
            state["by"] = float(np.sqrt(np.average(by**2, weights=counts))) or 1.0
        elif term.by is not None:
            _warn_of_shared_level(design, term)
        # What other terms already fit would leave their coefficients unidentified.
        by_set = frozenset(term.factors[len(term.along) :])
        own = spanned.setdefault(term.parameter, set())
        own |= {frozenset(x.factors) for x in design.formula.terms if x.parameter == term.parameter}
        lines = [by_set | {name} for name in term.along]
        has_level = is_multiplied and by_set not in own
        state["basis"] = vars(
            learn_basis(term, x, has_level, [line in own for line in lines], counts)
        )
        own.update(lines if term.kind == "s" and not term.period else ())
    if (count := sum(len(each.columns) for each in smooths_of(design))) > MOST_SMOOTH_COLUMNS:
        raise InputError(
            f"The smooths have {count:,} basis functions in all, and the limit is "
            f"{MOST_SMOOTH_COLUMNS}. Use fewer smooths or levels, or a smaller k, as in s(x, k=8)."
        )


def _require_room(term: SmoothTerm, x: np.ndarray) -> None:
    for name, values in zip(term.along, x.T, strict=True):
        values = values % term.period if term.period else values
        if (count := len(np.unique(values))) < _FEWEST_VALUES:
            raise InputError(
                f"{term.name} needs at least {_FEWEST_VALUES} different values of {name!r}, and "
                f"there are {count}. Make it an ordinary term, or a category with C({name})."
            )
    if x.shape[1] > 1 and abs(np.corrcoef(x.T)[0, 1]) > 1 - 1e-9:
        raise InputError(f"In {term.name}, each column is a line of the other. Keep one of them.")


def _warn_of_shared_level(design: Design, term: SmoothTerm) -> None:
    formula = design.formula
    factors = [x.factors for x in formula.terms if x.parameter == term.parameter]
    factors += [group.by for group in formula.groups]
    if not any(formula.columns(each) == formula.columns([str(term.by)]) for each in factors):
        warnings.warn(
            f"Each curve of {term.name} averages zero, so the levels of {term.by!r} differ only in "
            f"shape. To let them differ in height too, add + {term.by}.",
            LangevinWarning,
            stacklevel=2,
        )
