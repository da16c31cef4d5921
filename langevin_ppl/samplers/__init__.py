"""Langevin kernels for `numpyro.infer.MCMC`."""

from langevin_ppl.samplers.kernels import MALA, SGLD, ULA, Langevin

__all__ = ["MALA", "SGLD", "ULA", "Langevin"]
