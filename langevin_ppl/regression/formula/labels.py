"""Which columns a formula takes as labels, whose spelling matters, rather than as amounts."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.evaluation import counted_columns
from langevin_ppl.regression.formula.expressions import Call, Column, walk
from langevin_ppl.regression.formula.parser import Formula
from langevin_ppl.regression.formula.responses import SIDES_IN_WORDS

# In the states of a design whose ids were read as numbers, so that 007 is its 7.
IDS_BY_VALUE = "ids by value"

Labels = dict[str, list[str | float]]


def declared_labels(formula: Formula) -> Labels:
    """The columns that only name groups or stand in C(...), with the numbers that C gives them."""
    groups = (formula.factors[name] for name in formula.grouped_by)
    labels: Labels = {tree.name: [] for tree in groups if isinstance(tree, Column)}
    for node in (node for tree in formula.factors.values() for node in walk(tree)):
        for column in node.arguments[:1] if isinstance(node, Call) and node.function == "C" else ():
            if isinstance(column, Column):
                labels.setdefault(column.name, []).extend(_numbers(node))
    used = [formula.response, *formula.predictors, *formula.offsets]
    used += [name for name in formula.grouped_by if not isinstance(formula.factors[name], Column)]
    amounts = {column for name in used for column in counted_columns(formula.factors[name])}
    return {name: numbers for name, numbers in labels.items() if name not in amounts}


def fitted_labels(design: Design) -> Labels:
    """Each column of labels with those of the fit."""
    formula, labels = design.formula, declared_labels(design.formula)
    groups = [pair for each in design.groupings for pair in zip(each.by, each.labels, strict=True)]
    for factor, levels in (*design.levels.items(), *groups):
        is_bare = isinstance(formula.factors[factor], Column)
        for name in formula.columns([factor]):
            if name in labels or (is_bare and factor in design.levels):
                labels.setdefault(name, []).extend(levels)
                if IDS_BY_VALUE in design.states or (is_bare and factor == formula.response):
                    labels[name].extend(_values(levels))
    if SIDES_IN_WORDS in design.states:  # A column of nothing but "none" would be read as blank.
        labels.setdefault(formula.columns([formula.additions["status"]])[0], []).extend(
            design.states[SIDES_IN_WORDS]
        )
    return labels


def _numbers(tree: Any) -> Iterator[float]:
    if isinstance(tree, Call):
        tree = [*tree.arguments, *tree.keywords.values()]
    if isinstance(tree, list):
        yield from (number for each in tree for number in _numbers(each))
    elif isinstance(tree, int | float):
        yield tree


def _values(levels: Iterable[str]) -> Iterator[float]:
    for level in levels:
        with contextlib.suppress(ValueError):
            yield float(level)
