"""How SGLD chooses its control variate, batch and step."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import numpy as np

from langevin_ppl.density import LogDensity
from langevin_ppl.density.compiling import quick_jit
from langevin_ppl.density.energy import Energy
from langevin_ppl.density.minibatch import Rows, find_rows
from langevin_ppl.density.potential import Density
from langevin_ppl.density.staging import Array, Randomness, fetch, namespace
from langevin_ppl.optimize.quasi_newton import minimize
from langevin_ppl.samplers import transitions
from langevin_ppl.samplers.dynamics import Dynamics, as_device_dtypes
from langevin_ppl.samplers.initial import Origins
from langevin_ppl.samplers.methods import Method, Prepared
from langevin_ppl.samplers.start import BATCH, Start, evaluate_rows
from langevin_ppl.samplers.transitions import Anchor, Tuning, minibatch_potential
from langevin_ppl.samplers.warmup import Warm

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


@dataclass(frozen=True, kw_only=True)
class SgldMethod(Method):
    name: ClassVar[str] = "sgld"

    batch_size: int | None = None
    control_variates: bool = True
    inflation: float = DEFAULT_INFLATION
    plate: str | None = None
    # Chains that run one after another are stacked in the end, so they must agree on the batch.
    _chosen: dict[tuple[int, int], int] = field(default_factory=dict, compare=False, repr=False)

    @property
    def has_momentum(self) -> bool:
        return self.step_size is None

    def dynamics(self, density: Density, tuning: Tuning) -> Dynamics:
        assert tuning.anchor is not None
        rows = self._rows(density)
        tick = transitions.sgld_tick if self.has_momentum else transitions.textbook_sgld_tick
        return Dynamics(rows.estimator(tuning.anchor.rows.shape[-1]), tick, rows.count)

    def prepare(
        self, density: Density, energy: Energy, origins: Origins, randomness: Randomness
    ) -> Prepared:
        # An unsuitable model or batch is refused before any work is done.
        rows = self._rows(density, verify=True)
        if self.batch_size is not None:
            rows.estimator(self.batch_size)
        return super().prepare(density, energy, origins, randomness)

    def _rows(self, density: Density, verify: bool = False) -> Rows:
        assert isinstance(density, LogDensity)
        return find_rows(density, plate=self.plate, verify=verify)

    def _anchor(self, energy: Energy, position: Array, count: int, batch_size: int) -> Anchor:
        value, gradient = evaluate_rows(energy, position[None])
        fixed_rows = np.linspace(0, count - 1, batch_size).round().astype(np.int32)
        weight = float(self.control_variates and batch_size < count)
        # A checksum of NaN differs from every other, so the first step of `MCMC` fills it in.
        return Anchor(position, value[0], gradient[0], weight, fixed_rows, np.nan)

    def _prepare_fixed(
        self, density: Density, energy: Energy, start: Start, tuning: Tuning, randomness: Randomness
    ) -> Prepared:
        count, centre = self._rows(density).count, start.position[0]
        if self.control_variates:
            descent = minimize(energy, start.position[np.arange(BATCH) % len(start.position)])
            centre = descent.position[descent.energy.argmin()]
        anchor = self._anchor(energy, centre, count, self.batch_size or min(count, _TRIAL_BATCH))
        tuning = tuning._replace(anchor=anchor)
        return super()._prepare_fixed(density, energy, start, tuning, randomness)

    def _finish(
        self,
        density: Density,
        energy: Energy,
        prepared: Prepared,
        start: Start,
        warm: Warm,
        randomness: Randomness,
    ) -> Prepared:
        xp, rows = namespace(warm), self._rows(density)
        centre = xp.where(start.from_mode, start.mode, warm.window.position.mean((0, 1)))
        trial = self._anchor(energy, centre, rows.count, min(_TRIAL_BATCH, max(rows.count - 1, 1)))
        per_row = _noise_per_row(rows, trial, warm, energy, randomness)
        longest = xp.minimum(xp.sqrt(2 * warm.tuning.step_size) * 0.7, _LONGEST_LENGTH)

        # A batch size is a shape, so under a trace it cannot follow the noise; the step does.
        needed = noise_inflation(longest, _FRICTION, per_row) / self.inflation
        size = _round_batch(float(needed) if xp is np else 4 * _TRIAL_BATCH, rows.count)
        batch_size = self.batch_size or self._chosen.setdefault((rows.count, len(centre)), size)
        variance = per_row / batch_size * (batch_size < rows.count)
        length = length_for(self.inflation, longest, variance)
        anchor = self._anchor(energy, centre, rows.count, batch_size)
        inflation = noise_inflation(length, _FRICTION, variance)
        # Batch energies are too noisy to measure the error. It falls at least as the length cubed.
        findings = prepared.findings
        squared_error = findings.squared_error * (length**2 / 2 / warm.tuning.step_size) ** 1.5
        return prepared._replace(
            tuning=warm.tuning._replace(step_size=length**2 / 2, friction=_FRICTION, anchor=anchor),
            findings=findings._replace(known_inflation=inflation, squared_error=squared_error),
        )


def _round_batch(needed: float, count: int) -> int:
    """One of few sizes, so that similar data share compiled code; or all rows, if that is near."""
    size = math.ceil(np.clip(np.nan_to_num(needed), _SMALLEST_BATCH, _LARGEST_BATCH))
    spacing = 2 ** (size.bit_length() - 2)
    size = round(size / spacing) * spacing
    return size if 2 * size < count else count


def _noise_per_row(
    rows: Rows, anchor: Anchor, warm: Warm, energy: Energy, randomness: Randomness
) -> Array:
    """The variance of a one-row gradient in its worst whitened direction, over posterior draws.

    The batches hold about twice the data between them, so that rare influential rows are met.
    """
    xp, size, dimension = namespace(warm), len(anchor.rows), rows.density.dimension
    positions = warm.window.position.reshape(-1, dimension)
    repeats = int(np.clip(2 * rows.count / size / len(positions), 2, 16))
    batches = randomness.integers((repeats, len(positions), size), rows.count)
    arguments = as_device_dtypes((anchor, positions, batches))
    estimates = fetch(_batch_gradients(rows.estimator(size), *arguments))
    energy.evaluations += math.ceil(2 * batches.size / rows.count)
    errors = estimates - warm.window.gradient.reshape(-1, dimension)
    whitened = warm.tuning.preconditioner.pull_back(errors.reshape(-1, dimension))
    return size * xp.linalg.norm(xp.nan_to_num(whitened), 2) ** 2 / len(whitened)


@quick_jit
def _batch_gradients(estimator: Any, anchor: Anchor, positions: Array, batches: Array) -> Array:
    def gradient(pair: tuple[Array, Array]) -> Array:
        return minibatch_potential(estimator, anchor, pair[1])(pair[0])[1]

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(lambda rows: jax.lax.map(gradient, (positions, rows)), batches)
