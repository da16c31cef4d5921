"""From the pilot's equations to a pseudo-observation of each block, given the blocks before it.

The order is: the effects of small groupings, the coefficients, and each large grouping. What comes
later is integrated out at the pilot's covariances. So the intercept, which trades off against the
mean of each grouping, moves with the small ones and takes the large ones along.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from langevin_ppl.regression.model.whitening import LikelihoodAxes, principal_axes
from langevin_ppl.regression.multilevel.equations import Stage, by_level, own_blocks, positive_part
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.pilot import Pilot


class Cells(NamedTuple):
    """A sparse matrix by its entries, in the order of their rows."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Pull(NamedTuple):
    """`at_centre` − `coupling` · (the dense block's distance from its centre)."""

    at_centre: np.ndarray
    coupling: np.ndarray


@dataclass(frozen=True, eq=False)
class LargeBlock:
    """A large grouping. Blocks are `[effect, effect, level]`, and the rest is flat.

    Attributes:
        centre: The pilot's effects.
        precision: With `pull`, the pseudo-observation. The earlier large groupings lower that
            pull by `share` times `cells` times their distance from their centres.
        gram: With `slope` and `cells`, the same for the weighted sum of squares itself.
    """

    centre: np.ndarray
    precision: np.ndarray
    pull: Pull
    share: np.ndarray | None
    cells: Cells | None
    gram: np.ndarray
    slope: Pull


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The dense block holds `basis` times the coefficients, and then the small effects.

    Attributes:
        precision: With `pull`, the pseudo-observation of the small effects.
        axes: The coefficients' own. The small effects' distance from the `centre` lowers their
            target by `coupling` times it.
        overall_axes: The same with the small effects integrated out too.
        gram: With `slope`, the dense block's part in the weighted sum of squares.
    """

    basis: np.ndarray
    centre: np.ndarray
    precision: np.ndarray
    pull: np.ndarray
    axes: LikelihoodAxes
    coupling: np.ndarray
    overall_axes: LikelihoodAxes
    gram: np.ndarray
    slope: np.ndarray
    large: list[LargeBlock]


def coordinates_from(model: Multilevel, pilot: Pilot) -> Coordinates:
    equations, width = pilot.equations, len(pilot.basis)
    marginal, split = equations.marginal, len(equations.gram)
    centre, slope = pilot.solution[:split], pilot.pull[:split]
    own, cross = marginal[:width, :width], marginal[:width, width:]
    solved = linalg.solve(own + pilot.dense_prior[:width, :width], cross, assume_a="sym")
    precision = marginal[width:, width:] - cross.T @ solved
    if precision.size:
        precision = positive_part(precision)

    def axes_for(precision: np.ndarray) -> tuple[LikelihoodAxes, np.ndarray]:
        """With the map from a change of the pull to that of their target."""
        values, directions = np.linalg.eigh(precision)
        strengths = np.sqrt(values.clip(1e-12))
        root, inverse = (directions * strengths).T, (directions / strengths).T
        target = root @ centre[:width] + inverse @ slope[:width]
        axes = principal_axes(model.fixed.priors, root @ pilot.basis, target)
        return axes, axes.projection @ inverse

    axes, to_target = axes_for(own)
    small = (marginal + pilot.dense_prior)[width:, width:]
    pairs = zip(equations.stages, model.large, strict=True)
    return Coordinates(
        basis=pilot.basis,
        centre=centre,
        precision=precision,
        pull=precision @ centre[width:] + slope[width:],
        axes=axes,
        coupling=to_target @ cross,
        overall_axes=axes_for(own - cross @ np.linalg.solve(small, cross.T))[0],
        gram=equations.gram,
        slope=slope,
        large=[_large_block(pilot, stage, pilot.roots[at]) for stage, at in pairs],
    )


def _large_block(pilot: Pilot, stage: Stage, root: np.ndarray) -> LargeBlock:
    equations = pilot.equations
    centre, slope = (x[len(equations.gram) :][stage.place] for x in (pilot.solution, pilot.pull))
    # At the pilot's covariance, the mean must answer the dense block as the exact solution does.
    whole = by_level(stage.precision + linalg.cho_solve((root, True), np.eye(len(root))))
    earlier = stage.cells @ equations.responses[: stage.place.start]
    is_last = stage is equations.stages[-1]
    coupling = stage.coupling
    if not is_last:
        coupling = whole @ equations.responses[stage.place] + stage.share @ earlier
    entries, count = stage.cells.tocoo(), len(stage.gram)
    cells = Cells(entries.row.astype(np.int32), entries.col.astype(np.int32), entries.data)
    return LargeBlock(
        centre=centre,
        precision=_levels_last(stage.precision),
        pull=Pull(whole @ centre, coupling),
        share=None if is_last else _levels_last(own_blocks(stage.share, count)),
        cells=cells if entries.nnz else None,
        gram=_levels_last(stage.gram),
        slope=Pull(slope, stage.coupling),
    )


def _levels_last(blocks: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(blocks, 0, 2))
