"""Stochastic gradient Langevin dynamics: how its control variate, batch and step are chosen."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density import BatchedPotential, Density, LogDensity
from langevin_ppl.density.minibatch import Rows, find_rows
from langevin_ppl.density.staging import Array, Randomness, fetch, namespace
from langevin_ppl.optimize.search.modes import find_modes
from langevin_ppl.optimize.search.quasi_newton import minimize
from langevin_ppl.samplers.adaptation import InitialPositions, StepTotals, TunedChains
from langevin_ppl.samplers.adaptation.mode_start import BATCH, ModeStart, Search
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Tuning, transitions
from langevin_ppl.samplers.steps.control_variate import ControlVariate, minibatch_potential, renewed
from langevin_ppl.samplers.steps.dynamics import Dynamics, as_device_dtypes

# Gradient noise may add this share of variance in the worst direction: 2% of an SD.
DEFAULT_INFLATION = 0.04
# Beyond this length, and below this friction, noise costs more rows than the step saves.
_LONGEST_LENGTH, _FRICTION = 0.8, 1.5
_TRIAL_BATCH, _SMALLEST_BATCH, _LARGEST_BATCH = 256, 32, 2**14


def noise_inflation(length: Array, friction: Array, noise_variance: Array) -> Array:
    """The excess variance of BAOAB on a standard Normal whose gradient has this noise."""
    xp = namespace(length, friction, noise_variance)
    return length**2 * noise_variance / ((4 - length**2) * xp.tanh(friction * length / 2))


def length_for(inflation: float, longest: Array, noise_variance: Array) -> Array:
    """The longest step within `inflation`, which is nearly proportional to the length."""
    xp, length = namespace(longest, noise_variance), longest
    for _ in range(6):
        excess = noise_inflation(length, _FRICTION, noise_variance) / inflation
        length = xp.minimum(length / (excess + 1e-30) ** 0.9, longest)
    return length


@dataclass(frozen=True)
class _RandomRows:
    """Draws a batch of `size` of the `count` rows for each step, with replacement."""

    count: int
    size: int

    def __call__(self, randomness: Randomness, shape: tuple[int, ...]) -> Array:
        rows = randomness.integers((*shape, self.size), self.count)
        return rows if self.size < self.count else 0 * rows + np.arange(self.size, dtype=np.int32)


@dataclass(frozen=True, kw_only=True)
class SgldMethod(Method):
    name = "sgld"
    # Gradient noise adds a bias of first order, whatever the integrator.
    bias_order = 1
    reads_batches = True
    inflation_cause = "Gradient noise"

    batch_size: int | None = None
    control_variates: bool = True
    tolerance: float = DEFAULT_INFLATION
    plate: str | None = None
    # Chains that run one after another are stacked in the end, so they must agree on the batch.
    _chosen: dict[tuple[int, int], int] = field(default_factory=dict, compare=False, repr=False)

    @property
    def has_momentum(self) -> bool:
        return self.step_size is None

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        rows, size = self._rows(density), _variate_of(tuning).rows.shape[-1]
        step = transitions.sgld_step if self.has_momentum else transitions.euler_sgld_step
        return Dynamics(rows.estimator(size), step, _RandomRows(rows.count, size), size)

    def follow_data(
        self, density: Density, dynamics: Dynamics, tuning: Tuning
    ) -> tuple[Tuning, Array]:
        functions = density.function, dynamics.function
        variate, changed = renewed(_variate_of(tuning), *functions, tuning.preconditioner)
        return tuning._replace(control_variate=variate), changed

    def describe(self, tuning: Tuning, totals: StepTotals) -> dict[str, Any]:
        return super().describe(tuning, totals) | {"batch_size": len(_variate_of(tuning).rows)}

    def find_start(
        self,
        potential: BatchedPotential,
        initial: InitialPositions,
        randomness: Randomness,
        search: Search = find_modes,
    ) -> ModeStart:
        # An unsuitable model or batch is refused before any work is done.
        rows = self._rows(potential.density, verify=True)
        if self.batch_size is not None:
            rows.estimator(self.batch_size)
        return super().find_start(potential, initial, randomness, search)

    def prepare_from(
        self, potential: BatchedPotential, start: ModeStart, randomness: Randomness
    ) -> TunedChains:
        rows, tuned = (
            self._rows(potential.density),
            super().prepare_from(potential, start, randomness),
        )
        if self.step_size is None:
            return tuned
        # A fixed step has no warm-up to show where the control variate belongs.
        starts, centre = tuned.start.position, tuned.start.position[0]
        if self.control_variates:
            descent = minimize(potential, starts[np.arange(BATCH) % len(starts)])
            centre = descent.position[descent.energy.argmin()]
        size = self.batch_size or min(rows.count, _TRIAL_BATCH)
        variate = self._variate(potential, centre, rows.count, size)
        return tuned._replace(tuning=tuned.tuning._replace(control_variate=variate))

    def prepare_in_trace(
        self, density: Density, position: Array, randomness: Randomness
    ) -> TunedChains:
        tuned = super().prepare_in_trace(density, position, randomness)
        if self.step_size is None:
            return tuned
        # The control variate belongs where a tuned chain would be.
        count = self._rows(density).count
        size = self.batch_size or min(count, _TRIAL_BATCH)
        tuned_step = replace(self, step_size=None, batch_size=size)
        variate = tuned_step.prepare_in_trace(density, position, randomness).tuning.control_variate
        return tuned._replace(tuning=tuned.tuning._replace(control_variate=variate))

    def _rows(self, density: Density, verify: bool = False) -> Rows:
        assert isinstance(density, LogDensity)
        return find_rows(density, plate=self.plate, verify=verify)

    def _variate(
        self, potential: BatchedPotential, position: Array, count: int, batch_size: int
    ) -> ControlVariate:
        value, gradient = potential(position[None])
        fixed_rows = np.linspace(0, count - 1, batch_size).round().astype(np.int32)
        weight = float(self.control_variates and batch_size < count)
        # A checksum of NaN differs from every other, so the first step of `MCMC` fills it in.
        return ControlVariate(position, value[0], gradient[0], weight, fixed_rows, np.nan)

    def _finish(
        self, potential: BatchedPotential, tuned: TunedChains, randomness: Randomness
    ) -> TunedChains:
        assert tuned.window is not None
        xp, rows, start = namespace(tuned), self._rows(potential.density), tuned.start
        centre = xp.where(start.from_mode, start.mode, tuned.window.position.mean((0, 1)))
        trial_size = min(_TRIAL_BATCH, max(rows.count - 1, 1))
        trial = self._variate(potential, centre, rows.count, trial_size)
        per_row = _noise_per_row(rows, trial, tuned, potential, randomness)
        longest = xp.minimum(0.7 * tuned.tuning.length, _LONGEST_LENGTH)

        # A batch size is a shape, so under a trace it cannot follow the noise; the step does.
        needed = noise_inflation(longest, _FRICTION, per_row) / self.tolerance
        size = _round_batch(float(needed) if xp is np else 4 * _TRIAL_BATCH, rows.count)
        batch_size = self.batch_size or self._chosen.setdefault((rows.count, len(centre)), size)
        variance = per_row / batch_size * (batch_size < rows.count)
        length = length_for(self.tolerance, longest, variance)
        variate = self._variate(potential, centre, rows.count, batch_size)
        inflation, step_size = noise_inflation(length, _FRICTION, variance), length**2 / 2
        # Batch energies are too noisy to measure the error. It falls at least as the length cubed.
        squared_error = tuned.report.squared_error * (step_size / tuned.tuning.step_size) ** 1.5
        tuning = tuned.tuning._replace(step_size=step_size, friction=_FRICTION)
        return tuned._replace(
            tuning=tuning._replace(control_variate=variate),
            report=tuned.report._replace(known_inflation=inflation, squared_error=squared_error),
        )


def _variate_of(tuning: Tuning) -> ControlVariate:
    assert tuning.control_variate is not None
    return tuning.control_variate


def _round_batch(needed: float, count: int) -> int:
    """One of few sizes, so that similar data share compiled code; or all rows, if that is near."""
    size = math.ceil(np.clip(np.nan_to_num(needed), _SMALLEST_BATCH, _LARGEST_BATCH))
    spacing = 2 ** (size.bit_length() - 2)
    size = round(size / spacing) * spacing
    return size if 2 * size < count else count


def _noise_per_row(
    rows: Rows,
    variate: ControlVariate,
    tuned: TunedChains,
    potential: BatchedPotential,
    randomness: Randomness,
) -> Array:
    """The variance of a one-row gradient in its worst whitened direction, over posterior draws.

    The batches hold about twice the data between them, so that rare influential rows are met.
    """
    assert tuned.window is not None
    xp, size, dimension = namespace(tuned), len(variate.rows), rows.density.dimension
    positions = tuned.window.position.reshape(-1, dimension)
    repeats = int(np.clip(2 * rows.count / size / len(positions), 2, 16))
    batches = randomness.integers((repeats, len(positions), size), rows.count)
    arguments = as_device_dtypes((variate, positions, batches))
    estimates = fetch(_batch_gradients(rows.estimator(size), *arguments))
    potential.evaluations += math.ceil(2 * batches.size / rows.count)
    errors = estimates - tuned.window.gradient.reshape(-1, dimension)
    whitened = tuned.tuning.preconditioner.pull_back(errors.reshape(-1, dimension))
    return size * xp.linalg.norm(xp.nan_to_num(whitened), 2) ** 2 / len(whitened)


@quick_jit
def _batch_gradients(
    estimator: Any, variate: ControlVariate, positions: Array, batches: Array
) -> Array:
    def gradient(pair: tuple[Array, Array]) -> Array:
        return minibatch_potential(estimator, variate, pair[1])(pair[0])[1]

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(lambda rows: jax.lax.map(gradient, (positions, rows)), batches)
