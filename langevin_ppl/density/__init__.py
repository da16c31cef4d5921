"""A NumPyro model as one log density over a flat vector, for samplers and optimisers alike."""

from langevin_ppl.density.log_density import LogDensity
from langevin_ppl.density.tracing import TracedFunction, trace_function

__all__ = ["LogDensity", "TracedFunction", "trace_function"]
