"""Which sites a run keeps. The latent ones that it does not keep are still judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from langevin_ppl.density import LogDensity
from langevin_ppl.density.inspection import Sites
from langevin_ppl.density.values import unconstrained_values
from langevin_ppl.diagnostics.columns import scalar_names
from langevin_ppl.diagnostics.diagnosis import scalar_positions
from langevin_ppl.diagnostics.screening import slowest_columns
from langevin_ppl.inference.results.posterior import Posterior

_SLOWEST, _JUDGED = "slowest of the rest", 40


def needed_sites(sites: Sites, kept: Sequence[str] | None) -> list[str]:
    return [x for x in sites.reported if kept is None or x in kept or x in sites.latent]


@dataclass(frozen=True)
class Judged:
    """The draws that a verdict reads: the kept sites, and the slowest scalars of the others."""

    samples: dict[str, np.ndarray]
    sites: Sites

    @classmethod
    def of(
        cls, values: Mapping[str, np.ndarray], sites: Sites, kept: Sequence[str] | None
    ) -> "Judged":
        dropped = [x for x in sites.latent if kept is not None and x not in kept and values[x].size]
        samples = {site: x for site, x in values.items() if site not in dropped}
        if not dropped:
            return cls(samples, sites)
        parts = [values[site].reshape(*values[site].shape[:2], -1) for site in dropped]
        places, samples[_SLOWEST] = slowest_columns(parts, _JUDGED)
        names = [y for x in dropped for y in scalar_names(x, values[x].shape[2:], sites.labels)]
        labels = sites.labels | {_SLOWEST: tuple(names[at] for at in places)}
        return cls(samples, replace(sites, latent=(*sites.latent, _SLOWEST), labels=labels))

    def unconstrained(self, density: LogDensity, positions: np.ndarray) -> dict[str, np.ndarray]:
        """For the check of moments, which spares the scalars whose moments nobody will read."""
        free = unconstrained_values(density, positions, self.samples)
        return free | ({_SLOWEST: positions[..., :0]} if _SLOWEST in self.samples else {})


def only(posterior: Posterior, kept: Sequence[str] | None) -> Posterior:
    """With the same verdict."""
    if kept is None:
        return posterior
    old = posterior.diagnosis
    # A deterministic site that holds a container has an entry for each array in it.
    held = tuple(site + mark for site in kept for mark in "[.")
    samples = {x: old.samples[x] for x in old.samples if x in kept or x.startswith(held)}
    table = old.table.iloc[scalar_positions(old, list(samples))]
    derived = tuple(site for site in old.deterministic if site in samples)
    diagnosis = replace(old, samples=samples, table=table, deterministic=derived)
    assert posterior.density is not None
    dropped = [site for site in posterior.density.sites.latent if site not in kept]
    settings = posterior.settings | ({"not_kept": dropped} if dropped else {})
    return replace(posterior, samples=samples, diagnosis=diagnosis, settings=settings)
