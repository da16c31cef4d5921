"""Directions in unconstrained space, told in the model's own parameters."""

import numpy as np

from langevin_ppl.diagnostics.columns import scalar_names
from langevin_ppl.diagnostics.problem import listed
from langevin_ppl.optimize.search.hessian import HessianAxes
from langevin_ppl.optimize.search.oracle import Iterate, Oracle


def uneven(direction: np.ndarray) -> np.ndarray:
    """`direction` with irregular lengths, so that its effects on a site cannot cancel."""
    return direction * np.random.default_rng(0).uniform(1, 2, len(direction))


def standard_errors(
    oracle: Oracle, point: Iterate, axes: HessianAxes, steady: np.ndarray
) -> dict[str, np.ndarray]:
    """Each site's, by the delta method. Infinite where it moves with an axis that is not steady."""
    totals = {site: np.zeros((2, *x.shape)) for site, x in oracle.sites(point.position).items()}
    along_axes = oracle.each_site_slopes(point.position, axes.basis)
    for slopes, is_steady in zip(along_axes, steady, strict=True):
        for site, slope in slopes.items():
            totals[site][0 if is_steady else 1] += slope**2
    return {
        site: np.where(loose <= firm, np.sqrt(firm), np.inf)
        for site, (firm, loose) in totals.items()
    }


def latent_vector(oracle: Oracle, sites: dict[str, np.ndarray]) -> np.ndarray:
    """The entries of the sites that are not deterministic, in the model's order."""
    latent = oracle.density.sites.latent
    return np.concatenate([x.ravel() for site, x in sites.items() if site in latent])


def _latent_names(oracle: Oracle, sites: dict[str, np.ndarray]) -> np.ndarray:
    model = oracle.density.sites
    names = (scalar_names(site, sites[site].shape, model.labels) for site in model.latent)
    return np.array([name for each in names for name in each])


def marked(oracle: Oracle, masks: dict[str, np.ndarray]) -> str:
    """The parameters that `masks` marks, as a phrase."""
    names = _latent_names(oracle, masks)
    return listed(list(names[latent_vector(oracle, masks)]) or list(names))


def moving(oracle: Oracle, point: Iterate, direction: np.ndarray) -> str:
    """The parameters that change along `direction`, as a phrase."""
    slopes = oracle.site_slopes(point.position, uneven(direction))
    least = 1e-6 * abs(latent_vector(oracle, slopes)).max()
    return marked(oracle, {site: abs(slope) >= least for site, slope in slopes.items()})


def limits(oracle: Oracle, point: Iterate, travel: np.ndarray) -> tuple[list[str], list[str]]:
    """Phrases such as "tau → 0" for travel without end: the finite limits, and the infinite."""
    sites = [oracle.sites(point.position + share * travel) for share in (-1, 0, 0.25)]
    behind, here, ahead = (latent_vector(oracle, each) for each in sites)
    finite, infinite = [], []
    for index, name in enumerate(_latent_names(oracle, sites[0])):
        past, future = here[index] - behind[index], ahead[index] - here[index]
        if abs(past) <= 1e-6 * abs(here[index]):
            continue
        if abs(future) < 0.2 * abs(past):
            limit = 0 if abs(here[index]) < 0.01 * abs(past) else here[index]
            finite.append(f"{name} → {limit:.4g}")
        else:
            infinite.append(f"{name} → {'∞' if past > 0 else '−∞'}")
    return finite, infinite
