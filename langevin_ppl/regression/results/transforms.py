"""Undo a transform of the response, such as log(y + 1), to speak of y itself."""

import ast
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.evaluation import evaluate
from langevin_ppl.regression.formula.expressions import Call, Column, walk
from langevin_ppl.regression.formula.responses import TRUNCATION
from langevin_ppl.regression.model.families import Family

_AFFINE = ("I", "center", "scale", "standardize", ast.Add, ast.Sub, ast.Mult, ast.USub, ast.UAdd)
# Each as a factor, a power (0 for the log), and what is first added to its argument.
_CURVES: dict[Any, tuple[float, float, float]] = {
    "log": (1, 0, 0),
    "log2": (1 / math.log(2), 0, 0),
    "log10": (1 / math.log(10), 0, 0),
    "log1p": (1, 0, 1),
    "sqrt": (1, 0.5, 0),
}
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(16)
_PROBE = {"y": pd.Series([0.0, 1.0])}

Line = tuple[float, float]


@dataclass(frozen=True)
class Transform:
    """z = outer(inner(y) ** power), where the power 0 is the log and a line is (slope, shift)."""

    outer: Line = (1.0, 0.0)
    power: float = 1.0
    inner: Line = (1.0, 0.0)

    @property
    def is_affine(self) -> bool:
        return self.power == 1

    def inverse(self, z: Any) -> Any:
        if self is UNTRANSFORMED:
            return z
        base = _undo(self.outer, z)
        if self.power == 0:
            return _undo(self.inner, np.exp(base))
        # A model of a root gives it some chance of being negative, which counts as zero.
        base = np.maximum(base, 0) if 0 < self.power < 1 else base
        return _undo(self.inner, base ** (1 / self.power))

    def log_slope(self, z: np.ndarray) -> np.ndarray:
        """log |dz/dy|, which turns a log density of z into one of y."""
        base, scale = _undo(self.outer, z), abs(self.outer[0] * self.inner[0] * (self.power or 1))
        if self.is_affine:
            return np.full(len(z), math.log(scale))
        return math.log(scale) + (np.log(abs(base)) * (1 - 1 / self.power) if self.power else -base)

    def normal_mean(self, centre: np.ndarray, sd: np.ndarray) -> Any:
        """E[y] when z is Normal, which is more than the inverse of z's mean."""
        if self.power == 0:
            return self.inverse(centre + sd**2 / (2 * self.outer[0]))
        parts = zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True)
        return sum(weight * self.inverse(centre + node * sd) for node, weight in parts)


UNTRANSFORMED = Transform()


def _undo(line: Line, values: Any) -> Any:
    return (values - line[1]) / line[0]


def _has_column(tree: Any) -> bool:
    return any(isinstance(node, Column) for node in walk(tree))


def transform_of(design: Design) -> Transform | None:
    """That of the response, or None unless it is one column under lines and one log or root."""
    tree, found = design.formula.factors[design.formula.response], UNTRANSFORMED
    while isinstance(tree, Call):
        inside = [each for each in tree.arguments if _has_column(each)]
        if len(inside) != 1 or _has_column(list(tree.keywords.values())):
            return None
        is_first = tree.arguments[0] is inside[0]
        if tree.function in _AFFINE or (tree.function is ast.Div and is_first):
            arguments = tuple(Column("y") if x is inside[0] else x for x in tree.arguments)
            probed = evaluate(replace(tree, arguments=arguments), _PROBE, design.states)
            low, high = np.asarray(probed)
            found = _with_line(found, (high - low, low))
        elif found.is_affine and (curve := _curve(tree, is_first)):
            outer = _with_line(found, (curve[0], 0.0)).inner
            found = Transform(outer, curve[1], (1.0, curve[2]))
        else:
            return None
        tree = inside[0]
    return found


def undoable(design: Design, family: Family) -> Transform:
    """The transform of the response, if the column inside it has a mean that can be predicted."""
    name, transform = design.formula.response, transform_of(design)
    if family.support.labels is not None:
        return UNTRANSFORMED
    if transform is None or transform.power < 0:
        raise InputError(
            f"The response {name!r} cannot be undone: that needs one column, under at most one log "
            "or root and changes of units. Transform predict_draws(kind='response') yourself."
        )
    is_normal = family.is_normal and not family.link.scale
    if not (transform.is_affine or (is_normal and family.form.additions.isdisjoint(TRUNCATION))):
        raise InputError(
            f"Under the {family.name} family the column inside {name!r} may have no mean. Undo the "
            "transform on the ends of the predictive interval, or on "
            "predict_draws(kind='response'), and report medians."
        )
    return transform


def _with_line(transform: Transform, line: Line) -> Transform:
    slope, shift = transform.inner
    return replace(transform, inner=(slope * line[0], slope * line[1] + shift))


def _curve(call: Call, is_first: bool) -> tuple[float, float, float] | None:
    if call.function not in (ast.Div, ast.Pow):
        return _CURVES.get(call.function)
    constant = float(np.ravel(evaluate(call.arguments[is_first], _PROBE, {}))[0])
    if call.function is ast.Div:
        return constant, -1, 0
    # A square loses the sign, so only powers that cannot are undone.
    return (1, constant, 0) if is_first and (0 < abs(constant) < 1 or constant == -1) else None
