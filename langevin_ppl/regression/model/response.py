"""The response of some rows, with all that is known about how it was observed."""

from typing import Any, NamedTuple

import numpy as np

from langevin_ppl.regression.model.supports import Support


class Response(NamedTuple):
    """A value for each row, or None where the model has no such thing.

    Attributes:
        y: The response. If it is `censored`, an end of its interval.
        trials: Those of a binomial response, of which `y` is the successes.
        weights: How many times the row was observed.
        errors: Its known standard error. `precisions` divide the variance of its noise.
        censored: Whether it is known only to be above `low` and at most `high`.
        floor: With `ceiling`, the same for the values that could have been in the table at all.
    """

    y: Any = None
    trials: Any = None
    weights: Any = None
    errors: Any = None
    precisions: Any = None
    censored: Any = None
    low: Any = None
    high: Any = None
    floor: Any = None
    ceiling: Any = None

    @property
    def is_truncated(self) -> bool:
        return self.floor is not None or self.ceiling is not None

    def for_draws(self) -> "Response":
        """As columns, to go with `[row, draw]`. What a new row lacks is taken to add nothing."""
        blanks = {"trials": 0.0, "errors": 0.0, "precisions": 1.0}
        known = {name: x[:, None] for name, x in self._asdict().items() if x is not None}
        filled = {x: np.nan_to_num(known[x], nan=blanks[x]) for x in known.keys() & blanks}
        return Response(**known | filled)

    def interval(self, support: Support) -> tuple[Any, Any]:
        """Each row's response is above the first of these, and at most the second."""
        ends = support.below(self.y), self.y
        if self.censored is None:
            return ends
        low, high = open_ends(self.low, self.high)
        return np.where(self.censored, low, ends[0]), np.where(self.censored, high, ends[1])


def open_ends(low: Any, high: Any) -> tuple[Any, Any]:
    return -np.inf if low is None else low, np.inf if high is None else high
