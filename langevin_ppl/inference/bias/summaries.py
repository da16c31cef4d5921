"""What the bias check compares: every scalar that users report, and bounded ones unconstrained."""

from collections.abc import Collection

import numpy as np

from langevin_ppl.density import Density, site_values
from langevin_ppl.density.values import unconstrained_values
from langevin_ppl.diagnostics.columns import Columns, scalar_columns, scalar_sites, varying_scalars
from langevin_ppl.diagnostics.tails import kurtosis
from langevin_ppl.diagnostics.thresholds import HEAVY_KURTOSIS

_MOST_DRAWS = 2000
_SUFFIX = " (unconstrained)"


class Summaries:
    """Four summaries of each varying scalar, placed by the `reference` positions of a run.

    Attributes:
        names, sites: Each scalar's name, and the site that it belongs to.
        strict: `[scalar, 4]`, false for the moments of a heavy tail that is not the sampler's own.
            That of an `excused` latent site is not, since it comes from the site's parents.
    """

    def __init__(
        self, density: Density, reference: np.ndarray, excused: Collection[str] = ()
    ) -> None:
        rows = reference.reshape(1, -1, reference.shape[-1])
        rows = rows[
            :, np.linspace(0, rows.shape[1] - 1, min(rows.shape[1], _MOST_DRAWS)).astype(int)
        ]
        self.density, labels = density, density.sites.labels
        self.bounded = list(unconstrained_values(density, rows, site_values(density, rows)))
        values = self._values(rows)
        names, columns = scalar_columns(values, labels)
        varying = varying_scalars(Columns([columns]))
        self.varying = varying if len(varying) else np.arange(len(names))
        draws = columns[0][:, self.varying].astype(float)
        self.names = [names[index] for index in self.varying]
        sites = scalar_sites(values, labels)[self.varying]
        self.sites = np.array([site.removesuffix(_SUFFIX) for site in sites], object)
        own = [name + _SUFFIX * (name in self.bounded) for name in density.sites.latent]
        own = [name for name in own if name not in excused]
        is_own = np.isin(scalar_sites(values, {})[self.varying], own)
        with np.errstate(all="ignore"):
            self.centre = draws.mean(0)
            self.quantiles = np.quantile(draws - self.centre, (0.05, 0.95), axis=0)
            light = is_own | (kurtosis(draws) < HEAVY_KURTOSIS)
        self.strict = light[:, None] | (np.arange(4) >= 2)

    def totals(self, positions: np.ndarray) -> np.ndarray:
        """Sums of x, x² and both tails over `[chain, draw, ...]`: `[chain, 4, scalar]`.

        x is taken about the reference's mean, so that second moments keep their digits.
        """
        with np.errstate(all="ignore"):
            x = scalar_columns(self._values(positions))[1][..., self.varying] - self.centre
            parts = (x, x**2, x < self.quantiles[0], x > self.quantiles[1])
            return np.stack([part.sum(1) for part in parts], axis=1)

    def _values(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        values = site_values(self.density, positions)
        slices, shapes = self.density.layout.slices, self.density.sites.unconstrained_shapes
        for name in self.bounded:
            shape = (*positions.shape[:2], *shapes[name])
            values[name + _SUFFIX] = positions[..., slices[name]].reshape(shape)
        return values
