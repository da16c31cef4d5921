"""Default priors, which depend on the predictors only through the space that they span.

The slopes have Zellner's g-prior: Normal(0, 2.5 units) on each orthonormal direction of the centred
design. So no shift, scale or coding of a predictor changes what the priors say of a prediction.
"""

import math
from dataclasses import replace

import numpy as np
import scipy
from scipy import linalg, special

from langevin_ppl.errors import InputError
from langevin_ppl.regression.model.families import Family
from langevin_ppl.regression.model.family import Parameter
from langevin_ppl.regression.model.heavy_prior import REACH
from langevin_ppl.regression.model.horseshoe import Horseshoe
from langevin_ppl.regression.model.links import LOGIT
from langevin_ppl.regression.model.priors import WIDTH, Priors, unit_triangle
from langevin_ppl.regression.model.program import Approximation, Observations
from langevin_ppl.regression.model.reduction import Reduction

_LEAST_SEEN = 0.05
# The data set no lower limit to a share of extra zeros, so its prior must be modest.
_UNIT_OF_ZEROS = 0.5


def default_priors(
    family: Family, data: Observations, rough: Approximation, has_intercept: bool
) -> Priors:
    """Those of each parameter's formula are independent of the others'."""
    first, *others = rough.parts or (rough,)
    parts = [_of_the_mean(family, data.part(0), first, has_intercept)]
    for at, (name, own) in enumerate(zip(family.form.modelled, others, strict=True), 1):
        parts.append(_of_a_parameter(family.parameters[name], data.part(at), own))
    starts = np.cumsum([0, *(len(each.loc) for each in parts)])
    has_units = any(each.has_units for each in family.parameters.values())
    scale = parts[0].unit[0] * rough.scale / rough.noise if family.is_additive else rough.scale

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(each, name) for each in parts])

    return Priors(
        linalg.block_diag(*(each.mixing for each in parts)),
        linalg.block_diag(*(each.unmixing for each in parts)),
        joined("loc"),
        joined("scale"),
        joined("sds"),
        np.concatenate([x.centred_intercepts + at for x, at in zip(parts, starts, strict=False)]),
        np.array([parts[0].unit[0], scale if has_units else parts[0].unit[0]]),
        heavy=parts[0].heavy,
        widening=parts[0].widening,
        is_circular=family.support.is_circular,
    )


def _of_the_mean(
    family: Family, data: Observations, rough: Approximation, has_intercept: bool
) -> Priors:
    """Spreads are taken about the mean or, if there is no intercept to absorb it, about zero."""
    sets, level = family.num_sets, rough.level * has_intercept
    root = _prior_root(rough.reduction.first_of(sets), has_intercept)
    if family.unit is not None:
        unit = math.hypot(family.unit, rough.level - level)
    elif family.is_additive:
        unit = _spread_of_target(rough.reduction, has_intercept)
        unit = max(unit, rough.noise) if "errors" in data.additions else unit
    elif family.support.labels is not None:
        usual = math.hypot(1, rough.level - level)
        units = (_unit_of_log_odds(data, *x, root, level) for x in _yes_or_no(family, data))
        if (unit := max(usual, *units)) > usual:
            normal = _g_prior(root, unit, sets, level, has_intercept)
            return replace(
                normal, heavy=np.arange(len(normal.loc)), widening=np.array([unit / usual])
            )
    else:
        least = abs(rough.level) if family.link.has_units else math.hypot(1, rough.level - level)
        unit = max(least, _spread_of_link(family, data, level) / WIDTH) or 1.0
    return _g_prior(root, unit * _unseen(family, data), sets, level, has_intercept)


def _of_a_parameter(parameter: Parameter, data: Observations, rough: Approximation) -> Priors:
    has_level, unit = bool((data.X[:, 0] == 1).all()), 1.0
    root = _prior_root(rough.reduction, has_level)
    if parameter.link is LOGIT:  # The chance of a zero.
        zeros = (data.y == 0) * data.counts
        unit = max(_UNIT_OF_ZEROS, _unit_of_log_odds(data, zeros, data.counts, root, rough.level))
    return _g_prior(
        root, math.hypot(unit, rough.level * (not has_level)), 1, rough.level, has_level
    )


def _unseen(family: Family, data: Observations) -> float:
    """By how much censoring or truncation may have narrowed the response, roughly."""
    response = data.response
    share = 1 if response.censored is None else np.average(~response.censored, weights=data.counts)
    factor = (1 + response.is_truncated) / max(share, _LEAST_SEEN)
    return factor if family.is_additive else math.sqrt(factor)


def _g_prior(root: np.ndarray, unit: float, sets: int, level: float, has_intercept: bool) -> Priors:
    # Any two levels of a response differ as much as each does from the first.
    between = linalg.cholesky(linalg.inv((np.eye(sets) + 1) / 2))
    mixing, unmixing, scale = unit_triangle(np.kron(between, root) / (WIDTH * unit))
    mean, sds = np.zeros((sets, len(root))), np.linalg.norm(unmixing * scale, axis=1)
    centred = np.arange(sets * has_intercept) * len(root)
    mean[:, 0], sds[centred] = level * has_intercept, WIDTH * unit
    return Priors(mixing, unmixing, mixing @ mean.ravel(), scale, sds, centred, np.array([unit]))


