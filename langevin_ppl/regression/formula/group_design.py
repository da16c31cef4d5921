"""From group terms and columns to each row's group and its slopes, with no matrix of groups."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.regression.formula.design import (
    Columns,
    Design,
    labels_of,
    other_spellings,
    with_terms,
)
from langevin_ppl.regression.formula.evaluation import evaluate, holds_labels
from langevin_ppl.regression.formula.groupings import UNKNOWN, Grouping, combinations
from langevin_ppl.regression.formula.parser import Formula
from langevin_ppl.regression.formula.smooth_design import smooths_of
from langevin_ppl.regression.formula.terms import GroupTerm
from langevin_ppl.tables.names import describe_rows, listing, warn_of_alike_labels, without_slips

MOST_GROUPINGS = 20
MOST_VARYING_COLUMNS = 30
MOST_CORRELATED_COLUMNS = 10
NEW_LEVELS = ("error", "sample", "zero")
NEW_LEVEL_ADVICE = (
    "For a new group give new_levels='sample', or for a typical one new_levels='zero' "
    "(--new-levels on the command line)."
)
_LARGEST_EXACT = 2.0**53


@dataclass(frozen=True, eq=False)
class GroupRows:
    """One grouping's part in some rows, or one smooth's.

    Attributes:
        codes: Each row's level, or `UNKNOWN`.
        values: `[row, column]`, what the level's effects multiply.
        seeds: If unknown levels are to be drawn, a number for each row that depends only on its
            labels. Otherwise they have no effect.
        feeds: As `Design.feeds`.
    """

    name: str
    codes: np.ndarray
    values: np.ndarray
    seeds: np.ndarray | None = None
    feeds: np.ndarray | None = None

    def take(self, rows: slice | np.ndarray) -> "GroupRows":
        seeds = None if self.seeds is None else self.seeds[rows]
        return replace(self, codes=self.codes[rows], values=self.values[rows], seeds=seeds)


def learn_groupings(design: Design, columns: Columns, rows: pd.Index) -> Design:
    """The design, with the levels and varying columns of each grouping."""
    names = list(dict.fromkeys(term.grouping for term in design.formula.groups))
    if len(names) > MOST_GROUPINGS:
        raise InputError(
            f"The formula has {len(names):,} groupings, and the limit is {MOST_GROUPINGS}. Keep "
            "those that you need."
        )
    return replace(design, groupings=[_learn(design, name, columns, rows) for name in names])


def _terms_of(design: Design, name: str) -> list[GroupTerm]:
    return [term for term in design.formula.groups if term.grouping == name]


def _part(design: Design, term: GroupTerm) -> Design:
    """The design of what varies. It shares the levels and transforms of the whole."""
    return replace(design, formula=replace(design.formula, terms=term.terms))


def _learn(design: Design, name: str, columns: Columns, rows: pd.Index) -> Grouping:
    terms = _terms_of(design, name)
    by = list(terms[0].by)
    positions, labels = zip(*(_labelled(design, x, columns) for x in by), strict=True)
    members = combinations(positions)[1]
    if len(members) < 2:
        raise InputError(
            f"{name!r} has the same value in all {len(rows):,} rows used, so there are no groups "
            f"to compare. Remove {terms[0].name} from the formula."
        )
    for factor, each in zip(by, labels, strict=True):
        warn_of_alike_labels(factor, each)
    parts, blocks = [], []
    for term in terms:
        parts.append(with_terms(_part(design, term), columns, rows))
        width = len(parts[-1].names)
        blocks += [width] if term.correlated else [1] * width
    grouping = Grouping(by, list(map(list, labels)), members, [x.terms for x in parts], blocks)
    _require_sense(design, grouping, terms, columns)
    return grouping


def _require_sense(
    design: Design, grouping: Grouping, terms: list[GroupTerm], columns: Columns
) -> None:
    name, count = grouping.name, len(grouping.columns)
    if repeated := [column for column, times in Counter(grouping.columns).items() if times > 1]:
        raise InputError(
            f"{repeated[0]!r} varies by {name!r} twice, in {listing(x.name for x in terms)}. Write "
            f"one term, or leave the intercept out of all but one, as in (0 + x | {name})."
        )
    if count > MOST_VARYING_COLUMNS or max(grouping.blocks) > MOST_CORRELATED_COLUMNS:
        labelled = [x for term in terms for x in _slopes(term) if x in design.levels]
        remedy = "Let fewer vary, or write || for no correlations."
        if labelled:
            remedy = (
                f"If {labelled[0]!r} holds the groups, write ({name} | {labelled[0]}). For an "
                f"effect of each combination, write (1 | {name}/{labelled[0]})."
            )
        raise InputError(
            f"{count:,} columns vary by {name!r}, and the limits are {MOST_VARYING_COLUMNS}, or "
            f"{MOST_CORRELATED_COLUMNS} with correlations. {remedy}"
        )
    for term in terms:
        for factor in set(_slopes(term)) & set(term.by):
            warnings.warn(
                f"In {term.name}, {factor!r} is the same within each group, so its varying effect "
                "can hardly be told from a varying intercept.",
                LangevinWarning,
                stacklevel=2,
            )


def _slopes(term: GroupTerm) -> list[str]:
    return list(dict.fromkeys(name for each in term.terms for name in each.factors))


def require_groups_not_measurements(formula: Formula, columns: Columns) -> None:
    """Catch (g | x) for (x | g), before g is refused as a category of too many levels."""
    for term in formula.groups:
        for factor in term.by:
            if set(formula.columns([factor])) <= set(formula.in_category_calls()):
                continue
            value = evaluate(formula.factors[factor], columns, {})
            if _kind(value) != "f" or not np.any(value % 1):
                continue
            slopes, distinct = _slopes(term), pd.unique(np.ravel(value))
            if 2 * len(distinct) > len(value) or any(
                _looks_like_groups(evaluate(formula.factors[x], columns, {})) for x in slopes
            ):
                swapped = f"({factor} | {slopes[0] if slopes else 'group'})"
                raise InputError(
                    f"In {term.name}, the groups stand right of the bar, and {factor!r} is a "
                    f"measurement, with {len(distinct):,} values such as "
                    f"{distinct[distinct % 1 != 0][0]:g}. For its slope in each group, write "
                    f"{swapped}. If its values do name groups, write C({factor})."
                )


def _looks_like_groups(value: Any) -> bool:
    return holds_labels(value) or _kind(value) in ("i", "u")


def _kind(value: Any) -> str:
    return getattr(getattr(value, "dtype", None), "kind", "")


def _labelled(design: Design, factor: str, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the factor's labels, and those labels, none of them twice."""
    value = evaluate(design.formula.factors[factor], columns, design.states)
    if _kind(value) == "f" and (largest := np.abs(value).max()) > _LARGEST_EXACT:
        raise InputError(
            f"{factor!r} has ids such as {largest:g}, which were read as floating-point numbers "
            "and have lost their last digits, so that groups could merge. Remove the rows where "
            "it is blank, or store the ids as text."
        )
    positions, labels = labels_of(value)
    merged, labels = pd.factorize(labels)
    return merged[positions], labels


