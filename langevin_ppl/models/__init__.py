"""Regression models in plain NumPyro. They run under any kernel, and by batches of rows."""

from langevin_ppl.models.generalized_linear import (
    linear_regression,
    logistic_regression,
    negative_binomial_regression,
    poisson_regression,
    robust_regression,
)

__all__ = [
    "linear_regression",
    "logistic_regression",
    "negative_binomial_regression",
    "poisson_regression",
    "robust_regression",
]
