"""Fit the stages that follow the whitening, each to the draws as the stage before leaves them."""

from contextlib import suppress

from langevin_ppl.density.hierarchy import Hierarchy
from langevin_ppl.samplers.adaptation.straightening_fit import fit_curves
from langevin_ppl.samplers.adaptation.warp_fit import fit_warp
from langevin_ppl.samplers.maps import Curves, Reparameterization, to_sampler
from langevin_ppl.samplers.steps import Point

# LinAlgError is a ValueError, and SciPy's least squares raises either.
_FAILURES = ValueError, RuntimeError


def fit_bends(
    hierarchy: Hierarchy, chosen: Reparameterization, white: Point
) -> tuple[Reparameterization, Point]:
    """`chosen` with its curves and warp refitted, and the `[row, chain, ...]` draws under those.

    A stage that cannot be fitted is left out.
    """
    if chosen.curves is not None:
        curves = Curves.identity(tuple(chosen.curves.coordinates))
        with suppress(*_FAILURES):
            curves = fit_curves(white, curves.coordinates, hierarchy.top)
        chosen = chosen._replace(curves=curves)
        white = to_sampler(hierarchy, Reparameterization(curves=curves), white)
    if chosen.warp is not None:
        warp = chosen.warp.idle()
        with suppress(*_FAILURES):
            warp = fit_warp(white) or warp
        chosen = chosen._replace(warp=warp)
        white = to_sampler(hierarchy, Reparameterization(warp=warp), white)
    return chosen, white
