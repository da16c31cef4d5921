"""Whether draws of a prediction or an effect bear summarising: all valid, and with a mean."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from langevin_ppl.diagnostics.tails import tail_index
from langevin_ppl.diagnostics.thresholds import RELIABLE_K
from langevin_ppl.errors import LangevinWarning

# With a smaller share of valid draws, these would be a corner of the posterior.
FEWEST_VALID = 0.5
_NO_VARIANCE = 0.5
# Under a tail without a variance, the draws span more SDs than this.
_LONG_RANGE = 9


@np.errstate(all="ignore")
def tail_indices(draws: np.ndarray, is_bounded: bool = False) -> np.ndarray:
    """For each row of `[quantity, draw]`, as for a parameter, or 0 if its tails are short."""
    indices, count = np.zeros(len(draws)), draws.shape[1]
    for row in () if is_bounded else np.flatnonzero(np.ptp(draws, 1) > _LONG_RANGE * draws.std(1)):
        distances = np.sort(abs(draws[row] - np.median(draws[row])))
        indices[row] = tail_index(distances[None], np.array([count]))[0][0]
    return np.nan_to_num(indices)


def has_no_mean(indices: np.ndarray) -> np.ndarray:
    """From here on, no affordable number of draws settles an average."""
    return indices > RELIABLE_K


def warn_of_doubts(invalid: np.ndarray, indices: np.ndarray, name: Callable[[Any], str]) -> None:
    """From each quantity's share of invalid draws and its tail index. `name` takes a mask."""
    texts = []
    if (some := invalid > 0).any():
        texts.append(
            f"For {name(some)}, up to {100 * invalid[some].max():.2g}% of the draws are outside "
            "the range of the link, and have no mean response. Summaries are of the others, and "
            "empty where those are the fewer. The log link has no such limit."
        )
    if (heavy := indices >= _NO_VARIANCE).any():
        texts.append(
            f"For {name(heavy)}, the tails are so heavy (tail index {indices[heavy].max():.2f}) "
            "that the mean and SD may not exist"
            + ", and where they cannot be estimated they are empty"
            * int(has_no_mean(indices).any())
            + ". Report the intervals, which are not affected, or the median of predict_draws."
        )
    for text in texts:
        warnings.warn(text, LangevinWarning, stacklevel=4)