def group_rows(
    design: Design,
    columns: Columns,
    ids: Columns,
    rows: pd.Index,
    new_levels: str = "error",
    moves: Columns | None = None,
    exceptions: Mapping[str, str] | None = None,
) -> tuple[GroupRows, ...]:
    """Each grouping's part in these rows: the slopes from `columns`, and the groups from `ids`,
    which `moves` replace where that names a fitted level. After them come the smooths.

    Unless `new_levels` is "error", each blank id is a new level, and an absent column is one.
    `exceptions` has another `new_levels` for some groupings.
    """
    how = {x.name: new_levels for x in design.groupings} | dict(exceptions or {})
    groups = [
        _rows_of(design, x, columns, ids, rows, how[x.name], moves or {}) for x in design.groupings
    ]
    for smooth in smooths_of(design):
        values = smooth.values(design, columns, rows)
        feeds = design.feeds_of([smooth.term.parameter] * values.shape[1])
        groups.append(GroupRows(smooth.name, np.zeros(len(rows), np.int32), values, feeds=feeds))
    return tuple(groups)


def _rows_of(
    design: Design,
    grouping: Grouping,
    columns: Columns,
    ids: Columns,
    rows: pd.Index,
    new_levels: str,
    moves: Columns,
) -> GroupRows:
    positions, labels = zip(*_labels_after(design, grouping, ids, moves, rows), strict=True)
    kinds, members = combinations(positions)
    given = [each[column] for each, column in zip(labels, members.T, strict=True)]
    known = [_positions(*pair) for pair in zip(given, grouping.labels, strict=True)]
    codes, seeds = grouping.codes(known), None
    unseen = np.flatnonzero(codes == UNKNOWN)
    names = list(zip(*(each[unseen] for each in given), strict=True))
    if names and new_levels == "error":
        raise InputError(
            f"{grouping.name!r} has the level {listing(map(':'.join, names))} in "
            f"{describe_rows(rows[codes[kinds] == UNKNOWN])}, which is not among the "
            f"{grouping.num_levels:,} of the fit: {listing(grouping.levels)}. {NEW_LEVEL_ADVICE}"
        )
    if names:
        _warn_of_slips(grouping, [x[at == UNKNOWN] for x, at in zip(given, known, strict=True)])
    if names and new_levels == "sample":
        seeds = np.zeros(len(codes), np.uint64)
        seeds[unseen] = [_seed(grouping.name, *name) for name in names]
        seeds = seeds[kinds]
        if all(name in ids for name in design.formula.columns(grouping.by)):
            # Rows that lack an id are not known to share a group.
            blank = np.flatnonzero(np.any([at == 0 for at in positions], axis=0))
            seeds[blank] = [_seed(grouping.name, "row", rows[at], at) for at in blank]
    values = _varying(
        design, grouping, columns, rows, seeds is not None or (codes != UNKNOWN).any()
    )
    pairs = zip(_terms_of(design, grouping.name), grouping.terms, strict=True)
    feeds = design.feeds_of(
        [x.terms[0].parameter for x, own in pairs for _ in chain(*own.values())]
    )
    return GroupRows(grouping.name, codes[kinds].astype(np.int32), values, seeds, feeds)


