"""Learn the reparameterisation in warm-up, each time from draws in the coordinates so far."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.optimize.effects.host import carried
from langevin_ppl.optimize.effects.laplace import STARTS, slowness
from langevin_ppl.optimize.effects.whitener import Whitener
from langevin_ppl.samplers.adaptation.hierarchy_start import restarted_in_hierarchy
from langevin_ppl.samplers.adaptation.map_fit import fit_bends
from langevin_ppl.samplers.adaptation.mode_start import BATCH, points_at
from langevin_ppl.samplers.adaptation.precision import least_rounding
from langevin_ppl.samplers.adaptation.step_size import (
    LEAST_FRICTION,
    LONGEST_LENGTH,
    error_limit,
    next_length,
)
from langevin_ppl.samplers.adaptation.warmup import (
    LAST_TIME,
    Goal,
    WarmupResult,
    is_steady,
    warm_up,
    without_stragglers,
)
from langevin_ppl.samplers.adaptation.warp_fit import typical_error
from langevin_ppl.samplers.adaptation.windows import (
    Window,
    highest_frequency,
    refined_or_kept,
    run_window,
)
from langevin_ppl.samplers.maps import Curves, Reparameterization, to_sampler
from langevin_ppl.samplers.steps import Chain, Dense, Dynamics, Point, Tuning
from langevin_ppl.samplers.steps.preconditioner import diagonal_scale

FIRST_LENGTH, _FIRST_TIME, _MOST_WINDOWS = 0.7, 64.0, 7
# The windows after which more couplings may be taken up. The first has no fitted preconditioner.
_WIDENING = 1, 2
_MOST_ROWS, _MOST_NUMBERS = 2048, 2**21
# A new map must cut the errors, or lengthen the step, by this factor to be worth another window.
_LEAST_GAIN = 1.15
# A straightened tail is worth somewhat larger errors, since the chains cross it sooner.
_WORST_GAIN = 0.55
# Errors below this limit no step, so they all count the same.
_NEGLIGIBLE_ERROR = 0.01
# With steps of this length, a better map would not repay another window.
_LONG_ENOUGH = 1.25


class _Pool(NamedTuple):
    """The latest draws, in the model's coordinates and under the whitening alone."""

    model: Point
    white: Point


