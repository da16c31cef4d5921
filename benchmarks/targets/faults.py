"""Simulated tables, with a fault that `model_checks` should name or with none.

Each case draws a table from a seed, and fits it with `regress` as a user would. A faulty case
counts only if its own fault is named. A correct one counts as an alarm if anything is.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from langevin_ppl import regress


class Case(NamedTuple):
    """`response` draws y from a generator, x, and a linear predictor in x, z and g."""

    fault: str
    family: str
    response: Callable[[np.random.Generator, np.ndarray, np.ndarray], Any]
    rows: int = 300
    is_skewed: bool = False
    formula: str = "y ~ x + z + g"


def clumped(rng: np.random.Generator, mean: np.ndarray, dispersion: float) -> np.ndarray:
    return rng.poisson(rng.gamma(1 / dispersion, dispersion * mean))


def thinned(rng: np.random.Generator, counts: np.ndarray, share: float) -> np.ndarray:
    return counts * (rng.random(len(counts)) > share)


def third(x: np.ndarray) -> np.ndarray:
    """The rows of one level of g."""
    return np.arange(len(x)) % 3 == 0


def levels(rng: np.random.Generator, eta: np.ndarray, scale: Any = 1) -> np.ndarray:
    return np.digitize(rng.logistic(eta, scale), [-1, 0.2, 1.5])


def choices(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return np.argmax([rng.gumbel(sign * eta) for sign in (0, 1, -1)], axis=0)


def shares(rng: np.random.Generator, eta: np.ndarray, precision: Any = 12) -> np.ndarray:
    return rng.beta(precision * expit(eta), precision * expit(-eta)).clip(1e-9, 1 - 1e-9)


def astray(y: np.ndarray, x: np.ndarray, place: float, value: float) -> np.ndarray:
    """The first row, moved far out in x and given a response against the trend."""
    x[0], y[0] = place, value
    return y


TRIALS, GROUPS = "cbind(y, 10 - y) ~ x + z + g", "y ~ x + z + g + (1 | unit)"
UNITS = 20


def by_unit(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return eta + rng.normal(0, 0.7, UNITS)[np.arange(len(eta)) % UNITS]


FAULTY = {
    "clumped counts": Case(
        "overdispersion", "poisson", lambda r, x, e: clumped(r, np.exp(1 + e), 0.5)
    ),
    "clumped successes": Case(
        "overdispersion",
        "binomial",
        lambda r, x, e: r.binomial(10, shares(r, e, 6)),
        formula=TRIALS,
    ),
    "zeros in Poisson": Case(
        "excess_zeros", "poisson", lambda r, x, e: thinned(r, r.poisson(np.exp(1 + e)), 0.2)
    ),
    "zeros in clumped counts": Case(
        "excess_zeros",
        "negative_binomial",
        lambda r, x, e: thinned(r, clumped(r, np.exp(2 + e), 0.3), 0.25),
    ),
    "parabola": Case("missing_curve", "gaussian", lambda r, x, e: r.normal(e + 0.4 * x**2)),
    "parabola in log odds": Case(
        "missing_curve", "bernoulli", lambda r, x, e: r.binomial(1, expit(-2 + x + 2 * x**2))
    ),
    "wave in counts": Case(
        "missing_curve", "poisson", lambda r, x, e: r.poisson(np.exp(1 + e + 0.5 * np.sin(2 * x)))
    ),
    "parabola in levels": Case("missing_curve", "ordinal", lambda r, x, e: levels(r, e + x**2 - 1)),
    "parabola within groups": Case(
        "missing_curve",
        "gaussian",
        lambda r, x, e: r.normal(by_unit(r, e) + 0.4 * x**2),
        formula=GROUPS,
    ),
    "zeros in one level": Case(
        "unequal_zeros",
        "zero_inflated_negative_binomial",
        lambda r, x, e: thinned(r, clumped(r, np.exp(2 + e), 0.3), 0.1 + 0.4 * third(x)),
    ),
    "extremes in one level": Case(
        "wrong_shares", "ordinal", lambda r, x, e: levels(r, e, 1 + 3 * third(x))
    ),
    "counts too even": Case(
        "wrong_shares", "negative_binomial", lambda r, x, e: r.binomial(8, expit(1 + e))
    ),
    "slopes by group": Case(
        "varying_slope",
        "gaussian",
        lambda r, x, e: r.normal(e + x * by_unit(r, 0 * e)),
        formula=GROUPS,
    ),
    "fan": Case("unequal_spread", "gaussian", lambda r, x, e: r.normal(e, np.exp(0.4 * x))),
    "one wide level": Case("unequal_spread", "gaussian", lambda r, x, e: r.normal(e, 1 + third(x))),
    "t with 3 degrees": Case(
        "heavy_tails", "gaussian", lambda r, x, e: e + r.standard_t(3, len(x))
    ),
    "one in twenty wild": Case(
        "heavy_tails", "gaussian", lambda r, x, e: r.normal(e, 1 + 4 * (r.random(len(x)) < 0.05))
    ),
    "far row": Case(
        "influential_rows", "gaussian", lambda r, x, e: astray(r.normal(e), x, 6, -5), 100
    ),
    "far count": Case(
        "influential_rows",
        "poisson",
        lambda r, x, e: astray(r.poisson(np.exp(1 + e)), x, -3, 15),
        100,
    ),
    "far label": Case(
        "influential_rows",
        "bernoulli",
        lambda r, x, e: astray(r.binomial(1, expit(3 * e)), x, 10, 0),
    ),
}
RIGHT: dict[str, Callable[..., Any]] = {
    "gaussian": lambda r, x, e: r.normal(e),
    "student_t": lambda r, x, e: e + r.standard_t(4, len(x)),
    "lognormal": lambda r, x, e: r.lognormal(e, 0.6),
    "gamma": lambda r, x, e: r.gamma(2, np.exp(e) / 2),
    "beta": lambda r, x, e: shares(r, e),
    "bernoulli": lambda r, x, e: r.binomial(1, expit(2 * e - 1)),
    "poisson": lambda r, x, e: r.poisson(np.exp(e)),
    "negative_binomial": lambda r, x, e: clumped(r, np.exp(1 + e), 1),
    "zero_inflated_poisson": lambda r, x, e: thinned(r, r.poisson(np.exp(1 + e)), 0.3),
    "zero_inflated_negative_binomial": lambda r, x, e: thinned(
        r, clumped(r, np.exp(2 + e), 0.4), 0.3
    ),
    "ordinal": lambda r, x, e: levels(r, e),
    "categorical": lambda r, x, e: choices(r, e),
}
CORRECT = {
    **{family: Case("", family, response) for family, response in RIGHT.items()},
    "binomial": Case("", "binomial", lambda r, x, e: r.binomial(10, expit(e)), formula=TRIALS),
    **{
        f"{family}, 40 rows, skewed x": Case("", family, RIGHT[family], 40, is_skewed=True)
        for family in ("gaussian", "bernoulli", "poisson")
    },
    "gaussian, 5,000 rows": Case("", "gaussian", RIGHT["gaussian"], 5000),
    "gaussian, groups": Case(
        "", "gaussian", lambda r, x, e: r.normal(by_unit(r, e)), formula=GROUPS
    ),
    "poisson, groups": Case(
        "", "poisson", lambda r, x, e: r.poisson(np.exp(by_unit(r, e))), formula=GROUPS
    ),
}
CASES = FAULTY | CORRECT


def faults_found(case: Case, seed: int) -> list[str]:
    rng, place = np.random.default_rng(seed), np.arange(case.rows)
    x = rng.lognormal(-1, 1, case.rows) if case.is_skewed else rng.normal(size=case.rows)
    z = rng.uniform(-1, 1, case.rows)
    y = case.response(rng, x, 0.5 * x - 0.3 * z + 0.4 * (place % 3 == 1))
    labels = np.array(["a", "b", "c"])[place % 3]
    table = pd.DataFrame({"x": x, "z": z, "g": labels, "unit": place % UNITS, "y": y})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = regress(case.formula, table, family=case.family, seed=seed, target_ess=400)
    return [finding.code for finding in fit.model_checks.findings]
