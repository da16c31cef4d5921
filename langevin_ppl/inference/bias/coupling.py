"""Measure step-size bias with two sets of chains, one at half the step, that share their noise.

Shared noise keeps the pair close, so their difference shows the bias long before either chain
alone could.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from langevin_ppl.density import Density, Randomness
from langevin_ppl.diagnostics import Bias, thresholds
from langevin_ppl.diagnostics.bias import bias_table, judge_bias
from langevin_ppl.inference.bias.summaries import Summaries
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Chain, Dynamics, Noise, Tuning, advance

_BATCHES = 8
# The finding, and the sites at fault.
Measured = tuple[Bias, tuple[str, ...]]


def merged_noise(fine: np.ndarray, first_weight: float) -> np.ndarray:
    """The noise of one step that matches each two half steps, the first of which has decayed."""
    return (first_weight * fine[0::2] + fine[1::2]) / math.hypot(first_weight, 1)


def coupled_bias(
    method: Method,
    density: Density,
    dynamics: Dynamics,
    chains: Chain,
    tuning: Tuning,
    reference: np.ndarray,
    steps: int,
    ess: float,
    randomness: Randomness,
    budget: float = math.inf,
) -> Measured:
    """Run the pair until the answer is clear, or for about as long as the run that is checked.

    That run took `steps` steps a chain and reached `ess`, and `reference` holds positions like
    its own. A step of the pair costs 3 gradients. After the first, no round is begun that would
    take their number past `budget`.
    """
    steps_per_effective = steps * len(chains.point.energy) / max(ess, 10)
    batch_steps = math.ceil(max(min(12 * steps_per_effective, steps / _BATCHES), 32))
    stride = max(int(steps_per_effective / 8), 1)
    summaries = Summaries(density, reference, tuning.reparameterization.scale_mixtures(density))
    noise_limit = np.where(summaries.strict, thresholds.bias_noise_limit(ess), np.inf)
    pair = _Pair(method, summaries, dynamics, chains, tuning, stride, randomness)
    # The half-step chains must first forget the bias of their start.
    pair.moments(batch_steps)
    batches: list[np.ndarray] = []
    while True:
        wanted = max(len(batches), _BATCHES)
        batches += [pair.moments(batch_steps) for _ in range(wanted)]
        grouped = np.reshape(batches, (_BATCHES, -1, *batches[0].shape)).mean(1)
        coarse, fine = (np.concatenate(grouped[:, side]) for side in (0, 1))
        table = bias_table(summaries.names, coarse, fine, method.bias_order)
        bias, at_fault, settled = judge_bias(table, noise_limit)
        if (
            settled
            or 2 * pair.gradients > budget
            or len(batches) * batch_steps >= max(0.7 * steps, 1000)
        ):
            sites = tuple(dict.fromkeys(summaries.sites[at_fault]))
            return replace(bias, gradient_evaluations=pair.gradients), sites


class _Pair:
    def __init__(
        self,
        method: Method,
        summaries: Summaries,
        dynamics: Dynamics,
        chains: Chain,
        tuning: Tuning,
        stride: int,
        randomness: Randomness,
    ) -> None:
        self.summaries, self.dynamics, self.randomness = summaries, dynamics, randomness
        self.chains, self.tunings = [chains, chains], [tuning, method.halved(tuning)]
        half_length = tuning.length / 2
        self.first_weight = math.exp(-tuning.friction * half_length) if method.has_momentum else 1.0
        self.stride, self.blocks, self.gradients = stride, 0, 0

    def moments(self, steps: int) -> np.ndarray:
        """Mean summaries over the next `steps`, as `[coarse or fine, chain, 4, scalar]`."""
        total, count = 0.0, 0
        for positions in self._positions(steps):
            with np.errstate(all="ignore"):
                total += np.stack(np.split(self.summaries.totals(np.concatenate(positions)), 2))
            count += positions.shape[2]
        return np.asarray(total) / count

    def _positions(self, steps: int) -> Iterator[np.ndarray]:
        """Draws of both at the same times, `[coarse or fine, chain, draw, dimension]`."""
        block_steps = self.dynamics.block_steps(self.chains[0]) // 2
        for done in range(0, steps, block_steps):
            count, self.blocks = min(block_steps, steps - done), self.blocks + 1
            shape = (2 * count, *self.chains[0].point.position.shape)
            fine = self.dynamics.noise(self.randomness.stream(self.blocks), shape)
            rows = jax.tree.map(lambda extra: extra[::2], fine.extra)
            coarse = Noise(merged_noise(fine.normal, self.first_weight), rows)
            both = self._advance(0, coarse), self._advance(1, fine)[1::2]
            yield np.stack(both)[:, :: self.stride].swapaxes(1, 2)

    def _advance(self, side: int, noise: Noise) -> np.ndarray:
        self.chains[side], record, spent = advance(
            self.dynamics, self.chains[side], self.tunings[side], noise
        )
        self.gradients += spent
        return record.position
