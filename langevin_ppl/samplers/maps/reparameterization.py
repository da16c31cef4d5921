"""The whole map from the sampler's coordinates y to the model's, and states carried both ways.

    y → warp → straightened scales → whitened effects → x

Each stage is triangular and its Jacobian is included, so any map gives the same posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl.density import Array, BatchedPotential, Density, hierarchy_of, namespace
from langevin_ppl.density.gradients import potential_at
from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.optimize.effects.host import carried, whitened_potential, whitened_states
from langevin_ppl.optimize.effects.whitening import Whitening, colour
from langevin_ppl.optimize.search.quasi_newton import Evaluate
from langevin_ppl.samplers.maps.straightening import Curves
from langevin_ppl.samplers.maps.warp import Warp

# Positions, with U and ∇U there.
State = tuple[Array, Array, Array]
# A named tuple with the fields `position`, `energy` and `gradient`.
Draws = TypeVar("Draws")


class Reparameterization(NamedTuple):
    """What warm-up learns of each stage."""

    whitening: Whitening | None = None
    curves: Curves | None = None
    warp: Warp | None = None

    def hierarchy_for(self, density: Density) -> Hierarchy:
        """The model is searched for levels only if this map whitens them."""
        return hierarchy_of(density) if self.whitening else Hierarchy()

    def position(self, hierarchy: Hierarchy, mapped: Array) -> tuple[Array, Array]:
        """x at one y, and the log of the Jacobian determinant."""
        log_jacobian = 0.0
        for stage in _stages(self, mapped):
            mapped, term = stage.bend(mapped)
            log_jacobian += term
        if not self.whitening:
            return mapped, log_jacobian
        position, term = colour(hierarchy, self.whitening, mapped)
        return position, log_jacobian + term

    def mapped(self, hierarchy: Hierarchy, log_density: Callable[[Array], Array]) -> Any:
        """The log density of y, from that of x."""
        return MappedDensity(self, hierarchy, log_density) if any(self) else log_density

    def scale_mixtures(self, density: Density) -> list[str]:
        """The whitened sites that are Normal given their parents, which set their tails."""
        hierarchy = self.hierarchy_for(density)
        groups = (x for x in hierarchy.levels if not x.is_fixed)
        return [x.place.name for x in groups if x.is_normal]

    def sites(self, density: Density) -> dict[str, list[str]]:
        """The sites that each stage changes, for the stages that change any."""
        layout, levels = density.layout, self.hierarchy_for(density).levels
        changed = {
            "whitened": [x.place.start for x in levels if not x.is_fixed],
            "straightened": self.curves.coordinates[self.curves.bent] if self.curves else [],
            "rescaled": np.flatnonzero(self.warp.slope) if self.warp else [],
        }
        starts = [part.start for part in layout.slices.values()]
        owners = {k: np.unique(np.searchsorted(starts, v, "right") - 1) for k, v in changed.items()}
        return {k: [layout.names[x] for x in found] for k, found in owners.items() if len(found)}


IDENTITY = Reparameterization()


@dataclass(frozen=True, eq=False)
class MappedDensity:
    """A log density in the sampler's coordinates, inside a trace."""

    chosen: Reparameterization
    hierarchy: Hierarchy
    log_density: Callable[[Array], Array]

    def potential(self, mapped: Array) -> tuple[Array, Array, State]:
        """U and ∇U at y, and the model's own state, which the chain rule gives on the way."""
        forward = partial(self.chosen.position, self.hierarchy)
        (position, log_jacobian), pull_back = jax.vjp(forward, mapped)
        energy, gradient = potential_at(self.log_density, position)
        (pulled,) = pull_back((gradient, -jnp.ones_like(log_jacobian)))
        return energy - log_jacobian, pulled, (position, energy, gradient)


def to_sampler(hierarchy: Hierarchy, chosen: Reparameterization, draws: Draws) -> Draws:
    """Draws in the sampler's coordinates, from those in the model's. It runs on the host."""
    state = _state(draws)
    if chosen.whitening:
        state = whitened_states(hierarchy, chosen.whitening, *state)
    return _with_state(draws, _straightened(chosen, state))


def model_positions(hierarchy: Hierarchy, chosen: Reparameterization, mapped: Array) -> Array:
    """x at each y, on the host."""
    white = _bent(chosen, mapped)
    if not chosen.whitening:
        return white
    return carried(hierarchy, chosen.whitening, white, in_model=False).position


def mapped_potential(potential: BatchedPotential, chosen: Reparameterization) -> Evaluate:
    """U and ∇U in the sampler's coordinates, for a batch of positions in those."""
    whitened = whitened_potential(potential, chosen.whitening) if chosen.whitening else potential

    def evaluate(mapped: Array) -> tuple[Array, Array]:
        white = _bent(chosen, mapped)
        return _straightened(chosen, (white, *whitened(white)))[1:]

    return evaluate if any(chosen) else potential


def _bent(chosen: Reparameterization, mapped: Array) -> Array:
    with np.errstate(all="ignore"):
        for stage in _stages(chosen, mapped):
            mapped = stage.bend(mapped)[0]
    return mapped


def _straightened(chosen: Reparameterization, state: Any) -> Any:
    with np.errstate(all="ignore"):
        for stage in _stages(chosen, state)[::-1]:
            state = stage.straightened(*state)
    return state


def _stages(chosen: Reparameterization, state: Any) -> list[Warp | Curves]:
    warp = chosen.warp
    is_idle = warp is None or (namespace(warp, state) is np and not warp.slope.any())
    return [stage for stage in (None if is_idle else warp, chosen.curves) if stage is not None]


def _state(draws: Any) -> Any:
    return draws.position, draws.energy, draws.gradient


def _with_state(draws: Any, state: Any) -> Any:
    return draws._replace(position=state[0], energy=state[1], gradient=state[2])
