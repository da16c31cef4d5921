"""Every number that decides whether a posterior is trusted, with its reason.

The promise is that a trusted mean is within 0.1 SD, a trusted SD within 10%, and the share beyond
a 5% or 95% quantile within 0.02. About half of that is allowed for step-size bias, and the rest
for Monte Carlo error. After changing a number here, run `python -m benchmarks accuracy`.
"""

import math

import numpy as np
import scipy

# Enough draws

# Half a chain needs four draws for an autocorrelation to exist.
FEWEST_DRAWS = 8
# Half a chain must be long enough for its absence from the median to mean something.
FEWEST_DRAWS_FOR_BURN_IN = 20
# Below this, R-hat and the standard errors are themselves too rough to go by.
LEAST_ESS = 400.0
# The default target, at which the limits that allow for chance are set.
_USUAL_ESS = 1000
# A sampler measures up to this many scalars to decide when to stop. Of more, the slowest.
MEASURED_SCALARS = 48
# Draws whose autocorrelation is within this lose little by being taken as independent.
NEARLY_INDEPENDENT = 0.1


def ess_floor(num_scalars: int, target_ess: float | None) -> float:
    """`LEAST_ESS`, or less among many scalars: the lowest of many estimates is below the truth."""
    usual = min(LEAST_ESS, max(target_ess or math.inf, 100.0))
    return usual / max(1.0, num_scalars / 10) ** 0.1


def ess_goal(num_scalars: int, target_ess: float) -> float:
    """What counts as reaching the target. A sampler stops on the slowest few of many scalars."""
    return target_ess if num_scalars <= MEASURED_SCALARS else 0.75 * target_ess


def _expected_ess(target_ess: float | None) -> float:
    return float(np.clip(target_ess or _USUAL_ESS, 100, _USUAL_ESS))


# Settled chains

# Above this, chains are not merely noisy: they sample different distributions.
UNSETTLED_R_HAT = 1.1
# Chains are in separate modes if each has this ESS alone, and their means are so many SDs apart.
SETTLED_CHAIN_ESS, MODE_DISTANCE = 15, 3.0
# The shares of healthy runs that may be doubted by chance, however many scalars they have.
_R_HAT_FALSE_ALARM_RATE, BURN_IN_FALSE_ALARM_RATE = 0.01, 0.005
# A correlation matrix's diagonal is a sum of rounded squares, so it strays a few floats from 1.
ROUNDING_STEPS = 16


def r_hat_limits(ess: np.ndarray, num_chains: int, target_ess: float | None) -> np.ndarray:
    """Per scalar: 1.01, or the R-hat that chance gives the worst of so many, up to 1.05.

    For m settled half chains, R̂² - 1 is distributed as m χ²(m - 1) / ((m - 1) ESS).
    """
    halves = 2 * num_chains
    chance = scipy.special.chdtri(halves - 1, _R_HAT_FALSE_ALARM_RATE / (2 * len(ess))) / (
        halves - 1
    )
    # Chains that disagree lower the measured ESS, which must not raise their own limit.
    ess = np.fmax(ess, _expected_ess(target_ess))
    return np.clip(np.sqrt(1 + halves * chance / ess), 1.01, 1.05)


# Precise moments

# From this ESS up, a mean or an SD may be uncertain by a third of the 0.1 SD that is promised.
_PRECISE_ESS, _PRECISE_ERROR = 4000, 0.035
# A Normal's tail index comes out near 0, and an exponential's near 0.15.
LONG_TAIL = 0.12
# With a kurtosis below this, moments are about as well known as a Normal's.
LONG_KURTOSIS = 4.5
# The log of a scale falls off exponentially towards zero. Near the bulk that can pass for a power
# tail of index 0.4, and this index gives what such a tail really holds beyond the draws.
LOG_SCALE_TAIL = 0.25
# A run that has missed the rare values also understates the tail that they lie in.
UNSEEN_MARGIN = 1.2


def moment_limits(ess: np.ndarray, long_tailed: int, target_ess: float | None) -> np.ndarray:
    """The uncertainty allowed, in SDs: more for a lower aim, and among many long tails."""
    aim = np.full(len(ess), target_ess) if target_ess else ess
    shortfall = _PRECISE_ESS / np.clip(aim, _expected_ess(target_ess), _PRECISE_ESS)
    return _PRECISE_ERROR * shortfall**0.6 * max(long_tailed, 1) ** 0.05


# Step-size bias, from a coupled run at half the step

# A mean may be off by this many posterior SDs, and an SD by this share.
BIAS_LIMIT = 0.05
# An error in the share of a 5% tail counts this many times: its limit is 0.0125.
TAIL_WEIGHT = 4.0
# Above this kurtosis, a bounded or deterministic site is judged by its quantiles.
HEAVY_KURTOSIS = 15.0
# The chance that noise alone lifts any one of a run's estimates past its allowance.
BIAS_FALSE_ALARM_RATE = 0.05
# An estimate above the limit is "large" only if this much is left once chance is taken off.
PROVEN_BIAS = 0.4 * BIAS_LIMIT
# One that would break the promise is "unclear" already at this share of the allowance for chance.
ALARMING_BIAS, ALARMING_SHARE_OF_CHANCE = 2 * BIAS_LIMIT, 0.8
# The check may stop once a large bias is known to this share, or all are surely below this.
SETTLED_RELATIVE_NOISE, SETTLED_SMALL_BIAS = 0.08, 1.2 * BIAS_LIMIT


