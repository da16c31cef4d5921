"""Bayesian regression from a formula and a table."""

from langevin_ppl.regression.comparing import compare_models
from langevin_ppl.regression.conjugate import ExactPosterior, exact_posterior
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.fitting import regress
from langevin_ppl.regression.results.model_checks import Misfit, ModelChecks

__all__ = [
    "ExactPosterior",
    "Misfit",
    "ModelChecks",
    "RegressionFit",
    "compare_models",
    "exact_posterior",
    "regress",
]
