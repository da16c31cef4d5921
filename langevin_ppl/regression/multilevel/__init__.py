"""Fit a regression with group terms: coordinates for the sampler, and the Laplace fit."""
