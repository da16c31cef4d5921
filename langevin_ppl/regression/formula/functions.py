"""Everything that a formula may call. Nothing else can be reached from one."""

import ast
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS, contrasts

from langevin_ppl.tables.columns import label_text

# A spline or polynomial is built before the size of the design is known, so it has its own limit.
MOST_BASIS_COLUMNS = 100


class Category(NamedTuple):
    """Values that are labels, with the coding and the order of levels that `C` was given."""

    values: Any
    contrasts: Any = None
    levels: Any = None


def _identity(values: Any, /) -> Any:
    return values


def _where(condition: Any, if_true: Any, if_false: Any, /) -> Any:
    return np.where(np.asarray(condition, float) != 0, if_true, if_false)


def _tally(*counts: Any) -> Any:
    raise ValueError("successes out of trials can only be the whole response.")


def _treatment(reference: Any = None, *, base: Any = None) -> Any:
    chosen = base if reference is None else reference
    return contrasts.TreatmentContrasts(*([] if chosen is None else [label_text(chosen)]))


_UNARY = "log log2 log10 log1p exp expm1 sqrt square abs sin cos tan tanh floor ceil".split()  # noqa: SIM905
# Each with its number of arguments, since one more would be NumPy's `out`.
ELEMENTWISE: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY},
    "minimum": (np.minimum, 2),
    "maximum": (np.maximum, 2),
    "clip": (np.clip, 3),
}
# These learn knots, means or scales from the fitted rows, and reuse them for new ones.
BASES = ("poly", "bs", "cr", "cs", "cc")
STATEFUL = {name: TRANSFORMS[name] for name in ("center", "scale", "standardize", *BASES)}
OTHERS: dict[str, Callable[..., Any]] = {
    "I": _identity,
    "offset": _identity,
    "where": _where,
    "C": Category,
    "cbind": _tally,
    "p": _tally,
}
_OTHER_SPELLINGS = {"factor": "C", "as.factor": "C", "prop": "p", "proportion": "p"}
# What to write for the functions of R and its packages.
EQUIVALENTS = {
    **dict.fromkeys(
        ("ordered", "as.ordered"), "List the order, as in C(y, levels=['low', 'mid', 'high'])."
    ),
    **dict.fromkeys(("s", "gp"), "A smooth is a term of its own, as in 'y ~ s(log(x))'."),
    **dict.fromkeys(("te", "t2", "ti"), "For a smooth surface, write s(x, z)."),
    "ns": "For a smooth curve, write s(x), or cr(x, df=5, constraints='center').",
    **dict.fromkeys(("Surv", "censored", "truncated"), "It can only be the whole response."),
    "relevel": "For another reference level, write C(g, Treatment('level')).",
    "ifelse": "Write where(condition, a, b).",
    "interaction": "Write a:b.",
    "pmin": "Write minimum(a, b).",
    "pmax": "Write maximum(a, b).",
    **dict.fromkeys(("mean", "sd"), "Write center(x) or scale(x)."),
}
CONTRASTS: dict[str, Callable[..., Any]] = {
    "Treatment": _treatment,
    "Sum": contrasts.SumContrasts,
    "Helmert": contrasts.HelmertContrasts,
    "Diff": contrasts.DiffContrasts,
    "Poly": contrasts.PolyContrasts,
}
CONTRASTS |= {f"contr.{name.lower()}": coding for name, coding in CONTRASTS.items()}
CONSTANTS = {"np.pi": math.pi, "np.e": math.e}

ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


def allowed_name(name: str) -> str | None:
    """The name under which a function is listed here, or None if formulas may not call it."""
    if name in _OTHER_SPELLINGS:
        return _OTHER_SPELLINGS[name]
    bare = name.removeprefix("np.")
    if bare in ELEMENTWISE or bare == "where":
        return bare
    return name if name in STATEFUL or name in OTHERS or name in CONTRASTS else None


def allowed_list() -> str:
    return ", ".join([*ELEMENTWISE, *STATEFUL, *OTHERS, "Q"])
