"""What draws are worth: their ESS, their errors, and whether chance explains those."""

import numpy as np
from arviz_stats.base import array_stats
from numpyro.diagnostics import effective_sample_size
from scipy import special

from benchmarks.jobs import Record
from benchmarks.target import TAIL, Answer, Samples, column, errors, judged, scalars

# A run is right within these, in the order of `errors`. They presume an ESS of 4,000.
LIMITS = np.array([[0.1], [0.1], [0.02], [0.02]])
# The chance that Monte Carlo error alone makes a run disagree with its answer.
LEVEL = 0.001


def is_broken(draws: np.ndarray) -> bool:
    return not np.isfinite(draws).all() or (np.ptp(draws, axis=1) == 0).any()


def least_ess(draws: np.ndarray) -> float:
    """The least bulk or tail ESS of `[chain, draw, scalar]`; zero if broken or frozen."""
    if is_broken(draws):
        return 0.0
    series = np.ascontiguousarray(np.moveaxis(draws, -1, 0))
    bulk = array_stats.ess(series, method="bulk")
    tail = array_stats.ess(series, method="tail", prob=(TAIL, 1 - TAIL))
    return float(np.nan_to_num(np.min([bulk, tail])))


def standard_errors(draws: np.ndarray) -> np.ndarray:
    """Of the statistics in `errors`. Each is an average, with its own variance and ESS."""
    count = draws.shape[0] * draws.shape[1]

    def of_block(x: np.ndarray) -> np.ndarray:
        z = (x - x.mean((0, 1))) / x.std((0, 1))
        low, high = np.quantile(z, [TAIL, 1 - TAIL], axis=(0, 1))
        series = np.stack([z, z**2 / 2, z <= low, z >= high], axis=2)
        # Stan's floor, since antithetic chains can give a negative estimate.
        time = np.maximum(count / effective_sample_size(series), 1 / np.log10(count))
        return series.std((0, 1)) * np.sqrt(time / count)

    return np.hstack([of_block(draws[..., at : at + 32]) for at in range(0, draws.shape[-1], 32)])


def varying(samples: Samples) -> Answer:
    """Every scalar that moves, but for the noise of a non-centred form."""
    moves = {k: np.ptp(scalars(x, {}), axis=(0, 1)) != 0 for k, x in samples.items()}
    return {
        site: {} if found.all() else {"take": np.flatnonzero(found).tolist()}
        for site, found in moves.items()
        if found.any() and not site.endswith("_z")
    }


def summarise(samples: Samples, scales: set[str]) -> Answer:
    answer = varying(samples)
    for site, known in answer.items():
        known |= {"log": True} if site in scales else {}
        x = scalars(samples[site], known)
        known |= {"mean": x.mean((0, 1)), "sd": x.std((0, 1), ddof=1)}
        known["q5"], known["q95"] = np.quantile(x, [TAIL, 1 - TAIL], axis=(0, 1))
        known["mcse_mean"], known["mcse_sd"] = known["sd"] * standard_errors(x)[:2]
    return answer


def score(samples: Samples, answer: Answer | None) -> Record:
    """`right` is by the fixed limits. `agrees` excuses an error that is no surprise at this ESS.

    `chance` is that of a miss by the run's and the answer's Monte Carlo errors, taken as Normal.
    """
    draws = judged(samples, answer or varying(samples))
    if answer is None:
        return {"ess": least_ess(draws)}
    found = errors(draws, answer)
    worst = {
        "mean_error": found[0].max(),
        "sd_error": found[1].max(),
        "tail_error": found[2:].max(),
    }
    result = worst | {"ess": least_ess(draws), "right": bool((found <= LIMITS).all())}
    if is_broken(draws):
        return result | {"agrees": False, "chance": 0.0}
    of_mean, of_sd = (column(answer, f"mcse_{x}", 0) / column(answer, "sd") for x in ("mean", "sd"))
    # A share of 5% has an SD of 0.22, and is taken to mix as the mean does.
    noise = np.hypot(standard_errors(draws), [of_mean, of_sd, 0.22 * of_mean, 0.22 * of_mean])
    z = found / noise
    return result | {
        "agrees": bool(((found <= LIMITS) | (z < -special.ndtri(LEVEL / 2 / z.size))).all()),
        "z": z[:2].max(),
        "chance": 1 - np.prod(1 - 2 * special.ndtr(-LIMITS / noise)),
    }
