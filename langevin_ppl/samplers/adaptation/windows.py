"""Run a stretch of warm-up and measure what tuning needs to know about it."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from langevin_ppl.density import BatchedPotential
from langevin_ppl.density.staging import Array, Randomness, namespace
from langevin_ppl.optimize.search.modes import BATCH
from langevin_ppl.optimize.search.quasi_newton import Evaluate
from langevin_ppl.samplers.maps import mapped_potential
from langevin_ppl.samplers.steps import Dynamics, advance
from langevin_ppl.samplers.steps.preconditioner import LowRank, Preconditioner, diagonal_scale
from langevin_ppl.samplers.steps.transitions import Chain, StepInfo, Tuning

_ROWS, _FEWEST_STEPS = 512, 16
_POWER_ITERATIONS, _LANCZOS_STEPS = 5, 40
_WALL_SHARE = 0.002


class StepTotals(NamedTuple):
    """Totals over steps. They cost nothing, and both tuning and the verdict read them.

    `blocked` counts the proposals at which the density or its gradient was not finite.
    """

    steps: Array = 0.0
    squared_error: Array = 0.0
    refused: Array = 0.0
    diverged: Array = 0.0
    acceptance: Array = 0.0
    blocked: Array = 0.0

    @classmethod
    def of(cls, info: StepInfo, tuning: Tuning) -> "StepTotals":
        """Each step's share. Errors are clipped, so that one outlier cannot decide a mean."""
        xp = namespace(info)
        finite = xp.isfinite(info.error)
        error = xp.where(finite, abs(info.error), 0.0)
        return cls(
            steps=xp.ones_like(error),
            squared_error=xp.minimum(error, 2 * tuning.error_limit) ** 2,
            refused=info.refused,
            diverged=info.diverged,
            acceptance=info.acceptance,
            blocked=1.0 - finite,
        )

    def plus(self, shares: "StepTotals") -> "StepTotals":
        return StepTotals(*(total + share.sum() for total, share in zip(self, shares, strict=True)))

    @property
    def is_at_wall(self) -> bool:
        """Overflow blocks a step now and then, and a wall more often."""
        return bool(self.blocked > _WALL_SHARE * self.steps)

    def per_step(self) -> "StepTotals":
        return StepTotals(*(total / namespace(self).maximum(self.steps, 1) for total in self))


