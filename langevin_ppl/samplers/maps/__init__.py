"""The reparameterisation: a change of coordinates under which the posterior is more Gaussian."""

from langevin_ppl.optimize.effects.whitening import Whitening
from langevin_ppl.samplers.maps.reparameterization import (
    IDENTITY,
    MappedDensity,
    Reparameterization,
    mapped_potential,
    model_positions,
    to_sampler,
)
from langevin_ppl.samplers.maps.straightening import Curves
from langevin_ppl.samplers.maps.warp import Warp
