"""A NumPyro model as one log density over a flat vector, for samplers and optimisers alike."""

from langevin_ppl.density.gradients import BatchedPotential
from langevin_ppl.density.log_density import LogDensity
from langevin_ppl.density.potential import Density, hierarchy_of
from langevin_ppl.density.staging import Array, Randomness, namespace
from langevin_ppl.density.tracing import TracedFunction, trace_function
from langevin_ppl.density.values import site_values