class Window(NamedTuple):
    """Evenly spaced draws `[row, chain, ...]` of a stretch, and its signals."""

    position: np.ndarray
    gradient: np.ndarray
    energy: np.ndarray
    totals: StepTotals

    def centred(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws and gradients as rows, each chain about its own mean, in case modes differ."""
        draws, gradients = (x - x.mean(0) for x in (self.position, self.gradient))
        return draws.reshape(-1, draws.shape[-1]), gradients.reshape(-1, draws.shape[-1])

    def spread_out(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """`count` positions from the later half, with their gradients."""
        rows, chains = self.energy.shape
        picked = np.linspace(rows // 2, rows - 1, count).astype(int), np.arange(count) % chains
        return self.position[picked], self.gradient[picked]


def run_window(
    dynamics: Dynamics,
    potential: BatchedPotential,
    chains: Chain,
    tuning: Tuning,
    steps: int,
    randomness: Randomness,
    kept_rows: int = _ROWS,
) -> tuple[Chain, Window]:
    """Take `steps` steps, or those that the budget allows, and keep at most `kept_rows` draws."""
    shape, block_steps = chains.point.position.shape, dynamics.block_steps(chains)
    affordable = (not potential.is_spent) and (potential.budget - potential.evaluations) / shape[0]
    steps = int(min(steps, max(affordable, _FEWEST_STEPS)))
    rows = min(max(kept_rows // shape[0], 8), steps)
    wanted, kept, totals = np.arange(rows) * steps // rows, [], StepTotals()
    for done in range(0, steps, block_steps):
        count = min(steps - done, block_steps)
        noise = dynamics.noise(randomness.stream(done), (count, *shape))
        chains, record, spent = advance(dynamics, chains, tuning, noise)
        potential.evaluations += spent
        picked = wanted[(wanted >= done) & (wanted < done + count)] - done
        kept.append([field[picked] for field in record[:3]])
        totals = totals.plus(StepTotals.of(record.info, tuning))
        if potential.is_spent and done + count >= max(_FEWEST_STEPS, wanted[min(rows - 1, 7)] + 1):
            break
    position, gradient, energy = map(np.concatenate, zip(*kept, strict=True))
    return chains, Window(position, gradient, energy, totals)


def refined_or_kept(
    potential: BatchedPotential, tuning: Tuning, window: Window, effective: float
) -> tuple[Preconditioner, float]:
    """The refined preconditioner, but draws that have overflowed or collapsed leave it as it is."""
    draws, gradients = (np.nan_to_num(x, posinf=0, neginf=0) for x in window.centred())
    metric = tuning.preconditioner
    with suppress(np.linalg.LinAlgError):
        found: tuple[Preconditioner, float] = metric.refined(draws, gradients, effective)
        is_stretched = isinstance(found[0], LowRank) and found[0].is_stretched
        if isinstance(metric, LowRank) and is_stretched and not potential.is_spent:
            evaluate = mapped_potential(potential, tuning.reparameterization)
            scale = diagonal_scale(draws, gradients, metric.scale)
            start = draws[-1] / scale + gradients[-1] * scale
            known = _extreme_moves(evaluate, window, scale, start, len(metric.stretch) // 2)
            found = metric.refined(draws, gradients, effective, known)
        if all(np.isfinite(leaf).all() for leaf in found[0]):
            return found
    return metric, np.inf


def _extreme_moves(
    evaluate: Evaluate, window: Window, scale: np.ndarray, start: np.ndarray, count: int
) -> np.ndarray:
    """The moves of least and most curvature, by Lanczos's method on the mean at some draws.

    Among thousands of coordinates the draws alone show these too roughly to remove them.
    """
    (positions, gradients), basis, images = window.spread_out(BATCH), list[np.ndarray](), []
    for _ in range(min(_LANCZOS_STEPS, len(scale))):
        basis.append(start / np.linalg.norm(start))
        moved = evaluate(positions + scale * basis[-1] / 8)[1]
        images.append(np.nan_to_num(8 * scale * (moved - gradients).mean(0), posinf=0, neginf=0))
        rows = np.array(basis)
        start = images[-1] - (rows @ images[-1]) @ rows
        start -= (rows @ start) @ rows
        if np.linalg.norm(start) <= 1e-6 * np.linalg.norm(images[-1]):
            break
    curvature = rows @ np.transpose(images)
    values, axes = np.linalg.eigh(curvature + curvature.T)
    unusual = abs(np.log(values.clip(1e-9) / abs(np.median(values))))
    return scale * (axes.T @ rows)[np.argsort(-unusual)[:count]]


def highest_frequency(
    potential: BatchedPotential,
    positions: np.ndarray,
    gradients: np.ndarray,
    tuning: Tuning,
    directions: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The square root of the largest whitened curvature at a typical one of `positions`.

    Power iteration on gradient differences. The directions are returned, to go on from.
    """
    metric, evaluate = tuning.preconditioner, mapped_potential(potential, tuning.reparameterization)
    for _ in range(_POWER_ITERATIONS):
        unit = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
        mapped = metric.pull_back(evaluate(positions + metric.colour(unit / 4))[1] - gradients) * 4
        sizes = np.linalg.norm(mapped, axis=-1)
        usable = np.isfinite(sizes) & (sizes > 0)
        directions = np.where(usable[:, None], mapped, -unit)
    return float(np.sqrt(np.median(np.where(usable, sizes, 1.0)))), directions
