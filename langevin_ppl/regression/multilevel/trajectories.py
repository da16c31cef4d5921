"""Metropolis-adjusted trajectories of a few Langevin steps without friction, and their tuning.

That is Hamiltonian Monte Carlo. It suits coordinates that are whitened already: it needs no search
for a mode, and no check of a bias that would grow with the number of group effects.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from langevin_ppl._compat.compiling import quick_jit
from langevin_ppl.density import LogDensity
from langevin_ppl.diagnostics.thresholds import DIVERGENT_ENERGY
from langevin_ppl.errors import InputError
from langevin_ppl.samplers.steps.preconditioner import Dense, LowRank, Preconditioner

_DENSE_UP_TO, _RANK = 100, 16
# A quarter turn, after which a standard Normal has forgotten where it was.
_QUARTER_TURN, _MOST_STEPS, _LONGEST_STEP = math.pi / 2, 256, 0.9
_ACCEPTANCE = 0.88
# Trajectories of all chains together.
_WINDOWS, _LAST_WINDOW = (48, 96, 160, 160, 240, 240, 240), 48
_SETTLED_SCALES, _SLOW = 0.35, 0.55


class State(NamedTuple):
    """Each field is `[chain, ...]`. `sites` are the model's own, flattened in its order."""

    position: np.ndarray
    energy: np.ndarray
    gradient: np.ndarray
    sites: np.ndarray


@quick_jit
def _evaluate(function: Callable[..., Any], positions: Any) -> Any:
    # One chain after another, which keeps the gathers of rows contiguous.
    with jax.default_matmul_precision("highest"):
        return jax.lax.map(jax.value_and_grad(function, has_aux=True), positions)


class Chains:
    """Chains on a density. `function` gives minus its log and the flat sites, at a position."""

    def __init__(
        self, density: LogDensity, function: Callable[..., Any], count: int, seed: int
    ) -> None:
        self.function, self.rng, size = function, np.random.default_rng(seed), density.dimension
        self.metric: Preconditioner = (
            Dense(np.eye(size)) if size <= _DENSE_UP_TO else LowRank.identity(np, size, 0)
        )
        self.step, self.duration = min(size**-0.25, _LONGEST_STEP), _QUARTER_TURN
        self.gradient_evaluations = 0
        self.state = self._at(self.rng.standard_normal((count, size)))
        for _ in range(20):
            usable = np.isfinite(self.state.energy + self.state.gradient.sum(1))
            if usable.all():
                return
            self.state = self._at(self.state.position * np.where(usable, 1, 0.5)[:, None])
        cause = density.explain_not_finite(self.state.position[usable.argmin()])
        raise InputError(f"There is no point to start from. {cause}")

    def advance(self) -> tuple[np.ndarray, np.ndarray]:
        """One trajectory of each chain: its chance of acceptance, and whether it diverged."""
        rng, start, metric = self.rng, self.state, self.metric
        # Random lengths keep any frequency from resonating, and short steps free a stuck chain.
        steps = self.duration * rng.uniform(0.85, 1.35) / self.step
        count = min(max(int(steps + rng.uniform()), 1), _MOST_STEPS)
        step = self.step * (1.2 - 0.6 * rng.uniform(size=(len(start.energy), 1)) ** 2)
        momentum = rng.standard_normal(start.position.shape)
        before, state = start.energy + _kinetic(momentum), start
        force = metric.pull_back(state.gradient)
        for index in range(count):
            momentum -= (step if index else step / 2) * force
            state = self._at(state.position + step * metric.colour(momentum))
            force = metric.pull_back(state.gradient)
        error = state.energy + _kinetic(momentum - step / 2 * force) - before
        chance = np.nan_to_num(np.exp(np.minimum(-error, 0))) * np.isfinite(error)
        refused = rng.uniform(size=len(chance)) >= chance
        for new, old in zip(state, start, strict=True):
            new[refused] = old[refused]
        self.state = state
        return chance, ~(np.abs(error) < DIVERGENT_ENERGY)

    def warm_up(self, watched: np.ndarray, progress: Callable[[], Any]) -> None:
        """Learn the step, the preconditioner, and a duration that mixes the `watched` sites."""
        for index, length in enumerate(_WINDOWS):
            window = self._window(length, progress)
            if not index:  # The chains are still arriving.
                continue
            draws, gradients = (_centred(x) for x in (window.position, window.gradient))
            if isinstance(self.metric, LowRank) and not len(self.metric.stretch):
                self.metric = LowRank.identity(np, draws.shape[1], _RANK)
            self.metric, change = self.metric.refined(draws, gradients, len(draws))
            is_slow = index > 1 and autocorrelations(window.sites[..., watched]).max() > _SLOW
            if is_slow:
                self.duration = min(1.5 * self.duration, 5 * _QUARTER_TURN)
            elif index > 1 and (change < _SETTLED_SCALES or index > 2):
                break
        self._window(_LAST_WINDOW, progress)

    def _window(self, length: int, progress: Callable[[], Any]) -> State:
        """The states of `[trajectory, chain, ...]`, while the step is tuned (Robbins–Monro)."""
        states, steps = [], []
        for index in range(max(length // len(self.state.energy), 12)):
            chance, diverged = self.advance()
            change = (chance.mean() - _ACCEPTANCE - diverged.mean()) * 1.5 / math.sqrt(1 + index)
            self.step = min(self.step * math.exp(max(change, -1)), _LONGEST_STEP)
            states.append(self.state)
            steps.append(self.step)
            progress()
        self.step = float(np.exp(np.log(steps[len(steps) // 2 :]).mean()))
        return State(*map(np.stack, zip(*states, strict=True)))

    def _at(self, positions: np.ndarray) -> State:
        (energy, sites), gradient = _evaluate(self.function, positions)
        self.gradient_evaluations += len(positions)
        return State(positions, np.array(energy), np.array(gradient), np.array(sites))


def _kinetic(momentum: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", momentum, momentum) / 2


def _centred(values: np.ndarray) -> np.ndarray:
    rows = values.reshape(-1, values.shape[-1])
    return rows - rows.mean(0)


def autocorrelations(draws: np.ndarray) -> np.ndarray:
    """At lag 1, of `[draw, chain, scalar]`: that of the values or of their distances from the
    mean of all chains, whichever is larger."""
    centred = draws - draws.mean((0, 1))
    distances = np.abs(centred)
    both = (centred, distances - distances.mean((0, 1)))
    with np.errstate(all="ignore"):
        ratios = [
            np.einsum("dcs,dcs->s", x[1:], x[:-1]) / np.einsum("dcs,dcs->s", x, x) for x in both
        ]
    return np.nan_to_num(np.maximum(*ratios), nan=1.0)
