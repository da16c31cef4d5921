"""Bayesian regression from a formula and a table."""

from langevin_ppl.regression.conjugate import ExactPosterior, exact_posterior
from langevin_ppl.regression.fitting import regress
from langevin_ppl.regression.result import RegressionFit

__all__ = ["ExactPosterior", "RegressionFit", "exact_posterior", "regress"]
