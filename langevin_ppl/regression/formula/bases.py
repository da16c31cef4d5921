"""Bases in which a smooth's penalty is independent Normal effects. All take standardised x.

A basis is `features(x) @ weights`. Its first `num_free` columns are straight lines, which are not
penalised. The others are scaled so that effects of SD 1 give a curve of SD 1 over the fitted rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, spatial, special

from langevin_ppl.regression.formula.terms import SmoothTerm

_MOST_KNOTS, _MOST_ROWS = 200, 20_000
# A process lives on a box this many times as wide as the data, and is pinned to 0 at its walls.
# Riutort-Mayol et al. (2023) relate the two to the lengthscales that are approximated well.
BOX = (2.5, 2.0)
_PROCESS_SIZES = (40, 80)


@dataclass(frozen=True, eq=False)
class Basis:
    """Plain data. x is first taken as (x − `centre`) / `scale`.

    Attributes:
        kind: "spline", "cycle" or "process".
        nodes: `[node, dimension]`: a spline's knots, and otherwise frequencies.
    """

    kind: str
    centre: np.ndarray
    scale: np.ndarray
    nodes: np.ndarray
    weights: np.ndarray
    num_free: int = 0

    def features(self, x: np.ndarray) -> np.ndarray:
        z, ones = (x - self.centre) / self.scale, np.ones((len(x), 1))
        if self.kind == "spline":
            return np.hstack([ones, z, _radial(z, self.nodes)])
        if self.kind == "cycle":
            return np.hstack([ones, np.sin(z * self.nodes.T), np.cos(z * self.nodes.T)])
        half = BOX[z.shape[1] - 1]
        return np.hstack([ones, np.prod(np.sin((z[:, None] + half) * self.nodes) / half**0.5, 2)])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.features(x) @ self.weights

    @property
    def reach(self) -> np.ndarray:
        """`[end, dimension]`: a process is misshapen more than halfway to its walls."""
        half = (1 + BOX[len(self.scale) - 1]) / 2 if self.kind == "process" else np.inf
        return self.centre + np.outer([-half, half], self.scale)


def learn_basis(
    term: SmoothTerm,
    x: np.ndarray,
    has_level: bool,
    taken: Sequence[bool],
    counts: np.ndarray | None = None,
) -> Basis:
    """From the fitted `[row, dimension]`. Unless it `has_level` of its own, its mean is zero.

    It has no straight part in a dimension where another term has `taken` that.
    """
    # By distinct points, so that the same rows give the same basis in any order or number.
    points, order = np.unique(x, axis=0), np.lexsort(x.T)
    ends = np.cumsum(np.ones(len(x)) if counts is None else counts[order])
    size = term.size or (20 if ends[-1] < 2000 else 30) + 10 * (x.shape[1] - 1)
    sample = x[
        order[ends.searchsorted(np.arange(0, ends[-1], ends[-1] // _MOST_ROWS + 1), "right")]
    ]
    if term.kind == "gp":
        basis = _process(points, term.size or _PROCESS_SIZES[x.shape[1] - 1])
    elif term.period:
        basis = _cycle(term.period, min(size, len(np.unique(points % term.period))))
    else:
        basis = _thin_plate(points, min(size, len(points)))
    features, lines = basis.features(sample), 1 + basis.num_free
    # The straight parts are taken out of the curves, and the mean out of both.
    weights = np.hstack([np.eye(features.shape[1], lines), basis.weights])
    for start, stop in ((1, lines), (lines, None)):
        fit = np.linalg.lstsq(features[:, :start], features @ weights[:, start:stop])[0]
        weights[:start, start:stop] -= fit
    columns = features @ weights
    weights[:, 1:lines] /= columns[:, 1:lines].std(0)
    if basis.kind != "process":
        weights[:, lines:] /= math.sqrt(columns[:, lines:].var(0).sum())
    dropped = np.flatnonzero([not has_level, *taken][:lines])
    return replace(basis, weights=np.delete(weights, dropped, 1), num_free=lines - len(dropped))


def _radial(z: np.ndarray, knots: np.ndarray) -> np.ndarray:
    distances = spatial.distance.cdist(z, knots)
    return distances**3 if z.shape[1] == 1 else special.xlogy(distances**2, distances)


def _spread_out(z: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the points: by rank on a line, and else each farthest from the last."""
    if len(z) <= count or z.shape[1] == 1:
        return z[np.linspace(0, len(z) - 1, min(count, len(z))).round().astype(int)]
    chosen, distances = [0], np.full(len(z), np.inf)
    while len(chosen) < count:
        distances = np.minimum(distances, np.sum((z - z[chosen[-1]]) ** 2, axis=1))
        chosen.append(int(distances.argmax()))
    return z[chosen]


def _thin_plate(points: np.ndarray, size: int) -> Basis:
    """Wood's (2003) thin plate regression spline: the smoothest directions of the penalty."""
    centre, scale = points.mean(0), points.std(0)
    knots = _spread_out((points - centre) / scale, _MOST_KNOTS)
    lines = np.column_stack([np.ones(len(knots)), knots])
    allowed = linalg.null_space(lines.T)
    values, axes = np.linalg.eigh(allowed.T @ _radial(knots, knots) @ allowed)
    kept = np.argsort(-values)[: max(size - lines.shape[1], 1)]
    kept = kept[values[kept] > 1e-13 * values.max()]
    curves = allowed @ axes[:, kept] / np.sqrt(values[kept])
    weights = np.vstack([np.zeros((lines.shape[1], len(kept))), curves])
    return Basis("spline", centre, scale, knots, weights, points.shape[1])


def _cycle(period: float, size: int) -> Basis:
    """Fourier's series, under the same penalty on the second derivative."""
    orders = np.arange(1.0, max(size // 2, 1) + 1)
    weights = np.eye(2 * len(orders) + 1)[:, 1:] / np.tile(orders, 2) ** 2
    return Basis("cycle", np.zeros(1), np.array([period / math.tau]), orders[:, None], weights)


def _process(points: np.ndarray, size: int) -> Basis:
    """Solin and Särkkä's (2020) Hilbert space basis: the box's lowest standing waves."""
    low, high, dimension = points.min(0), points.max(0), points.shape[1]
    orders = 1 + np.indices([size] * dimension).reshape(dimension, -1).T
    orders = orders[np.argsort(np.sum(orders**2, axis=1), kind="stable")[:size]]
    frequencies = orders * math.pi / (2 * BOX[dimension - 1])
    return Basis(
        "process", (low + high) / 2, (high - low) / 2, frequencies, np.eye(size + 1)[:, 1:]
    )
