"""Metropolis-adjusted trajectories of a few Langevin steps without friction, and their tuning.

That is Hamiltonian Monte Carlo. It suits coordinates that are whitened already: it needs no search
for a mode, and no check of a bias that would grow with the number of group effects.
The standard Normal part of the motion is followed exactly (Shahbaba, Lan, Johnson and Neal 2014),
so the step is limited by what is not Normal, rather than by the dimension.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from langevin_ppl.density import LogDensity
from langevin_ppl.diagnostics.thresholds import DIVERGENT_ENERGY
from langevin_ppl.errors import InputError
from langevin_ppl.samplers.steps.preconditioner import Dense, LowRank, Preconditioner

_DENSE_UP_TO, _RANK = 100, 16
# A quarter turn, after which a standard Normal has forgotten where it was.
_QUARTER_TURN, _MOST_STEPS, _LONGEST_STEP = math.pi / 2, 256, 0.9
_FIRST_STEP, _ACCEPTANCE = 0.4, 0.9
# Trajectories of all chains together.
_WINDOWS, _LAST_WINDOW = (48, 96, 160, 160, 240, 240, 240), 48
_SETTLED_SCALES, _SLOW = 0.35, 0.65


class State(NamedTuple):
    """Each field is `[chain, ...]`. `sites` are the model's own, flattened in its order."""

    position: np.ndarray
    energy: np.ndarray
    gradient: np.ndarray
    sites: np.ndarray


class Chains:
    """Chains on a density. `function` joins the energy, its gradient and the sites in a row."""

    def __init__(
        self, density: LogDensity, function: Callable[..., Any], count: int, seed: int
    ) -> None:
        self.function, self.rng, size = function, np.random.default_rng(seed), density.dimension
        self.metric: Preconditioner = (
            Dense(np.eye(size)) if size <= _DENSE_UP_TO else LowRank.identity(np, size, 0)
        )
        self.step, self.duration, self.centre = _FIRST_STEP, _QUARTER_TURN, np.zeros(size)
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
        duration = rng.uniform(_QUARTER_TURN, self.duration)
        count = min(int(duration / self.step + rng.uniform()) or 1, _MOST_STEPS)
        # Random lengths keep any frequency from resonating, and short steps free a stuck chain.
        jitter = 1.2 - 0.5 * rng.uniform(size=(len(start.energy), 1)) ** 2
        step = min(duration / count, 2 * self.step) * jitter
        cosine, sine = np.cos(step), np.sin(step)
        momentum = rng.standard_normal(start.position.shape)
        before, state = start.energy + _kinetic(momentum), start
        whitened = _whitened(metric, state.position - self.centre)
        force = metric.pull_back(state.gradient) - whitened
        for index in range(count):
            momentum -= (step if index else step / 2) * force
            whitened, momentum = (
                cosine * whitened + sine * momentum,
                cosine * momentum - sine * whitened,
            )
            state = self._at(self.centre + metric.colour(whitened))
            force = metric.pull_back(state.gradient) - whitened
        error = state.energy + _kinetic(momentum - step / 2 * force) - before
        chance = np.nan_to_num(np.exp(np.minimum(-error, 0))) * np.isfinite(error)
        refused = rng.uniform(size=len(chance)) >= chance
        for new, old in zip(state, start, strict=True):
            new[refused] = old[refused]
        self.state = state
        return chance, ~(np.abs(error) < DIVERGENT_ENERGY)

    def warm_up(self, watched: np.ndarray, progress: Callable[[], Any]) -> None:
        """Learn the step, the preconditioner, and a duration that mixes the `watched` axes."""
        for index, length in enumerate(_WINDOWS):
            window = self._window(length, progress)
            if not index:  # The chains are still arriving.
                continue
            draws, gradients = (_centred(x) for x in (window.position, window.gradient))
            if isinstance(self.metric, LowRank) and not len(self.metric.stretch):
                self.metric = LowRank.identity(np, draws.shape[1], _RANK)
            self.metric, change = self.metric.refined(draws, gradients, len(draws))
            # For a Normal this is the mean itself, however few the draws.
            pull = self.metric.colour(self.metric.pull_back(window.gradient.mean((0, 1))))
            self.centre = window.position.mean((0, 1)) - pull
            is_slow = index > 1 and _at_lag_one(window.position[..., watched]).max() > _SLOW
            if is_slow:
                self.duration = min(2 * self.duration, 8 * _QUARTER_TURN)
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
        packed, end = np.array(self.function(positions)), 1 + positions.shape[1]
        self.gradient_evaluations += len(positions)
        return State(positions, packed[:, 0], packed[:, 1:end], packed[:, end:])


def _whitened(metric: Preconditioner, moves: np.ndarray) -> np.ndarray:
    """The inverse of `colour`."""
    if isinstance(metric, Dense):
        return np.linalg.solve(metric.factor, moves.T).T
    return LowRank(1.0, metric.basis, 1 / metric.stretch).colour(moves / metric.scale)


def _kinetic(momentum: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", momentum, momentum) / 2


def _centred(values: np.ndarray) -> np.ndarray:
    rows = values.reshape(-1, values.shape[-1])
    return rows - rows.mean(0)


def _at_lag_one(draws: np.ndarray) -> np.ndarray:
    x = draws - draws.mean((0, 1))
    with np.errstate(all="ignore"):
        ratios = np.einsum("dcs,dcs->s", x[1:], x[:-1]) / np.einsum("dcs,dcs->s", x, x)
    return np.nan_to_num(ratios, nan=1.0)


def autocorrelations(draws: np.ndarray) -> np.ndarray:
    """At lag 1, of `[draw, chain, scalar]`: that of the values or of their distances from the
    mean of all chains, whichever is larger."""
    return np.maximum(_at_lag_one(draws), _at_lag_one(np.abs(draws - draws.mean((0, 1)))))