def _prior_root(reduction: Reduction, has_intercept: bool) -> np.ndarray:
    """A triangle that gives eta at the predictors' means, and then each direction's SD in eta.

    Directions that no row informs keep independent priors on standardised columns.
    """
    first, root = int(has_intercept), reduction.root
    spreads = reduction.spreads(has_intercept)[first:]
    unseen = linalg.qr((reduction.null_directions()[:, first:] * spreads).T, mode="economic")[0]
    seen = root[first:, first:] / math.sqrt(max(reduction.num_rows - first, 1))
    slopes = np.linalg.qr(np.vstack([seen, unseen.T * spreads]), mode="r")
    means = root[:first] / (root[0, 0] or 1)
    return np.vstack([means, np.pad(slopes, [(0, 0), (first, 0)])])


def _spread_of_target(reduction: Reduction, has_intercept: bool) -> float:
    squares = reduction.remainder + np.sum(reduction.target[int(has_intercept) :] ** 2)
    return math.sqrt(squares / (reduction.num_rows - has_intercept))


def _spread_of_link(family: Family, data: Observations, level: float) -> float:
    """Of link(y), which bounds what the predictors can explain. A zero counts as half an event."""
    y = data.y + family.support.is_discrete / 2
    if family.link.name == "log" and not (y > 0).all():
        data, y = data.take(y > 0), y[y > 0]
    eta = family.link.function(y) - level
    eta = eta if data.offset is None else eta - data.offset
    return math.sqrt(np.average(eta**2, weights=data.counts))


def _yes_or_no(family: Family, data: Observations) -> list[tuple[np.ndarray, np.ndarray]]:
    """The response as successes and trials: of each level, or at the most even cut of an order."""
    if not family.support.has_levels:
        return [(data.y * data.counts, data.outcomes)]
    levels = np.arange(len(family.levels))
    if family.has_cutpoints:
        below = np.cumsum(np.bincount(data.y.astype(int), data.counts)) / data.counts.sum()
        return [((data.y > np.abs(below - 0.5).argmin()) * data.counts, data.counts)]
    return [((data.y == level) * data.counts, data.counts) for level in levels]


def _unit_of_log_odds(
    data: Observations, hits: np.ndarray, trials: np.ndarray, root: np.ndarray, level: float
) -> float:
    """The least unit at which the prior shrinks a logistic fit no more than Jeffreys's does.

    Along a ray of large coefficients, his falls as their length to the power (d + 2) / 2. A Normal
    that matches this slope at the mode stays proper, and finite under separation (Firth, 1993).
    """
    width, power = len(root), (len(root) + 2) / 2
    inverse = WIDTH * linalg.solve_triangular(root, np.eye(width))
    start = level + (0.0 if data.offset is None else data.offset)
    # Groups that are left out would flatten the slopes. Each level's step is scaled to its rows.
    codes = [rows.codes for rows in data.groups]
    steps = [(np.bincount(each, trials) / trials.sum() + 1e-12) ** -0.5 for each in codes]
    ends = np.cumsum([width, *map(len, steps)])

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        own, *parts = np.split(x, ends[:-1])
        effects = [part * step for part, step in zip(parts, steps, strict=True)]
        eta = start + data.X @ (inverse @ own)
        eta += sum(WIDTH * each[at] for each, at in zip(effects, codes, strict=True))
        excess, errors = max(own @ own / power, 1), trials * special.expit(eta) - hits
        value = trials @ np.logaddexp(0, eta) - hits @ eta + sum(u @ u for u in effects) / 2
        slopes = [errors @ data.X @ inverse + own / excess]
        for each, at, step in zip(effects, codes, steps, strict=True):
            slopes.append((WIDTH * np.bincount(at, errors) + each) * step)
        return value + (own @ own / excess + power * math.log(excess)) / 2, np.concatenate(slopes)

    options = {"maxiter": 200, "ftol": 1e-12}
    mode = scipy.optimize.minimize(
        loss, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=options
    ).x[:width]
    # Rounded, so that the search's last digits do not tell one coding of the data from another.
    return min(round(math.sqrt(mode @ mode / power), 1), REACH)


def with_scaled_horseshoe(
    priors: Priors, family: Family, rough: Approximation, has_intercept: bool
) -> Priors:
    """A horseshoe is for standardised columns, and shrinks by what the rows can tell of each."""
    others, own = list(priors.others), (rough.parts or (rough,))[0]
    reduction = own.reduction.first_of(family.num_sets)
    spreads = np.tile(reduction.spreads(has_intercept), family.num_sets)
    for count, at in enumerate(i for i, x in enumerate(others) if isinstance(x[1], Horseshoe)):
        columns, prior = others[at]
        if count or columns.max() >= len(spreads):
            raise InputError(
                "Only one horseshoe may be given, and only for slopes of the mean. Give it for "
                "'slopes', and give those that it should not shrink another prior."
            )
        noise = own.noise
        if family.is_additive and 2 * own.freedom < reduction.num_rows:
            noise = _noise_after_the_best(reduction, math.ceil(prior.nonzero) + 1) or noise
        error = noise / math.sqrt(reduction.num_rows)
        others[at] = columns, prior.scaled(spreads[columns], error, float(priors.unit[0]))
    return replace(priors, others=tuple(others))


def _noise_after_the_best(reduction: Reduction, count: int) -> float:
    """By forward selection of `count` columns, where least squares on all leaves too few rows."""
    count = min(count, reduction.num_rows // 2)
    columns, rest = reduction.root / reduction.spreads(False), reduction.target
    for _ in range(count):
        directions = columns / np.linalg.norm(columns, axis=0).clip(1e-6)
        best = directions[:, np.abs(rest @ directions).argmax()]
        columns, rest = columns - np.outer(best, best @ columns), rest - best * (best @ rest)
    return math.sqrt((rest @ rest + reduction.remainder) / (reduction.num_rows - count))
