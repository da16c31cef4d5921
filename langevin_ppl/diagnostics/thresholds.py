"""The limits that a run is held to. They allow for chance, which grows with the scalars tested."""

import math

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.screening import MEASURED_SCALARS
from langevin_ppl.diagnostics.tails import effective_tail_draws, unseen_sd

UNSETTLED_R_HAT = 1.1
_R_HAT_FALSE_ALARM_RATE = 0.01
_USUAL_ESS = 1000
# From this ESS up, a mean or an SD may be uncertain by a third of the 0.1 SD that is promised.
_PRECISE_ESS = 4000
_PRECISE_ERROR = 0.035
# A Normal's tail index comes out near 0, and an exponential's near 0.15.
_LONG_TAIL = 0.12
# A run that has missed the rare values also understates the tail that they lie in.
_UNSEEN_MARGIN = 1.2


def rank_ess(table: pd.DataFrame) -> np.ndarray:
    """The smaller of each scalar's bulk and tail ESS."""
    return np.minimum(table["ess_bulk"].to_numpy(), table["ess_tail"].to_numpy())


def _expected_ess(target_ess: float | None) -> float:
    return float(np.clip(target_ess or _USUAL_ESS, 100, _USUAL_ESS))


def r_hat_limits(table: pd.DataFrame, num_chains: int, target_ess: float | None) -> np.ndarray:
    """Per scalar: 1.01, or the R-hat that chance gives the worst of so many, up to 1.05.

    For m settled half chains, R̂² - 1 is distributed as m χ²(m - 1) / ((m - 1) ESS).
    """
    from scipy.special import chdtri

    halves = 2 * num_chains
    chance = chdtri(halves - 1, _R_HAT_FALSE_ALARM_RATE / (2 * len(table))) / (halves - 1)
    # Chains that disagree lower the measured ESS, which must not raise their own limit.
    ess = np.fmax(rank_ess(table), _expected_ess(target_ess))
    return np.clip(np.sqrt(1 + halves * chance / ess), 1.01, 1.05)


def ess_floor(num_scalars: int, target_ess: float | None) -> float:
    """The least ESS at which the other checks mean something: 400, less among many scalars.

    An ESS is itself an estimate, and the lowest of thousands is far below the true value.
    """
    usual = min(400.0, max(target_ess or math.inf, 100.0))
    return usual / max(1.0, num_scalars / 10) ** 0.1


def ess_goal(num_scalars: int, target_ess: float) -> float:
    """What counts as reaching the target. A sampler stops on the slowest few of many scalars."""
    return target_ess if num_scalars <= MEASURED_SCALARS else 0.75 * target_ess


def tail_indices(table: pd.DataFrame) -> np.ndarray:
    """Each tail index, less what chance adds to the largest among the long-tailed scalars."""
    from scipy.special import ndtri

    index = table["tail_index"].to_numpy()
    luck = ndtri(1 - 1 / (max(np.sum(index > _LONG_TAIL), 1) + 1))
    return index / (1 + luck / np.sqrt(effective_tail_draws(table["ess_tail"].to_numpy())))


def moment_errors(table: pd.DataFrame) -> np.ndarray:
    """How uncertain each scalar's mean or SD is, whichever is worse, in SDs."""
    measured = np.maximum(table["mcse_mean"], table["mcse_sd"]) / table["sd"]
    unseen = unseen_sd(
        tail_indices(table), table["tail_reach"].to_numpy(), table["ess_tail"].to_numpy()
    )
    return np.fmax(measured.fillna(math.inf).to_numpy(), _UNSEEN_MARGIN * unseen)


def moment_limits(table: pd.DataFrame, target_ess: float | None) -> np.ndarray:
    """The `moment_errors` allowed: 0.035 at an ESS of 4,000 or more, and more for a lower aim."""
    aim = np.full(len(table), target_ess) if target_ess else rank_ess(table)
    shortfall = _PRECISE_ESS / np.clip(aim, _expected_ess(target_ess), _PRECISE_ESS)
    long_tailed = max(np.sum(table["tail_index"].to_numpy() > _LONG_TAIL), 1)
    return _PRECISE_ERROR * shortfall**0.6 * long_tailed**0.05
