"""A posterior's observations as one list, to be scored, held out or replicated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from langevin_ppl._compat.numpyro_internals import mask_of
from langevin_ppl.density.replay import counted_entries
from langevin_ppl.errors import InputError
from langevin_ppl.inference.results.pointwise import pointwise_log_likelihood
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.results.predictive import is_data, is_likelihood, precision_of, trace_at


class Observed(NamedTuple):
    """One site: which of its rows and of its entries no mask hides. A factor has no `value`."""

    rows: np.ndarray
    entries: np.ndarray
    value: np.ndarray | None
    is_discrete: bool
    plates: set[str]
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of all the `sites`, one site after another. `posterior` has their model."""

    posterior: Posterior
    sites: dict[str, Observed]
    has_shared_states: bool

    @classmethod
    def of(cls, posterior: Posterior) -> "Rows":
        if (density := posterior.density) is None:
            raise InputError("It holds no model, as when it was loaded from a file. Sample again.")
        draw = {name: x[0, 0] for name, x in posterior._latent().items()}
        with precision_of(draw):
            model = posterior._bind(None, (), None)
            trace = trace_at(model, jax.tree.map(jnp.asarray, draw), jax.random.key(0))
            scored = (k for k, x in trace.items() if is_likelihood(x))
            sites = {k: _observed(trace[k]) for k in scored if k not in density.prior_factors}
        # A factor of one number is a constraint or a whole likelihood, and no row.
        sites = {k: x for k, x in sites.items() if x.rows.sum() > (x.value is None)}
        plates = [_plates(trace[name]) for name in density.sites.summed_out]
        shared = any(not x.plates or x.plates != own for own in plates for x in sites.values())
        # A row's site would tell of its state, and so of the other sites of that row.
        shared |= bool(plates) and len(sites) > 1
        return cls(posterior, sites, shared or density.sites.has_hidden_chain)

    def __len__(self) -> int:
        return sum(int(site.rows.sum()) for site in self.sites.values())

    @property
    def values(self) -> np.ndarray:
        parts = [x.value[x.entries] for x in self.sites.values() if x.value is not None]
        return np.concatenate([np.zeros(0), *parts])

    @property
    def weights(self) -> np.ndarray:
        """What `handlers.scale` multiplies each row's log likelihood by."""
        return np.concatenate([x.weights for x in self.sites.values()])

    @property
    def factors_beside_data(self) -> list[str]:
        """These count as rows, though they may be priors."""
        factors = [name for name, x in self.sites.items() if x.value is None]
        return factors if len(factors) < len(self.sites) else []

    def log_likelihood(self, fitted: Posterior) -> np.ndarray:
        """`[row, draw]`, under the draws of `fitted` after their burn-in."""
        draws = {name: x[:, fitted.diagnosis.burn_in :] for name, x in fitted._latent().items()}
        scores = pointwise_log_likelihood(self.posterior._bind(None, (), None), draws)
        parts = [np.concatenate(scores[name])[:, x.rows] for name, x in self.sites.items()]
        return np.concatenate(parts, axis=1).T.astype(float)

    def by_site(self, flags: np.ndarray) -> dict[str, np.ndarray]:
        """A flag for each row, in the shape of its site. Hidden rows get False."""
        shaped = {name: np.zeros(x.rows.shape, bool) for name, x in self.sites.items()}
        ends = np.cumsum([x.rows.sum() for x in self.sites.values()])
        for (name, site), own in zip(self.sites.items(), np.split(flags, ends[:-1]), strict=True):
            shaped[name][site.rows] = own
        return shaped

    def replicates(self, count: int) -> dict[str, np.ndarray]:
        """About `count` new versions of each data site, as `[replicate, entry]`."""
        whole, (chains, draws) = self.posterior, self._shape
        start = whole.diagnosis.burn_in or 0
        kept = np.s_[:, start :: max((draws - start) * chains // count, 1)]
        few = replace(
            whole,
            samples={name: x[kept] for name, x in whole.samples.items()},
            positions=None if whole.positions is None else whole.positions[kept],
        )
        drawn, found = few.predict(), {}
        for name, site in self.sites.items():
            if site.value is not None:
                found[name] = np.concatenate(drawn[name])[:, site.entries]
        return found

    @property
    def _shape(self) -> tuple[int, ...]:
        return next(iter(self.posterior.samples.values())).shape[:2]


def _plates(site: Mapping[str, Any]) -> set[str]:
    return {frame.name for frame in site["cond_indep_stack"]}


def _observed(site: Mapping[str, Any]) -> Observed:
    law = site["fn"]
    shape = np.broadcast_shapes(np.shape(site["value"]), law.shape())
    rows = np.broadcast_to(mask_of(law), shape[: len(shape) - law.event_dim])
    value = np.broadcast_to(site["value"], shape) if is_data(site) else None
    entries = np.broadcast_to(counted_entries(law), shape)
    weights = np.broadcast_to(1.0 if site["scale"] is None else site["scale"], rows.shape)[rows]
    is_discrete = is_data(site) and law.support.is_discrete
    return Observed(rows, entries, value, is_discrete, _plates(site), weights)
