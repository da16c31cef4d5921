"""The tuning that all kernels share: find the posterior, then learn its shape in warm-up."""

from typing import NamedTuple

import numpy as np

from langevin_ppl.density import Array, BatchedPotential, Randomness, hierarchy_of
from langevin_ppl.diagnostics.thresholds import LARGEST_ROUNDING
from langevin_ppl.errors import InputError
from langevin_ppl.optimize.search.modes import finite_starts
from langevin_ppl.samplers.adaptation.initial import InitialPositions
from langevin_ppl.samplers.adaptation.map_warmup import FIRST_LENGTH, MapLearner, warm_up_refitted
from langevin_ppl.samplers.adaptation.mode_start import BATCH, ModeStart, points_at
from langevin_ppl.samplers.adaptation.precision import grid_coarseness, least_rounding
from langevin_ppl.samplers.adaptation.step_size import LONGEST_LENGTH
from langevin_ppl.samplers.adaptation.warmup import Goal, WarmupResult, descend, warm_up
from langevin_ppl.samplers.adaptation.windows import Window
from langevin_ppl.samplers.maps import Curves
from langevin_ppl.samplers.steps import Chain, Dynamics, Point, Tuning, transitions

# Tuning pools this many chains at least, however few are kept.
FEWEST_CHAINS = 4


class TuningReport(NamedTuple):
    """What tuning learned that bears on the verdict.

    `known_inflation` is the excess variance that the scheme has even on a Gaussian.
    `coarseness` is the worst of `grid_coarseness`, at the coordinate `coarsest`.
    `squared_error` and `refused` are the means over warm-up's last window.
    `unweighed` is whether the search left modes that it could not find or give their shares.
    """

    num_modes: Array = 1.0
    rounding: Array = 0.0
    coarseness: Array = 0.0
    coarsest: Array = 0.0
    known_inflation: Array = 0.0
    squared_error: Array = 0.0
    refused: Array = 0.0
    unweighed: Array = False

    @property
    def allows_test(self) -> Array:
        """With coarser rounding, an accept test would decide by noise."""
        return self.rounding <= LARGEST_ROUNDING

    @classmethod
    def at(cls, dtype: np.dtype, points: Point) -> "TuningReport":
        """For a fixed step, which has no tuning: what the last points of a run show."""
        coarseness = grid_coarseness(dtype, points.position[None], points.gradient[None])
        return cls(1.0, least_rounding(dtype, points), coarseness.max(), coarseness.argmax())


class TunedChains(NamedTuple):
    """Chains ready to sample, at least `FEWEST_CHAINS` of them, and where they began.

    After warm-up, `window` is its last, which took steps of `window_length`, and `frequency` is
    the highest in whitened units.
    """

    chains: Chain
    tuning: Tuning
    start: ModeStart
    report: TuningReport = TuningReport()
    window: Window | None = None
    frequency: Array = 1.0
    window_length: float = 0.0


def tune_langevin(
    potential: BatchedPotential,
    start: ModeStart,
    tuning: Tuning,
    goal: Goal,
    randomness: Randomness,
) -> TunedChains:
    """Every kernel learns its preconditioner from Langevin's steps, which are the safest."""
    density = potential.density
    chosen = tuning.reparameterization._replace(whitening=start.whitening)
    # Without levels, curves repay their compilation only if gradients are costly.
    may_bend = start.whitening or (chosen.warp and not density.function.is_light)
    skewed, one_mode = hierarchy_of(density).skewed if may_bend else (), start.num_modes <= 1
    # Every stage is in place from the first step, so that a fitted map compiles nothing.
    chosen = chosen._replace(curves=Curves.identity(skewed) if skewed else None)
    length = 0.9 * LONGEST_LENGTH if start.from_mode and goal.adapt_preconditioner else 0.1
    tuning = tuning.with_length(length)._replace(
        preconditioner=start.preconditioner, reparameterization=chosen
    )
    dynamics = Dynamics.langevin(density, tuning)
    chains = Chain.at(points_at(potential, start.position, randomness.stream(0)))
    if not start.from_mode:
        chains, tuning = descend(dynamics, potential, chains, tuning, goal, randomness.stream(1))
    if start.whitener:
        tuning = tuning.with_length(min(tuning.length, FIRST_LENGTH))
        learner = MapLearner(dynamics, start.whitener, goal, chains, tuning)
        warmup = learner.refine(randomness.stream(2), one_mode=one_mode)
    else:
        warmup = warm_up(dynamics, potential, chains, tuning, goal, randomness.stream(2))
        if chosen.warp and density.dimension > 1 and one_mode:
            warmup = warm_up_refitted(dynamics, potential, warmup, goal, randomness.stream(4))
    return tuned_by(warmup, potential, start)


def tuned_by(warmup: WarmupResult, potential: BatchedPotential, start: ModeStart) -> TunedChains:
    window, totals = warmup.window, warmup.window.totals.per_step()
    coarseness = grid_coarseness(potential.dtype, window.position, window.gradient)
    report = TuningReport(
        num_modes=start.num_modes,
        rounding=warmup.rounding,
        coarseness=coarseness.max(),
        coarsest=coarseness.argmax(),
        squared_error=totals.squared_error,
        refused=totals.refused,
    )
    measured = window, warmup.frequency, warmup.window_length
    return TunedChains(warmup.chains, warmup.tuning, start, report, *measured)


def finite_positions(
    potential: BatchedPotential, initial: InitialPositions, randomness: Randomness
) -> tuple[Array, Array]:
    """Finite positions for the search and for the chains, or an error that names the cause."""
    count = max(len(initial.chains), FEWEST_CHAINS)
    positions = initial.chains[np.arange(count) % len(initial.chains)]
    points = points_at(potential, positions, randomness)
    good = transitions.is_finite(points)
    searched, found = initial.searched, good
    if not initial.pinned:
        searched, found = finite_starts(potential, initial.searched, randomness)
    if not (found.all() if initial.pinned else found.any()):
        where = "at the given start" if initial.pinned else "at any of 480 starts"
        cause = potential.density.explain_not_finite(positions[good.argmin()])
        raise InputError(f"The log density is not finite {where}. {cause}")
    if not initial.pinned:
        searched = np.where(found[:, None], searched, searched[found.argmax()])
        positions = np.where(good[:, None], positions, searched[np.arange(count) % BATCH])
    return searched, positions
