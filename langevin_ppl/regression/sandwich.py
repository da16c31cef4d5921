"""Honest intervals from a working likelihood, which finds a quantile and describes no data.

Its curvature H is not the variance J of its scores, so its posterior is as a rule too narrow. The
draws are stretched to the covariance Σ + Σ (J − H) Σ, which without a prior is the sandwich of
Yang, Wang and He (2016). Stein's identity gives H from the draws, so no density is estimated.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.results.by_term import redescribed
from langevin_ppl.regression.results.predictive import Mixture

# A run that has hardly moved would give any rate at all.
_LEAST_RATE = 0.01


def _by_rows(mixture: Mixture, data: Observations) -> Iterator[tuple[np.ndarray, ...]]:
    """Blocks of rows: eta less its mean, and the scores, each `[row, draw]`; and the counts."""
    for block, eta in mixture.linear_predictors(data):
        rows = data.take(block)
        own, scores = map(mixture.family.of_the_mean, (eta, mixture.scores(rows, eta)))
        yield own - own.mean(1, keepdims=True), np.nan_to_num(scores), rows.counts


@np.errstate(all="ignore")
def learning_rate(mixture: Mixture, data: Observations) -> float:
    """The power of the likelihood at which it is as sure as it should be: tr(ΣH) / tr(ΣJ).

    Stretching draws cannot undo the noise that too sure a likelihood has taken for group effects
    or for bends, so such a model is sampled again at this power.
    """
    claimed, actual = sum(
        np.array([-(eta * scores).mean(1), eta.var(1) * (scores**2).mean(1)]) @ counts
        for eta, scores, counts in _by_rows(mixture, data)
    ) + np.zeros(2)
    return float(np.clip(np.nan_to_num(claimed / actual, nan=1.0), _LEAST_RATE, 1))


def stretch(white: np.ndarray, mixture: Mixture, data: Observations, rate: float) -> np.ndarray:
    """The matrix that widens `white`, the mixture's draws of some parameters at unit covariance.

    It narrows no direction, since ties in the response would have it narrow them to nothing.
    """
    excess = np.zeros((white.shape[1],) * 2)
    for eta, scores, counts in _by_rows(mixture, data):
        moves, pulls = eta @ white / len(white), rate * scores @ white / len(white)
        variances = rate**2 * (scores**2).mean(1, keepdims=True)
        excess += (counts * moves.T) @ (variances * moves + pulls)
    values, axes = np.linalg.eigh((excess + excess.T) / 2)
    return (axes * np.sqrt(1 + values.clip(0))) @ axes.T


def widened(
    posterior: Posterior,
    effects: Mapping[str, np.ndarray],
    mixture: Mixture,
    data: Observations,
    rate: float = 1.0,
) -> tuple[Posterior, dict[str, np.ndarray]]:
    """With the coefficients and smooths stretched. Group effects follow by their regression on
    those. The `mixture` has the same draws, without their burn-in."""
    start, coefficients = posterior.diagnosis.burn_in, posterior.samples["coefficients"]
    smooths = (x[:, :, 0] for x in effects.values() if x.shape[2] == 1)

    def kept(draws: np.ndarray) -> np.ndarray:
        return draws[:, start:].reshape(mixture.num_draws, -1)

    joined = np.concatenate([coefficients, *smooths], axis=-1)
    if not (np.ptp(kept(joined), axis=0) > 0).all():  # Stuck or not finite, as the verdict says.
        return posterior, dict(effects)
    joined = (joined - kept(joined).mean(0)) / kept(joined).std(0)
    _, sizes, axes = np.linalg.svd(kept(joined) / np.sqrt(mixture.num_draws), full_matrices=False)
    white = joined @ axes[sizes > 1e-10].T / sizes[sizes > 1e-10]
    moves = white @ stretch(kept(white), mixture, data, rate) - white

    def moved(draws: np.ndarray) -> np.ndarray:
        slopes = kept(white).T @ (kept(draws) - kept(draws).mean(0)) / mixture.num_draws
        return draws + (moves @ slopes).reshape(draws.shape).astype(draws.dtype)

    samples = posterior.samples | {"coefficients": (coefficients := moved(coefficients))}
    terms = zip(posterior.diagnosis.table.index, np.moveaxis(coefficients, -1, 0), strict=False)
    # These draws are of no density, and a longer run's would not be stretched.
    posterior = replace(posterior, density=None, positions=None, gradients=None, _continuation=None)
    return redescribed(posterior, samples, dict(terms)), {k: moved(x) for k, x in effects.items()}
