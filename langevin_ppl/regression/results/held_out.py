"""Score a posterior and its point estimates on rows that they have not seen."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from langevin_ppl.inference.results.held_out import score_table
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.results.predictive import Mixture, log_mean_exp

# A distribution function is slow, and its mean needs fewer draws than that of a density.
_DRAWS_FOR_COVERAGE = 200


@np.errstate(all="ignore")
def held_out_scores(mixtures: Mapping[str, Mixture], data: Observations) -> pd.DataFrame:
    """A point estimate is a mixture of one draw. Differences are from the first."""
    scores, below, up_to = np.empty((3, len(mixtures), len(data.y)))
    for at, mixture in enumerate(mixtures.values()):
        for block, eta in mixture.linear_predictors(data):
            scores[at, block] = log_mean_exp(mixture.log_likelihood(data.take(block), eta))
        fewer = mixture.thinned(min(mixture.num_draws, _DRAWS_FOR_COVERAGE))
        for block, eta in fewer.linear_predictors(data):
            below[at, block], up_to[at, block] = np.mean(fewer.shares(data.take(block), eta), 2)
    return score_table(list(mixtures), scores, below, up_to)
