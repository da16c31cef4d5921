"""Experiments around the end of a search, which tell a regular optimum from the other endings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from langevin_ppl.optimize.search.hessian import LARGEST_HESSIAN, HessianAxes, unit_columns
from langevin_ppl.optimize.search.naming import latent_vector
from langevin_ppl.optimize.search.oracle import Iterate, Oracle


class Rounding(NamedTuple):
    """What the last bit of the position does to F, and to the optimum in standard errors."""

    value: float
    distance: float


def rounding_noise(oracle: Oracle, point: Iterate, axes: HessianAxes, free: np.ndarray) -> Rounding:
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (4, len(free))) * free
    trials = [oracle.at(point.position * (1 + oracle.eps * row)) for row in signs]
    trials = [trial for trial in trials if np.isfinite(trial.value)] or [point]
    value = max(abs(trial.value - point.value) for trial in trials)
    # A step of the last bit is twice what rounding to the nearest number can cost.
    shifts = [np.linalg.norm((trial.gradient - point.gradient) @ axes.curved) for trial in trials]
    return Rounding(value + oracle.eps * abs(point.value), float(np.median(shifts)) / 2)


def steady_axes(oracle: Oracle, point: Iterate, axes: HessianAxes, distance: float) -> np.ndarray:
    """Which axes keep their curvature, within a factor of 2, far beyond Newton's next step.

    Then a stationary point lies within that step (Kantorovich). The axis fails along a ridge,
    and on a slope that flattens out for ever, where the gradient is just as small.
    """
    reach = float(np.clip(30 * distance, 1e-3, 0.1))
    steady = axes.sign != 0
    for length in (reach, -reach):
        chosen = np.flatnonzero(steady)
        trials = oracle.each(point.position + length * axes.basis.T[chosen])
        for index, trial in zip(chosen, trials, strict=True):
            change = (trial.gradient - point.gradient) @ axes.basis[:, index]
            steady[index] = trial.value < np.inf and 0.5 < axes.sign[index] * change / length < 2
    return steady


def free_travel(
    oracle: Oracle, point: Iterate, axes: HessianAxes, steady: np.ndarray
) -> np.ndarray:
    """The part of the way from the origin to `point` that the curvature there hardly resists."""
    squares = axes.basis**2
    loose = squares[:, ~steady].sum(1) > squares[:, steady].sum(1)
    if loose.sum() > LARGEST_HESSIAN:
        return point.position * loose
    stretches = unit_columns(loose) * point.position[loose]
    cost = stretches.T @ oracle.hessian_times(point.position, stretches)
    values, vectors = np.linalg.eigh(np.nan_to_num(cost, posinf=0.0, neginf=0.0))
    cheap = vectors[:, abs(values) < 0.05]
    shares = cheap @ cheap.sum(0)
    return stretches @ np.where(abs(shares) > 1e-3, shares, 0.0)


def lower_point_behind(
    oracle: Oracle, point: Iterate, travel: np.ndarray, noise: Rounding
) -> Iterate | None:
    """A search can overshoot onto a plateau, such as a scale near 0. Look back along its way."""
    if not travel.any():
        return None
    shares = np.concatenate([0.85 ** np.arange(1, 40), np.linspace(-0.2, 0.9, 23)])
    trials = (oracle.at(point.position - (1 - share) * travel) for share in shares)
    best = min(trials, key=lambda trial: trial.value)
    return best if best.value < point.value - 10 * noise.value - 1e-6 else None


def endless_part(
    oracle: Oracle, point: Iterate, travel: np.ndarray, noise: Rounding
) -> np.ndarray | None:
    """The coordinates of `travel` that matter, if F rises back along it but never further on."""

    def runs_off(way: np.ndarray) -> bool:
        behind, *ahead = (
            oracle.at(point.position + share * way).value - point.value for share in (-1, 0.1, 0.25)
        )
        level = [rise <= 1e-6 + 10 * noise.value for rise in ahead if np.isfinite(rise)]
        return behind > 1e-3 + 20 * noise.value and bool(level) and all(level)

    essential = _essential(oracle, point, travel)
    return essential if travel.any() and (runs_off(essential) or runs_off(travel)) else None


def _essential(oracle: Oracle, point: Iterate, travel: np.ndarray) -> np.ndarray:
    """`travel` without the coordinates that lie in it only because they are close to 0."""
    keep = abs(travel) == abs(travel).max()
    for index in np.flatnonzero(travel).tolist():
        undone = oracle.at(point.position - only(travel, index))
        keep[index] |= undone.value > point.value + 0.05
    return travel * keep


def only(vector: np.ndarray, index: int) -> np.ndarray:
    """`vector` with all entries but one set to zero."""
    return np.where(np.arange(len(vector)) == index, vector, 0.0)


def _with(oracle: Oracle, point: Iterate, index: int, value: float) -> Iterate:
    return oracle.at(np.where(np.arange(len(point.position)) == index, value, point.position))


def _fence(oracle: Oracle) -> float:
    """A log scale beyond this has lost a third of its digits against 1."""
    return float(-np.log(oracle.eps) / 3)


def extreme_coordinates(oracle: Oracle, point: Iterate, free: np.ndarray) -> Iterator[int]:
    """Those whose parameter is pressed against a bound or is huge, the farthest first."""
    far_out = np.flatnonzero(free & (abs(point.position) > _fence(oracle)))
    for index in far_out[np.argsort(-abs(point.position[far_out]))]:
        slopes = oracle.site_slopes(point.position, only(np.ones(len(free)), index))
        stretch = np.log(abs(latent_vector(oracle, slopes)).max())
        if not abs(stretch) < _fence(oracle) or abs(point.position[index]) > 1 / oracle.eps:
            yield index


def before_rounding(oracle: Oracle, point: Iterate, index: int, stalled: bool) -> Iterate | None:
    """A point to return to, if the search has followed a dying slope into rounding error.

    With Student's degrees of freedom past 10⁷, log-gamma terms cancel into nonsense. The search
    then stalls, or gains far more than the slope on the way there can account for.
    """
    outward = np.sign(point.position[index])
    way = [_with(oracle, point, index, outward * (_fence(oracle) + k)) for k in (-1, 0, 1)]
    inner, slope, outer = (each.gradient[index] for each in way)
    dying = abs(slope) < 0.5 and 0 < slope / inner < 0.5 and 0 < outer / slope < 0.5
    nonsense = abs(way[1].value - point.value) > 10 * abs(slope) + 1e-3
    return way[1] if dying and (stalled or nonsense) and np.isfinite(way[1].value) else None


def falls_for_ever(oracle: Oracle, point: Iterate, index: int, noise: Rounding) -> bool:
    """Whether F falls at an undiminished rate along one coordinate, until rounding stops it."""
    end = point.position[index]
    rise_ahead = _with(oracle, point, index, 1.05 * end).value - point.value
    if np.isfinite(rise_ahead) and rise_ahead > 1e-3 and noise.value < 1e-3:
        return False
    # NumPyro clips some transforms, so first find where the level stretch begins.
    level, inside, outside = point.value + 0.01 + min(noise.value, 5), 0.0, end
    for _ in range(12):
        middle = inside / 2 + outside / 2
        higher = _with(oracle, point, index, middle).value > level
        inside, outside = (middle, outside) if higher else (inside, middle)
    outward = np.sign(end)
    near, far = (
        -outward * _with(oracle, point, index, inside - k * outward).gradient[index] for k in (1, 3)
    )
    return bool(abs(inside) > 3 and near > 1e-3 and near > far / 1.5)


def meets_a_wall(oracle: Oracle, point: Iterate, axes: HessianAxes) -> np.ndarray | None:
    """The direction of descent, if the density is zero or undefined just beyond the point."""
    move = -axes.basis @ axes.slopes(point)
    move *= oracle.eps**0.4 / (abs(move) / (1 + abs(point.position))).max()
    return None if np.isfinite(oracle.at(point.position + move).value) else move


def kinked_coordinates(oracle: Oracle, point: Iterate, among: np.ndarray) -> np.ndarray:
    """Coordinates that sit in a corner of their own, as a Laplace prior makes at 0.

    Across such a corner the slope jumps from falling to rising and no other slope does, which
    proves the coordinate optimal whatever the others do.
    """
    kinked = np.zeros_like(among)
    for index in np.flatnonzero(among).tolist():
        unit = only(np.ones(len(among)), index)
        row = oracle.hessian_times(point.position, unit[:, None])[:, 0]
        scale = abs(row[index]) ** -0.5 if row[index] else 1.0
        width = oracle.eps**0.35 * scale + 4 * oracle.eps * abs(point.position[index])
        before, after = (oracle.at(point.position + k * width * unit).gradient for k in (-1, 1))
        jumps = abs(after - before - 2 * width * row)
        is_corner = before[index] < 0 < after[index] and jumps[index] > 20 * width * abs(row[index])
        kinked[index] = is_corner and (jumps * (1 - unit)).max() < 1e-3 * jumps[index]
    return kinked
