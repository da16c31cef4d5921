"""A run in progress: the chains, the draws kept so far, and the signals collected."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from langevin_ppl.density import Randomness
from langevin_ppl.diagnostics.thresholds import HOPELESS_DIVERGENCES
from langevin_ppl.inference.assembly import RunSummary
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.optimize.modes.survey import Landscape
from langevin_ppl.optimize.modes.symmetry import Labelling
from langevin_ppl.samplers.adaptation import StepTotals
from langevin_ppl.samplers.adaptation.precision import grid_coarseness
from langevin_ppl.samplers.steps import Chain, Tuning
from langevin_ppl.samplers.steps.dynamics import Dynamics, Record, advance

# A block of whole trajectories may take so many times the gradients of a block of steps.
_LONGEST_BLOCK = 8
# Above this dimension, draws are stored in float32 if that resolves this share of an SD.
_WIDE, _FINE_GRID = 1000, 1e-3


class Draws(NamedTuple):
    """Kept draws, each field `[draw, chain, ...]`."""

    position: np.ndarray
    gradient: np.ndarray
    energy: np.ndarray
    diverging: np.ndarray


class Remedy(NamedTuple):
    """What the ladder did, and the code of the problem that it answered."""

    action: str
    cause: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Run(RunSummary):
    """All that decides how a run goes on, so that a checkpoint of it resumes exactly.

    It is replaced whole after each block, so an interrupt never sees half an update.
    `steps` counts from the first kept step, and is negative during the steps to be discarded.
    Every `stride`th step is kept.

    Attributes:
        last_step: What each chain remembers of it, as `Chain.info`.
        rung: The name of the sampler that has taken over from the first, if one has.
        charged: The gradients that count against the budget, over all attempts and chains.
        landscape: The modes, if the search found several.
        continued: Whether a finished run was given a new target, so that its draws are owed.
        examined: The last attempt in which the ladder has looked into divergences.
        resurveyed: Whether modes were sought again, from the draws.
        began_warm: Whether tuning went on from the job's start.
        lost_map: Whether its checkpoint held a map that must be learned again.
        lower: The run that NUTS took over from, with its ESS, in case NUTS does worse.
    """

    steps: int
    goal: int
    stride: int
    discarded: int
    attempt: int = 0
    last_step: np.ndarray | None = None
    extensions: int = 0
    earlier_gradients: int = 0
    sampling_gradients: int = 0
    blocks: tuple[Draws, ...] = ()
    rung: str = ""
    remedies: tuple[Remedy, ...] = ()
    charged: int = 0
    landscape: Landscape | None = None
    continued: bool = False
    expected_step_cost: float = 1.0
    examined: int = -1
    resurveyed: bool = False
    began_warm: bool = False
    lost_map: bool = False
    lower: "tuple[Run, float] | None" = None

    @property
    def chains(self) -> Chain:
        fresh = self.last_step is None
        return Chain.at(self.points) if fresh else Chain(self.points, self.last_step)

    @property
    def labelling(self) -> Labelling | None:
        return self.landscape.labelling if self.landscape and self.tuning.modes is None else None

    @property
    def num_draws(self) -> int:
        return max(self.steps, 0) // self.stride

    @property
    def blown_up(self) -> bool:
        return not np.isfinite(self.points.position).all()

    @property
    def hopeless(self) -> bool:
        return self.blown_up or self.totals.diverged >= HOPELESS_DIVERGENCES

    @property
    def spent(self) -> float:
        """The budget that each chain has used."""
        return self.charged / len(self.points.energy)

    @property
    def step_cost(self) -> float:
        """The gradients that a step of one chain takes."""
        if self.steps <= 0:
            return self.expected_step_cost
        return max(self.sampling_gradients / self.steps / len(self.points.energy), 1.0)

    @property
    def step_reductions(self) -> int:
        return sum(remedy.action == "shorten_step" for remedy in self.remedies)

    def after(self, remedy: Remedy) -> "Run":
        return replace(self, remedies=(*self.remedies, remedy))

    def limit(self, budget: int) -> int:
        """The `steps` at which a `budget` of gradients a chain will have been spent."""
        steps = self.steps if self.attempt else max(self.steps, 0)
        return max(steps + int(max(budget - self.spent, 0) / self.step_cost), self.stride)

    def paid(self, gradients: int) -> "Run":
        """With gradients that gave no draws, as those of a check."""
        earlier, charged = self.earlier_gradients + gradients, self.charged + gradients
        return replace(self, earlier_gradients=earlier, charged=charged)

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
            last_step=None,
            continued=False,
        )

    def continued_under(self, plan: Plan) -> "Run":
        """Go on with these draws, to another target."""
        goal = plan.num_samples or (self.steps if self.blocks else self.goal)
        return replace(self, goal=goal, extensions=0, continued=bool(self.blocks))

    def thinned_to(self, most_draws: int) -> "Run":
        """Double the stride until the goal gives at most `most_draws` draws a chain."""
        run = self
        while run.goal // run.stride > most_draws:
            kept = (Draws(*(x[1::2].copy() for x in run.draws())),) if run.blocks else ()
            run = replace(run, stride=2 * run.stride, blocks=kept)
        return run


def towards_goal(
    run: Run, dynamics: Dynamics, budget: int | None, dearest: int, randomness: Randomness
) -> Iterator[Run]:
    """Yield the run after each block, until it reaches its goal or has spent its `budget`.

    A block is short enough to fit the budget even if each step takes the `dearest` gradients.
    """
    block_steps, shape = dynamics.block_steps(run.chains), run.points.position.shape
    while run.steps < (goal := run.goal if budget is None else min(run.goal, run.limit(budget))):
        count = min(block_steps, math.ceil(_LONGEST_BLOCK * block_steps / run.step_cost))
        if budget is not None:
            count = min(count, max(int(budget - run.spent) // dearest, 1))
        count = min(count, (0 if run.steps < 0 else goal) - run.steps)
        stream = randomness.stream(run.attempt).stream(run.steps + run.discarded)
        noise = dynamics.noise(stream, (count, *shape))
        chains, record, spent = advance(dynamics, run.chains, run.tuning, noise)
        run = _with_divergence(run, record)
        if run.steps >= 0:
            run = _with_draws(run, record, spent)
        elif run.attempt:
            run = run.paid(spent)
        else:  # `num_warmup` is the user's own bound.
            run = replace(run, earlier_gradients=run.earlier_gradients + spent)
        run = replace(run, points=chains.point, last_step=chains.info, steps=run.steps + count)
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
        grid = grid_coarseness(np.dtype(np.float32), record.position[-4:], record.gradient[-4:])
        stored = np.float32 if len(grid) > _WIDE and grid.max() < _FINE_GRID else real
        position, gradient = (field[kept].astype(stored) for field in record[:2])
        energy, diverging = record.energy[kept].astype(real), record.info.diverged[kept] > 0
        block = Draws(position, gradient, energy, diverging)
        totals = run.totals.plus(StepTotals.of(record.info, run.tuning))
    blocks = (*run.blocks, block) if len(block.energy) else run.blocks
    run = replace(
        run, sampling_gradients=run.sampling_gradients + spent, charged=run.charged + spent
    )
    return replace(run, blocks=blocks, totals=totals)
