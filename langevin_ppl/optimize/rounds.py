"""Gradient descent and SGD for `fit_map`, in rounds that are each whitened afresh."""

import numpy as np

from langevin_ppl.optimize.axes import Axes
from langevin_ppl.optimize.batching import Batcher
from langevin_ppl.optimize.descent import run_block
from langevin_ppl.optimize.loops import Limits
from langevin_ppl.optimize.newton import aim, is_progress
from langevin_ppl.optimize.objective import Objective
from langevin_ppl.optimize.surface import Point, Surface

_GRADIENT_STEPS = 20
_STOCHASTIC_STEPS = 200


def _factor(axes: Axes) -> np.ndarray:
    """The whitening, padded so that holding a coordinate does not compile a new loop."""
    dimension, count = axes.basis.shape
    return np.pad(axes.curved, [(0, 0), (0, min(dimension - count, -count % 256))])


def gradient_round(surface: Surface, point: Point, axes: Axes) -> Point | None:
    """A few steps of gradient descent with backtracking."""
    limits = Limits(_GRADIENT_STEPS, aim(surface), np.inf, True)
    end, block = run_block(surface, _factor(axes), point, np.array([0.9]), limits)
    surface.evaluations += int(block.evaluations)
    if block.steps and is_progress(surface, point, end, axes):
        return surface.at(end.position)
    return None


class StochasticRound:
    """SGD with its gradients anchored to the full one at the round's start (SVRG).

    Plain SGD would need about 10⁸ passes over the data to come within 10⁻⁴ standard errors.
    """

    def __init__(self, objective: Objective, seed: int) -> None:
        self.batcher, self.boldness = Batcher(objective, None, None, seed), 0.25

    def __call__(self, surface: Surface, point: Point, axes: Axes) -> Point | None:
        factor, batcher = _factor(axes), self.batcher
        if not np.linalg.norm(point.gradient @ factor) > aim(surface):
            return None
        stiffest = batcher.smoothness(factor, point, 1.0)
        # A round goes about one Newton step: further, and its whitening would no longer fit.
        count = int(min(max(20 * stiffest, _STOCHASTIC_STEPS), batcher.block))
        size, weights = min(4 / count, 0.2 / stiffest), np.zeros(count)
        for _ in range(30):
            sizes = np.full(count, self.boldness * size)
            end = batcher.steps(
                factor, point.position, sizes, weights, anchor_gradient=point.gradient
            )
            surface.evaluations += -(-2 * count * batcher.size // batcher.count)
            trial = surface.at(end[0])
            if is_progress(surface, point, trial, axes):
                self.boldness = min(2 * self.boldness, 1.0)
                return trial
            self.boldness /= 4
        self.boldness = 0.25
        return None
