"""Are the 5% tails as long as the gradient says they must be? A missed neck shows here.

For any smooth density, integration by parts gives E[∂U/∂x · (x − q)₊] = P(x > q). The ratio of
the two sides is 1 for exact draws, and below 1 if the chains turn back before the tail has ended.
"""

import numpy as np

TAIL = 0.05
_BATCHES = 32
# The SD of x(x − q) in a standard Normal's tail, where its mean is 1.
_NORMAL_SPREAD = 1.13


def tail_ratios(draws: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """That ratio and its standard error for the lower and upper tail of `[chain, draw]`.

    `slopes` is the derivative of U along any fixed direction that moves the scalar at rate 1.
    """
    low, high = np.quantile(draws, (TAIL, 1 - TAIL))
    beyond = np.stack([np.minimum(draws - low, 0), np.maximum(draws - high, 0)]).reshape(2, -1)
    terms = (slopes.ravel() * beyond - (beyond != 0)) / TAIL
    batches = np.array([part.mean(1) for part in np.array_split(terms, _BATCHES, axis=1)])
    ratios, errors = 1 + batches.mean(0), batches.std(0, ddof=1) / np.sqrt(_BATCHES)
    # A tail that is short by chance shows too small an error. So the least is that of a Normal's,
    # whose ratio is nearly a Gamma variable with a Normal cube root (Wilson and Hilferty 1931).
    root = np.cbrt(ratios.clip(0, 1))
    least = _NORMAL_SPREAD / np.sqrt(TAIL * draws.size) * (1 + root + root**2) / 3
    return ratios, np.maximum(errors, least)
