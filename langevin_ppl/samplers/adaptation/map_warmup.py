"""Learn the reparameterisation in warm-up, each time from draws in the coordinates so far."""

from dataclasses import dataclass

import numpy as np

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.samplers.adaptation.map_fit import fit_map
from langevin_ppl.samplers.adaptation.mode_start import BATCH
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
from langevin_ppl.samplers.adaptation.windows import Window, highest_frequency, run_window
from langevin_ppl.samplers.maps import Reparameterization, to_sampler
from langevin_ppl.samplers.steps import Chain, Dynamics, Point, Tuning
from langevin_ppl.samplers.steps.preconditioner import diagonal_scale

_ARRIVAL_TIME, _FIRST_TIME = 16.0, 64.0
_MOST_ARRIVAL_WINDOWS, _MOST_WINDOWS = 24, 7
_MOST_ROWS, _MOST_NUMBERS = 2048, 2**21
# A new map must cut the errors, or lengthen the step, by this factor to be worth another window.
_LEAST_GAIN = 1.15
# A straightened tail is worth somewhat larger errors, since the chains cross it sooner.
_WORST_GAIN = 0.55
# Errors below this limit no step, so they all count the same.
_NEGLIGIBLE_ERROR = 0.01


@dataclass
class MapLearner:
    """Chains and their tuning, while a hierarchy's map is refitted window by window."""

    dynamics: Dynamics
    potential: BatchedPotential
    goal: Goal
    chains: Chain
    tuning: Tuning

    def arrive(self, randomness: Randomness) -> None:
        """Refit the whitening after short windows, until two in a row are steady."""
        calm = 0
        for index in range(_MOST_ARRIVAL_WINDOWS):
            window, mapped = self._run(_ARRIVAL_TIME, randomness.stream(index))
            self._refit(
                window, mapped, _points(window), randomness.stream(index), whitening_only=True
            )
            calm = calm + 1 if is_steady(mapped) else 0
            if calm == 2 or self.potential.is_spent:
                return

    def refine(self, randomness: Randomness, *, whitening_only: bool) -> WarmupResult:
        """Refit all stages to the draws of ever longer windows, then tune under the best map."""
        time, draws = _FIRST_TIME, None
        for index in range(_MOST_WINDOWS):
            window, mapped = self._run(time, randomness.stream(index))
            is_gaussian = self._wanted_length(window) > 1.05 * LONGEST_LENGTH
            if (is_gaussian and index) or self.potential.is_spent:
                break
            pooled = [_points(window)] if draws is None else [draws, _points(window)]
            kept = slice(-self._rows // len(self.chains.point.energy), None)
            draws = Point(*(np.concatenate(parts)[kept] for parts in zip(*pooled, strict=True)))
            gain = self._refit(
                window, mapped, draws, randomness.stream(index), whitening_only=whitening_only
            )
            if not is_steady(mapped):
                draws = None
            elif time >= LAST_TIME and gain < _LEAST_GAIN:
                break
            else:
                time = min(2 * time, LAST_TIME)
        arguments = (self.chains, self.tuning, self.goal, randomness.stream(_MOST_WINDOWS))
        return warm_up(self.dynamics, self.potential, *arguments, time)

    @property
    def _rows(self) -> int:
        return int(np.clip(_MOST_NUMBERS // self.potential.density.dimension, 256, _MOST_ROWS))

    def _run(self, time: float, randomness: Randomness) -> tuple[Window, Window]:
        """A window in the model's coordinates and in the sampler's. A poor map gets little work."""
        tuning = self.tuning
        steps = int(np.clip(time / np.sqrt(2 * tuning.step_size), 32, 3 * time))
        rows = min(steps * len(self.chains.point.energy), self._rows // 2)
        chains, window = run_window(
            self.dynamics, self.potential, self.chains, tuning, steps, randomness, rows
        )
        self.chains = without_stragglers(chains)
        return window, to_sampler(self.dynamics.hierarchy, tuning.reparameterization, window)

    def _wanted_length(self, window: Window) -> float:
        length, tolerance = np.sqrt(2 * self.tuning.step_size), self.goal.tolerance
        rounding = least_rounding(self.potential.dtype, self.chains.point)
        return next_length(length, window.totals, tolerance, rounding)

    def _refit(
        self,
        window: Window,
        before: Window,
        draws: Point,
        randomness: Randomness,
        *,
        whitening_only: bool,
    ) -> float:
        """Take up the map that fits `draws`, and say by what factor it cuts the window's errors."""
        hierarchy, old, goal = self.dynamics.hierarchy, self.tuning.reparameterization, self.goal
        new = fit_map(hierarchy, old, draws, whitening_only=whitening_only)
        after = to_sampler(hierarchy, new, window)
        errors = [typical_error(_points(x)) + _NEGLIGIBLE_ERROR for x in (before, after)]
        gain = np.nan_to_num(errors[0] / errors[1], nan=1.0, posinf=1e3)
        if gain < _WORST_GAIN:
            new, after, gain = old, before, 1.0
        effective = window.totals.steps * np.sqrt(2 * self.tuning.step_size) / 2
        tuning = _with_map(self.tuning, new, after, effective)
        directions = randomness.stream(_MOST_ROWS).normal((BATCH, draws.position.shape[-1]))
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
        return gain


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
    fitted = fit_map(dynamics.hierarchy, previous, _points(warmup.window), whitening_only=False)
    if not fitted.sites(potential.density):
        return warmup
    guess = min(1.3 * length, LONGEST_LENGTH)
    tuning = warmup.tuning._replace(reparameterization=fitted, step_size=guess**2 / 2)
    refitted = warm_up(dynamics, potential, warmup.chains, tuning, goal, randomness)
    enough = min(_LEAST_GAIN * length, (length + LONGEST_LENGTH) / 2)
    return refitted if refitted.tuning.step_size > enough**2 / 2 else warmup


def _points(window: Window) -> Point:
    return Point(window.position, window.position[..., :0], window.energy, window.gradient)


def _with_map(
    tuning: Tuning, fitted: Reparameterization, mapped: Window, effective: float
) -> Tuning:
    """The old preconditioner is for other coordinates, so a new one starts from the diagonal."""
    draws, gradients = (np.nan_to_num(x, posinf=0, neginf=0) for x in mapped.centred())
    spread = draws.std(0)
    scale = diagonal_scale(draws, gradients, np.where(spread > 0, spread, 1.0))
    metric = tuning.preconditioner.with_scale(scale).refined(draws, gradients, effective)[0]
    return tuning._replace(reparameterization=fitted, preconditioner=metric)
