"""Draws of directions, which must be on one turn before they are averaged."""

from dataclasses import replace

import numpy as np

from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.regression.results.by_term import redescribed


def gathered(draws: np.ndarray, turn: float) -> np.ndarray:
    """`[row, draw]` about each row's circular mean, which is within half a `turn` of zero."""
    centres = direction(np.exp(2j * np.pi / turn * draws).sum(1, keepdims=True), turn)
    return draws - turn * np.round((draws - centres) / turn)


def direction(resultants: np.ndarray, turn: float) -> np.ndarray:
    return np.angle(resultants) * turn / (2 * np.pi)


def on_one_turn(posterior: Posterior, X: np.ndarray, best: np.ndarray) -> Posterior:
    """A column of whole numbers fits as well with its coefficient a turn away, so such draws are
    brought to the turn of the `best`."""
    draws, whole = posterior.samples["coefficients"], np.flatnonzero(~(X % 1).any(0))
    turns = np.zeros_like(draws)
    turns[..., whole] = np.round((draws - best)[..., whole] / (2 * np.pi))
    if not turns.any():
        return posterior
    draws = draws - 2 * np.pi * turns
    terms = zip(posterior.diagnosis.table.index, np.moveaxis(draws, -1, 0), strict=False)
    # These draws are of no density, and a longer run's would not be moved.
    posterior = replace(posterior, density=None, positions=None, gradients=None, _continuation=None)
    return redescribed(posterior, posterior.samples | {"coefficients": draws}, dict(terms))