@dataclass
class MapLearner:
    """Chains and their tuning, while a hierarchy's map is refitted window by window."""

    dynamics: Dynamics
    whitener: Whitener
    goal: Goal
    chains: Chain
    tuning: Tuning
    is_whitened: bool = False

    @property
    def potential(self) -> BatchedPotential:
        return self.whitener.potential

    def refine(self, randomness: Randomness, *, one_mode: bool) -> WarmupResult:
        """Refit all stages to the draws of ever longer windows, then tune under the best map."""
        time, pool = _FIRST_TIME, None
        for index in range(_MOST_WINDOWS):
            stream = randomness.stream(index)
            window = self._run(time, stream)
            if index in _WIDENING and self._widened(stream.stream(_MOST_ROWS + 1)):
                time, pool, self.is_whitened = _FIRST_TIME, None, False
                continue
            is_gaussian = self._wanted_length(window) > 1.05 * LONGEST_LENGTH
            if (is_gaussian and index) or self.potential.is_spent:
                break
            pool = self._pooled(pool, _points(window))
            steady = is_steady(_last(pool.white, window))
            apart = not one_mode and _lie_apart(pool.white)
            gain, pool = self._refit(window, pool, stream, whitening_only=apart)
            if not steady:
                pool, self.is_whitened = None, False
            elif gain < _LEAST_GAIN and (time >= LAST_TIME or self.tuning.length > _LONG_ENOUGH):
                break
            else:
                time = min(2 * time, LAST_TIME)
        arguments = (self.chains, self.tuning, self.goal, randomness.stream(_MOST_WINDOWS))
        return warm_up(self.dynamics, self.potential, *arguments, time)

    @property
    def _rows(self) -> int:
        return int(np.clip(_MOST_NUMBERS // self.potential.density.dimension, 256, _MOST_ROWS))

    def _run(self, time: float, randomness: Randomness) -> Window:
        """A poor map gets little work."""
        tuning = self.tuning
        steps = int(np.clip(time / np.sqrt(2 * tuning.step_size), 32, 3 * time))
        rows = min(steps * len(self.chains.point.energy), self._rows // 2)
        chains, window = run_window(
            self.dynamics, self.potential, self.chains, tuning, steps, randomness, rows
        )
        self.chains = without_stragglers(chains)
        return window

    def _pooled(self, pool: _Pool | None, draws: Point) -> _Pool:
        whitened = Reparameterization(self.tuning.reparameterization.whitening)
        new = _Pool(draws, to_sampler(self.dynamics.hierarchy, whitened, draws))
        kept = slice(-self._rows // len(self.chains.point.energy), None)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[kept], pool, new) if pool else new

    def _widened(self, randomness: Randomness) -> bool:
        """Start again with the couplings that were left out as dear, if that slows the chains."""
        whitener, whitening = self.whitener, self.tuning.reparameterization.whitening
        metric, positions = self.tuning.preconditioner, self.chains.point.position
        # A dense preconditioner removes those couplings too, but for their change with the scales.
        if all(whitener.structure.kept) or whitening is None or isinstance(metric, Dense):
            return False
        white = carried(whitener.hierarchy, whitening, positions[:STARTS], in_model=True).white
        gain = slowness(whitener, whitening, white, lambda x: metric.colour(metric.pull_back(x)))
        if self.potential.is_spent or not whitener.widen(gain):
            return False
        if start := restarted_in_hierarchy(whitener, self.tuning, positions, randomness.stream(0)):
            curves, warp = self.tuning.reparameterization[1:]
            unbent = curves and Curves.identity(tuple(curves.coordinates)), warp and warp.idle()
            self.chains = Chain.at(points_at(self.potential, start.position, randomness.stream(1)))
            self.tuning = self.tuning.with_length(FIRST_LENGTH)._replace(
                preconditioner=start.preconditioner,
                reparameterization=Reparameterization(start.whitening, *unbent),
            )
        return True

    def _wanted_length(self, window: Window) -> float:
        length, tolerance = np.sqrt(2 * self.tuning.step_size), self.goal.tolerance
        rounding = least_rounding(self.potential.dtype, self.chains.point)
        return next_length(length, window.totals, tolerance, rounding)

    def _rewhitened(self, window: Window, pool: _Pool) -> tuple[Reparameterization, Point]:
        """Carrying draws costs as much as making them, so this ends once it gains nothing."""
        old = self.tuning.reparameterization
        if self.is_whitened or old.whitening is None:
            return old, pool.white
        rows = np.concatenate(pool.model.position)
        spreads = rows[:, self.whitener.top].std(0)
        whitening = self.whitener.fit(old.whitening, rows, spreads, window.totals.steps)
        white = to_sampler(self.dynamics.hierarchy, Reparameterization(whitening), pool.model)
        gain = _gain(pool.white, white)
        self.is_whitened = gain < _LEAST_GAIN and self._wanted_length(window) > FIRST_LENGTH
        return old._replace(whitening=whitening), white

    def _refit(
        self, window: Window, pool: _Pool, randomness: Randomness, *, whitening_only: bool
    ) -> tuple[float, _Pool]:
        """Take up the map that fits `pool`, and say by what factor it cuts the window's errors."""
        hierarchy, old, goal = self.dynamics.hierarchy, self.tuning.reparameterization, self.goal
        before = to_sampler(hierarchy, old._replace(whitening=None), _last(pool.white, window))
        new, white = self._rewhitened(window, pool)
        new, mapped = (new, white) if whitening_only else fit_bends(hierarchy, new, white)
        after = _last(mapped, window)
        if (gain := _gain(_points(before), _points(after))) < _WORST_GAIN:
            new, after, gain, white = old, before, 1.0, pool.white
        effective = window.totals.steps * np.sqrt(2 * self.tuning.step_size) / 2
        tuning = _with_map(self.potential, self.tuning, new, after, effective)
        directions = randomness.stream(_MOST_ROWS).normal((BATCH, after.position.shape[-1]))
        frequency = highest_frequency(self.potential, *after.spread_out(BATCH), tuning, directions)[
            0
        ]
        # The old step says little under a much better map, or if errors did not limit it.
        wanted = self._wanted_length(window) * np.cbrt(gain)
        wanted = max(wanted, 0.5) if gain > 2 or wanted**2 >= 7 * self.tuning.step_size else wanted
        length = min(wanted, LONGEST_LENGTH * min(1.2 / frequency, 1.0))
        rounding = least_rounding(self.potential.dtype, self.chains.point)
        self.tuning = tuning._replace(
            step_size=length**2 / 2,
            friction=goal.friction or 2 * LEAST_FRICTION,
            error_limit=error_limit(goal.tolerance, rounding, length),
        )
        return gain, pool._replace(white=white)


def warm_up_refitted(
    dynamics: Dynamics,
    potential: BatchedPotential,
    warmup: WarmupResult,
    goal: Goal,
    randomness: Randomness,
) -> WarmupResult:
    """Tune again under a map fitted to the last window, and keep it if steps are clearly longer."""
    length, previous = np.sqrt(2 * warmup.tuning.step_size), warmup.tuning.reparameterization
    if length > 0.98 * LONGEST_LENGTH or potential.is_spent:
        return warmup
    fitted = fit_bends(dynamics.hierarchy, previous, _points(warmup.window))[0]
    if not fitted.sites(potential.density):
        return warmup
    guess = min(1.3 * length, LONGEST_LENGTH)
    tuning = warmup.tuning._replace(reparameterization=fitted, step_size=guess**2 / 2)
    refitted = warm_up(dynamics, potential, warmup.chains, tuning, goal, randomness)
    enough = min(_LEAST_GAIN * length, (length + LONGEST_LENGTH) / 2)
    return refitted if refitted.tuning.step_size > enough**2 / 2 else warmup


def _lie_apart(draws: Point) -> bool:
    """Whether the chains differ by more than each one spreads. Then no bend suits them all."""
    return bool((draws.position.mean(0).var(0) > draws.position.var(0).mean(0)).any())


def _gain(before: Point, after: Point) -> float:
    errors = [typical_error(draws) + _NEGLIGIBLE_ERROR for draws in (before, after)]
    return float(np.nan_to_num(errors[0] / errors[1], nan=1.0, posinf=1e3))


def _last(draws: Point, window: Window) -> Window:
    """The `window` in the coordinates of the `draws` that end with it."""
    position, _, energy, gradient = (field[-len(window.energy) :] for field in draws)
    return Window(position, gradient, energy, window.totals)


def _points(window: Window) -> Point:
    return Point(window.position, window.position[..., :0], window.energy, window.gradient)


def _with_map(
    potential: BatchedPotential,
    tuning: Tuning,
    fitted: Reparameterization,
    mapped: Window,
    effective: float,
) -> Tuning:
    """The old preconditioner is for other coordinates, so a new one starts from the diagonal."""
    draws, gradients = (np.nan_to_num(x, posinf=0, neginf=0) for x in mapped.centred())
    spread = draws.std(0)
    scale = diagonal_scale(draws, gradients, np.where(spread > 0, spread, 1.0))
    tuning = tuning._replace(
        reparameterization=fitted, preconditioner=tuning.preconditioner.with_scale(scale)
    )
    return tuning._replace(preconditioner=refined_or_kept(potential, tuning, mapped, effective)[0])
