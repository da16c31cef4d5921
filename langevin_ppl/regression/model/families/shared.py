"""What rows of both tables have."""

import numpyro.distributions as dist

from langevin_ppl.regression.model import links
from langevin_ppl.regression.model.family import Parameter


def about(level: float, information: float = 0.5) -> Parameter:
    """A positive parameter whose order of size is hardly known."""
    return Parameter(lambda unit: dist.LogNormal(level, 3.0), level=level, information=information)


CHANCE = Parameter(lambda unit: dist.Beta(1.0, 1.0), links.LOGIT, information=0.15)
PRECISION, HURDLE = {"precision": about(2.0)}, {"zero_probability": CHANCE}
OF_ZEROS = {"unequal_zeros": ""}
PAST_A_HURDLE = "Coefficients are effects on the {scale} of the size of {response}, zeros aside."
