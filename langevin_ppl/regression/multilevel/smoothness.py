"""The rough fit of a smooth's SD and lengthscales, on a grid that follows their posterior."""

import itertools

import numpy as np
from scipy import linalg

from langevin_ppl.regression.model.covariances import Penalty
from langevin_ppl.regression.multilevel.straightening import shape_of

_GRID = np.linspace(-3.0, 3.0, 7)
_WIDEST_STEP = 0.7


class Smoothness:
    """`root` is the diagonal matrix of the effects' SDs at the centre of `shape`."""

    def __init__(self, penalty: Penalty) -> None:
        self.penalty, self.steps = penalty, np.full(len(penalty.sd_names), _WIDEST_STEP)
        ranges = [penalty.likely_ranges.get(name, (0, np.inf)) for name in penalty.sd_names]
        self.limits = np.log(np.clip(np.array(ranges).T, 1e-300, None))
        self._move_to(np.log(penalty.scales[:-1]), np.inf)

    def _move_to(self, logs: np.ndarray, fall: float) -> None:
        self.logs = logs.clip(*self.limits)
        self.root = np.diag(self.penalty.spread(np.exp(self.logs)))
        falls = np.append(fall, np.full(len(logs) - 1, np.inf))
        self.shape = shape_of(np.exp(self.logs), self.steps, falls)

    def update(
        self, precision: np.ndarray, prior: np.ndarray, solution: np.ndarray, place: slice
    ) -> float:
        """From the data's and the prior's precision of the dense block, in which the smooth has
        this `place`. Returns how far it moved, in standard errors."""
        others = np.delete(np.arange(len(prior)), place)
        cross, rest = precision[others, place], (precision + prior)[np.ix_(others, others)]
        own = precision[place, place] - cross.T @ linalg.cho_solve(linalg.cho_factor(rest), cross)
        values, axes = np.linalg.eigh(own)
        own = (axes * values.clip(0)) @ axes.T
        pull = (own + prior[place, place]) @ solution[place]

        def log_evidence(logs: np.ndarray) -> float:
            sds = self.penalty.spread(np.exp(logs))
            try:
                lower = np.linalg.cholesky(np.eye(len(sds)) + sds[:, None] * own * sds)
            except np.linalg.LinAlgError:  # So large an SD that rounding outweighs the prior.
                return -np.inf
            scores = linalg.solve_triangular(lower, sds * pull, lower=True, check_finite=False)
            return scores @ scores / 2 - np.log(np.diag(lower)).sum()

        before, offsets = self.logs, np.array([*itertools.product(_GRID, repeat=len(self.logs))])
        grid = (before + self.steps * offsets).clip(*self.limits)
        logs = np.array([log_evidence(each) for each in grid]) + self.penalty.rough_log_prior(grid)
        # Squared, which centres a skewed posterior near its mode.
        weights = np.exp(2 * (logs - logs.max()))
        centre = np.average(grid, 0, weights)
        errors = np.sqrt(2 * np.average((grid - centre) ** 2, 0, weights))
        least = np.maximum(self.steps / 2, np.abs(centre - before) / 2)
        self.steps = np.clip(errors, least, None).clip(0.02, _WIDEST_STEP)
        self._move_to(centre, log_evidence(centre) - log_evidence(np.append(-np.inf, centre[1:])))
        return float(np.max(np.abs(self.logs - before) / self.steps))
