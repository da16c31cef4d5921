"""Bayesian regression from a formula and a table."""

from langevin_ppl.regression.conjugate import ExactPosterior, exact_posterior
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.fitting import regress

__all__ = ["ExactPosterior", "RegressionFit", "exact_posterior", "regress"]
