"""A run in progress: the chains, the draws kept so far, and the signals collected."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from langevin_ppl.density import Randomness
from langevin_ppl.diagnostics.thresholds import HOPELESS_DIVERGENCES
from langevin_ppl.inference.assembly import RunSummary
from langevin_ppl.samplers.adaptation import StepTotals
from langevin_ppl.samplers.steps import Chain, Tuning
from langevin_ppl.samplers.steps.dynamics import Dynamics, Record, advance


class Draws(NamedTuple):
    """Kept draws, each field `[draw, chain, ...]`."""

    position: np.ndarray
    gradient: np.ndarray
    energy: np.ndarray
    diverging: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Run(RunSummary):
    """All that decides how a run goes on, so that a checkpoint of it resumes exactly.

    It is replaced whole after each block, so an interrupt never sees half an update.
    `steps` counts from the first kept step, and is negative during the steps to be discarded.
    Every `stride`th step is kept.
    """

    tuning: Tuning
    steps: int
    goal: int
    stride: int
    discarded: int
    attempt: int = 0
    adjustments: int = 0
    extensions: int = 0
    earlier_gradients: int = 0
    sampling_gradients: int = 0
    blocks: tuple[Draws, ...] = ()

    @property
    def chains(self) -> Chain:
        return Chain.at(self.points)

    @property
    def num_draws(self) -> int:
        return max(self.steps, 0) // self.stride

    @property
    def blown_up(self) -> bool:
        return not np.isfinite(self.points.position).all()

    @property
    def hopeless(self) -> bool:
        return self.blown_up or self.totals.diverged >= HOPELESS_DIVERGENCES

    def draws(self) -> Draws:
        if len(self.blocks) == 1:
            return self.blocks[0]
        return Draws(*map(np.concatenate, zip(*self.blocks, strict=True)))

    def restarted(self, tuning: Tuning, discarded: int, goal: int) -> "Run":
        """Drop the draws, and go on from where the chains are with another tuning."""
        return replace(
            self,
            tuning=tuning,
            attempt=self.attempt + 1,
            steps=-discarded,
            discarded=discarded,
            goal=goal,
            earlier_gradients=self.earlier_gradients + self.sampling_gradients,
            sampling_gradients=0,
            totals=StepTotals(),
            first_divergence=0,
            blocks=(),
        )

    def thinned_to(self, most_draws: int) -> "Run":
        """Double the stride until the goal gives at most `most_draws` draws a chain."""
        run = self
        while run.goal // run.stride > most_draws:
            kept = (Draws(*(x[1::2].copy() for x in run.draws())),) if run.blocks else ()
            run = replace(run, stride=2 * run.stride, blocks=kept)
        return run


def towards_goal(run: Run, dynamics: Dynamics, randomness: Randomness) -> Iterator[Run]:
    """Yield the run after each block, until it reaches its goal."""
    block_steps, shape = dynamics.block_steps(run.chains), run.points.position.shape
    while run.steps < run.goal:
        count = min(block_steps, (0 if run.steps < 0 else run.goal) - run.steps)
        stream = randomness.stream(run.attempt).stream(run.steps + run.discarded)
        noise = dynamics.noise(stream, (count, *shape))
        chains, record, spent = advance(dynamics, run.chains, run.tuning, noise, count)
        record = jax.tree.map(lambda field, count=count: field[:count], record)
        run = _with_divergence(run, record)
        if run.steps < 0:
            run = replace(run, earlier_gradients=run.earlier_gradients + int(spent))
        else:
            run = _with_draws(run, record, int(spent))
        run = replace(run, points=chains.point, steps=run.steps + count)
        yield run


def _with_divergence(run: Run, record: Record) -> Run:
    if run.first_divergence or not record.info.diverged.any():
        return run
    step, chain = np.argwhere(record.info.diverged)[0]
    iteration = int(run.discarded + run.steps + step + 1)
    return replace(run, first_divergence=iteration, stiffness=record.info.stiffness[step, chain])


def _with_draws(run: Run, record: Record, spent: int) -> Run:
    kept = slice((-run.steps - 1) % run.stride, None, run.stride)
    real = jax.dtypes.canonicalize_dtype(float)
    with np.errstate(all="ignore"):
        numbers = (field[kept].astype(real) for field in record[:3])
        block = Draws(*numbers, record.info.diverged[kept] > 0)  # type: ignore[call-arg]
        totals = run.totals.plus(StepTotals.of(record.info, run.tuning))
    blocks = (*run.blocks, block) if len(block.energy) else run.blocks
    spent += run.sampling_gradients
    return replace(run, blocks=blocks, totals=totals, sampling_gradients=spent)
