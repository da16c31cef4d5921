"""Gradient descent and SGD for `fit_map`, in rounds that are each whitened afresh."""

import numpy as np

from langevin_ppl.optimize.objective import Objective
from langevin_ppl.optimize.search.hessian import HessianAxes
from langevin_ppl.optimize.search.newton import aim, is_progress
from langevin_ppl.optimize.search.oracle import Iterate, Oracle
from langevin_ppl.optimize.textbook.batching import Batcher
from langevin_ppl.optimize.textbook.descent import run_block
from langevin_ppl.optimize.textbook.loops import Limits

_GRADIENT_STEPS = 20
_STOCHASTIC_STEPS = 200


def _factor(axes: HessianAxes) -> np.ndarray:
    """The whitening, padded so that holding a coordinate does not compile a new loop."""
    dimension, count = axes.basis.shape
    return np.pad(axes.curved, [(0, 0), (0, min(dimension - count, -count % 256))])


def gradient_round(oracle: Oracle, point: Iterate, axes: HessianAxes) -> Iterate | None:
    """A few steps of gradient descent with backtracking."""
    limits = Limits(_GRADIENT_STEPS, aim(oracle), np.inf, True)
    end, block = run_block(oracle, _factor(axes), point, np.array([0.9]), limits)
    oracle.evaluations += int(block.evaluations)
    if block.steps and is_progress(oracle, point, end, axes):
        return oracle.at(end.position)
    return None


class StochasticRound:
    """SGD with its gradients anchored to the full one at the round's start (SVRG).

    Plain SGD would need about 10⁸ passes over the data to come within 10⁻⁴ standard errors.
    """

    def __init__(self, objective: Objective, seed: int) -> None:
        self.batcher, self.boldness = Batcher(objective, None, None, seed), 0.25

    def __call__(self, oracle: Oracle, point: Iterate, axes: HessianAxes) -> Iterate | None:
        factor, batcher = _factor(axes), self.batcher
        if not np.linalg.norm(point.gradient @ factor) > aim(oracle):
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
            oracle.evaluations += -(-2 * count * batcher.size // batcher.count)
            trial = oracle.at(end[0])
            if is_progress(oracle, point, trial, axes):
                self.boldness = min(2 * self.boldness, 1.0)
                return trial
            self.boldness /= 4
        self.boldness = 0.25
        return None
