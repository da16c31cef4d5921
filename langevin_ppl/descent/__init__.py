"""`gradient_descent` and `stochastic_gradient_descent`, which `langevin_ppl.optimize` exports.

They take a formula, so they stand above `regression`. The algorithms are in `optimize.textbook`.
"""
