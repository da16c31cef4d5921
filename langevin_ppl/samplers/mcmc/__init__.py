"""The bridge to `numpyro.infer.MCMC` and `Gibbs`."""
