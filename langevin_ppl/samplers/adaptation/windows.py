"""Run a stretch of warm-up and measure what tuning needs to know about it."""

from typing import NamedTuple

import numpy as np

from langevin_ppl.density import BatchedPotential
from langevin_ppl.density.staging import Array, Randomness, loop, namespace, select
from langevin_ppl.samplers.maps import mapped_potential
from langevin_ppl.samplers.steps import Dynamics, advance
from langevin_ppl.samplers.steps.transitions import Chain, StepInfo, Tuning

_ROWS = 512
_POWER_ITERATIONS = 5


class StepTotals(NamedTuple):
    """Totals over steps. They cost nothing, and both tuning and the bias check read them."""

    steps: Array = 0.0
    squared_error: Array = 0.0
    subdivided: Array = 0.0
    diverged: Array = 0.0
    acceptance: Array = 0.0

    @classmethod
    def of(cls, info: StepInfo, tuning: Tuning) -> "StepTotals":
        """Each step's share. Errors are clipped, so that one outlier cannot decide a mean."""
        xp = namespace(info)
        error = xp.where(xp.isfinite(info.error), abs(info.error), 0.0)
        return cls(
            steps=xp.ones_like(error),
            squared_error=xp.minimum(error, 2 * tuning.error_limit) ** 2,
            subdivided=xp.where(info.substeps > 1, 1.0, 0.0),
            diverged=info.diverged,
            acceptance=info.acceptance,
        )

    def plus(self, shares: "StepTotals", counted: Array = True) -> "StepTotals":
        xp = namespace(shares)
        pairs = zip(self, shares, strict=True)
        return StepTotals(*(total + xp.where(counted, share, 0.0).sum() for total, share in pairs))

    def per_step(self) -> "StepTotals":
        return StepTotals(*(total / namespace(self).maximum(self.steps, 1) for total in self))


class Window(NamedTuple):
    """Evenly spaced draws `[row, chain, ...]` of a stretch, and its signals."""

    position: Array
    gradient: Array
    energy: Array
    totals: StepTotals

    @classmethod
    def blank(cls, chains: Chain, rows: int = _ROWS) -> "Window":
        shape = chains.point.position.shape
        zeros = namespace(chains).zeros((max(rows // shape[0], 8), *shape))
        return cls(zeros, zeros, zeros[..., 0], StepTotals())

    def centred(self) -> tuple[Array, Array]:
        """Draws and gradients as rows, each chain about its own mean, in case modes differ."""
        draws, gradients = (x - x.mean(0) for x in (self.position, self.gradient))
        return draws.reshape(-1, draws.shape[-1]), gradients.reshape(-1, draws.shape[-1])

    def spread_out(self, count: int) -> tuple[Array, Array]:
        """`count` positions from the later half, with their gradients."""
        rows, chains = self.energy.shape
        picked = np.linspace(rows // 2, rows - 1, count).astype(int), np.arange(count) % chains
        return self.position[picked], self.gradient[picked]


def run_window(
    dynamics: Dynamics,
    potential: BatchedPotential,
    chains: Chain,
    tuning: Tuning,
    steps: Array,
    randomness: Randomness,
    kept_rows: int = _ROWS,
) -> tuple[Chain, Window]:
    """Take `steps` steps, keeping a fixed number of rows however many steps that is."""
    xp, block_steps = namespace(chains, tuning, steps), dynamics.block_steps(chains)
    blank = Window.blank(chains, kept_rows)
    rows, *shape = blank.position.shape
    wanted = xp.asarray(np.arange(rows) * steps // rows)

    def block(state: tuple[Array, Chain, Window]) -> tuple[Array, Chain, Window]:
        done, chains, window = state
        count = xp.minimum(steps - done, block_steps)
        drawn = int(count) if xp is np else block_steps
        noise = dynamics.noise(randomness.stream(done), (drawn, *shape))
        chains, record, spent = advance(dynamics, chains, tuning, noise, count)
        if xp is np:
            potential.evaluations += int(spent)
        picked = tuple(field[(wanted - done).clip(0, count - 1)] for field in record[:3])
        kept = select((wanted >= done) & (wanted < done + count), picked, tuple(window[:3]))
        counted = (np.arange(drawn) < count)[:, None]
        totals = window.totals.plus(StepTotals.of(record.info, tuning), counted)
        return done + block_steps, chains, Window(kept[0], kept[1], kept[2], totals)

    return loop(lambda state: state[0] < steps, block, (xp.asarray(0), chains, blank))[1:]


def highest_frequency(
    potential: BatchedPotential,
    positions: Array,
    gradients: Array,
    tuning: Tuning,
    directions: Array,
) -> tuple[Array, Array]:
    """The square root of the largest whitened curvature at a typical one of `positions`.

    Power iteration on gradient differences. The directions are returned, to go on from.
    """
    xp, metric = namespace(positions, directions), tuning.preconditioner
    evaluate = mapped_potential(potential, tuning.reparameterization)

    def iterate(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, directions, _ = state
        unit = directions / xp.linalg.norm(directions, axis=-1, keepdims=True)
        mapped = metric.pull_back(evaluate(positions + metric.colour(unit / 4))[1] - gradients) * 4
        size = xp.linalg.norm(mapped, axis=-1)
        usable = xp.isfinite(size) & (size > 0)
        return count + 1, select(usable, mapped, -unit), xp.where(usable, size, 1.0)

    first = (xp.asarray(0), directions, xp.ones(len(positions)))
    _, directions, sizes = loop(lambda state: state[0] < _POWER_ITERATIONS, iterate, first)
    return xp.sqrt(xp.median(sizes)), directions