def _labels_after(
    design: Design, grouping: Grouping, ids: Columns, moves: Columns, rows: pd.Index
) -> list[tuple[np.ndarray, np.ndarray]]:
    """`_or_blank` of each factor: with the `moves` only where they name a fitted level."""
    old = [_or_blank(design, x, ids, rows) for x in grouping.by]
    if moves.keys().isdisjoint(design.formula.columns(grouping.by)):
        return old
    new = [_or_blank(design, x, {**ids, **moves}, rows) for x in grouping.by]
    known = [_positions(x, own)[at] for (at, x), own in zip(new, grouping.labels, strict=True)]
    is_fitted = grouping.codes(known) != UNKNOWN
    return [
        (np.where(is_fitted, len(labels) + there, here), np.append(labels, others))
        for (here, labels), (there, others) in zip(old, new, strict=True)
    ]


def _varying(
    design: Design, grouping: Grouping, columns: Columns, rows: pd.Index, are_fitted: bool
) -> np.ndarray:
    """What the effects multiply. Typical groups have no effects, and so need no column."""
    parts = []
    for term, names in zip(_terms_of(design, grouping.name), grouping.terms, strict=True):
        lacking = [x for x in design.formula.columns(_slopes(term)) if x not in columns]
        if lacking and are_fitted:
            raise InputError(
                f"The table has no column {lacking[0]!r}, whose effect varies between the fitted "
                f"groups of {grouping.name!r}. Add it, or leave out the groups for a typical one."
            )
        part = replace(_part(design, term), terms=names)
        parts.append(
            np.zeros((len(rows), len(part.names))) if lacking else part.matrix(columns, rows)
        )
    return np.hstack(parts)


def _warn_of_slips(grouping: Grouping, unseen: list[np.ndarray]) -> None:
    for factor, labels, spellings in zip(grouping.by, unseen, grouping.spellings, strict=True):
        if slips := [label for label in labels if without_slips(label) in spellings]:
            warnings.warn(
                f"{factor!r} has the level {slips[0]!r}, which is taken for another group than "
                f"the fitted {spellings[without_slips(slips[0])]!r}. If they are the same, spell "
                "them alike.",
                LangevinWarning,
                stacklevel=2,
            )


def _or_blank(
    design: Design, factor: str, columns: Columns, rows: pd.Index
) -> tuple[np.ndarray, np.ndarray]:
    """As `_labelled`, with the empty label for the rows that lack a value."""
    names, positions = design.formula.columns([factor]), np.zeros(len(rows), np.int64)
    present = np.full(len(rows), all(name in columns for name in names))
    for name in names if present.any() else ():
        present &= columns[name].notna().to_numpy()
    if not present.any():
        return positions, np.array([""], object)
    found, labels = _labelled(design, factor, {name: columns[name][present] for name in names})
    positions[present] = found + 1
    return positions, np.append("", labels).astype(object)


def _positions(given: np.ndarray, labels: list[str]) -> np.ndarray:
    positions = pd.Index(labels, dtype=object).get_indexer(pd.Index(given, dtype=object))
    if (unseen := positions == UNKNOWN).any():
        spellings = other_spellings(labels)
        positions[unseen] = [spellings.get(label, UNKNOWN) for label in given[unseen]]
    return positions


def _seed(*texts: object) -> int:
    return int.from_bytes(
        hashlib.blake2b(repr(tuple(map(str, texts))).encode(), digest_size=8).digest()
    )