def bias_noise_limit(ess: float) -> float:
    """A check noisier than this rules nothing out. It need not be sharper than the run itself."""
    return max(0.04, 2.5 / math.sqrt(max(ess, LEAST_ESS)))


# Step-size bias, from the steps' own errors. On the targets in benchmarks/targets,
# bias nears its limit only beyond these, so within them the coupled run is left out.

SAFE_ACCUMULATED_ERROR = 0.15
SAFE_REFUSED = 0.002
# Coarser rounding of the energy would hide the errors.
SAFE_ROUNDING = 0.1
# A known widening must leave part of the limit for what is not known.
SAFE_WIDENING = 0.7 * BIAS_LIMIT
# Errors have heavy tails, and fewer steps would miss them.
FEWEST_STEPS = 400
# The mean squared error of a step, over all coordinates, below which the accept test is left off.
# No statistic's bias has been seen above 0.16 SD times its root, so this allows 0.016 SD.
NEGLIGIBLE_ERROR = 0.01
# The test costs about as much as a step that is shorter by this factor.
COST_OF_TEST = 0.75

# Audits against the density itself

# A jump of this size in the log density can move a mean by 0.04 SD.
LEAST_JUMP = 0.1
# How much stiffer than usual a tail must be to count as a neck. Centred hierarchies that are
# sampled wrongly show 4 and more, and harmless ones up to 2. A wall can show 3, on the short side
# of the draws, so a side that is shorter than `NECK_SKEW` of the other needs the higher figure.
LEAST_NECK, CLEAR_NECK, NECK_SKEW = 2.5, 8.0, 0.95
# Either would use up the half of the promise that is left for bias.
UNSEEN_VARIANCE, UNSEEN_MASS = 0.1, 0.02
# Stein's ratio is 1 for exact draws. Its errors are skewed, and there are many tails.
SHORT_TAIL, SHORT_TAIL_ERRORS = 0.75, 4.0
# After so many divergences, no further work mends a verdict.
HOPELESS_DIVERGENCES = 200

# The sampler's own findings

# NUTS's threshold for a divergence.
DIVERGENT_ENERGY = 1000.0
# A chain is stuck after so many refusals in a row: with the accept test, or while its unadjusted
# step is halved at each. It enters such a region as seldom as it leaves it.
STUCK_STEPS, STUCK_HALVINGS = 40, 12
# The gap between neighbouring floats, in conditional SDs, at which it alone breaks the promise.
COARSEST_GRID = 0.1
# Rounding of the log density at which an accept test decides by noise.
LARGEST_ROUNDING = 0.15
# A mode matters if leaving it out would move a mean or a variance by this share.
SIGNIFICANT_MODE = 0.01

# "The MAP is enough": differences that would not change what a reader concludes

# A shift in posterior SDs, and a ratio of a standard error to the posterior SD.
SHIFT_LIMIT, WIDTH_LIMIT = 0.3, 1.2
# On held-out data: a loss of log score for each value, and of an interval's coverage.
SCORE_LIMIT, COVERAGE_LIMIT = 0.01, 0.03
# Closer to a limit than this the answer is "borderline": in Monte Carlo standard errors, and on
# held-out data as a share of the limit. A yes and a no then lie six errors apart.
BORDERLINE_ERRORS, BORDERLINE_SHARE = 3.0, 0.25

# A regression's model

# Data from a right prior are this extreme once in 1,000 fits.
PRIOR_CONFLICT = 1e-3
# Above this Pareto k, importance sampling cannot stand in for leaving a row out.
RELIABLE_K = 0.7
# The rate of false alarms of each check of a regression's model. At most five apply to a family.
MISFIT = 0.008
# With rows enough any model is wrong, so a fault must also be large enough to matter: a ratio of
# variances, a ratio of SDs, the mean less the median in SDs, that of a t with 10 degrees of
# freedom, and a shift of the coefficients in SDs.
OVERDISPERSION, SPREAD_RATIO, SKEW, EXCESS_KURTOSIS, INFLUENTIAL_SHIFT = 1.2, 1.3, 0.08, 1.0, 1.0
# Likewise a ratio of odds, and the variance of the groups' slopes over that expected.
SHARE_ODDS, SLOPE_VARIANCE = 1.25, 1.2
# The same for the distance of a survival curve from Kaplan and Meier's, and the correlation of
# neighbours' residuals along a smooth.
SURVIVAL_GAP, NEIGHBOURS = 0.03, 0.05

# An estimate that a finer integral would move by more standard errors than this is "inexact".
INTEGRAL_LIMIT = 0.25
