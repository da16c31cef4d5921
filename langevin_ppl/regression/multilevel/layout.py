"""A model with group terms as its parts, and which groupings are few enough to be dense."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from langevin_ppl.regression.formula.group_design import GroupRows
from langevin_ppl.regression.formula.groupings import Grouping
from langevin_ppl.regression.formula.smooth_design import Smooth
from langevin_ppl.regression.model.covariances import Covariance
from langevin_ppl.regression.model.program import Specification

# With more levels an SD is known well enough that other coordinates need not follow it. The
# largest grouping gains most from being taken level by level, so it is the soonest.
_FEW_LEVELS, _FEW_OF_THE_LARGEST = 30, 12
# A step factors the dense block, and multiplies it with each large grouping.
_MOST_DENSE_EFFECTS, _CHEAP_PRODUCTS = 72, 200_000


@dataclass(frozen=True, eq=False)
class Multilevel:
    """A regression's specification, with the groupings and the covariance of each.

    After the true groupings come the smooths, each of which has one level of many effects.
    """

    fixed: Specification
    groupings: list[Grouping | Smooth]
    covariances: list[Covariance]

    @property
    def num_predictors(self) -> int:
        return self.fixed.family.num_predictors

    @property
    def groups(self) -> list[tuple[Grouping, Covariance, GroupRows]]:
        """Without the smooths."""
        triples = zip(self.groupings, self.covariances, self.fixed.data.groups, strict=True)
        return [(x, covariance, rows) for x, covariance, rows in triples if isinstance(x, Grouping)]

    @property
    def fixed_values(self) -> dict[str, float]:
        """The parameters that a number was given for, in place of a prior."""
        return self.fixed.priors.fixed | {
            k: x for each in self.covariances for k, x in each.fixed.items()
        }

    @property
    def free_names(self) -> list[str]:
        """The other parameters: coefficients, SDs and correlations, and the family's own."""
        own = [*(x for each in self.covariances for x in each.names), *self.fixed.family.auxiliary]
        return [*self.fixed.names, *(name for name in own if name not in self.fixed_values)]

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """Of each grouping's effects, `[effect, level]`."""
        pairs = zip(self.covariances, self.groupings, strict=True)
        return [(len(covariance.effects), each.num_levels) for covariance, each in pairs]

    @cached_property
    def sizes(self) -> list[int]:
        return [width * count for width, count in self.shapes]

    @cached_property
    def repeated(self) -> list[list[str]]:
        """For each grouping, the columns that the coefficients already fit level by level, as
        C(g) does for (1 | g)."""
        data = self.fixed.data.part(0)
        width = data.X.shape[1]
        found: list[list[str]] = [[] for _ in self.groupings]
        if all(each.num_levels > width for each, *_ in self.groups):
            return found
        root = self.fixed.rough.reduction.root[:width, :width]
        lengths = np.linalg.norm(root, axis=0).clip(1e-300)
        inverse = np.linalg.pinv(root / lengths, rcond=1e-9) / lengths[:, None]
        for own, (grouping, _, rows) in zip(found, self.groups, strict=False):
            of_the_mean = rows.values if rows.feeds is None else rows.values * rows.feeds[0]
            for name, x in zip(grouping.columns, of_the_mean.T, strict=True):
                if grouping.num_levels <= width and x.any():
                    Z = sparse.csr_array((x * data.outcomes, (rows.codes, np.arange(len(x)))))
                    explained = np.sum((Z @ data.X @ inverse) ** 2) / (data.outcomes @ x**2)
                    own += [name] * bool(explained > 1 - 1e-7)
        return found

    @cached_property
    def small(self) -> list[int]:
        """The positions of the groupings in the dense block."""
        products = max(_CHEAP_PRODUCTS, 2 * len(self.fixed.data.y))
        room, chosen = min(_MOST_DENSE_EFFECTS, products // sum(self.sizes)), []
        for at in self._by_levels:
            few = _FEW_OF_THE_LARGEST if at == self._by_levels[-1] else _FEW_LEVELS
            # The data say nothing of a repeated one's SD, so the coefficients must follow it.
            if isinstance(self.groupings[at], Smooth):
                chosen.append(at)
            elif (self.shapes[at][1] <= few or self.repeated[at]) and self.sizes[at] <= room:
                chosen.append(at)
                room -= self.sizes[at]
        return chosen

    @cached_property
    def large(self) -> list[int]:
        """The positions of the others, with the most levels last."""
        return [at for at in self._by_levels if at not in self.small]

    @property
    def integrated(self) -> int | None:
        """The grouping that is integrated out while sampling, which Normal noise allows."""
        return self.large[-1] if self.large and self.fixed.family.has_normal_noise else None

    @property
    def offset(self) -> np.ndarray:
        """`[row, predictor]`, or of length 1 on either axis."""
        offset = self.fixed.data.offset
        return np.zeros((1, 1)) if offset is None else offset.reshape(len(offset), -1)

    @property
    def _by_levels(self) -> list[int]:
        return sorted(range(len(self.shapes)), key=lambda at: self.shapes[at][1])

    def labels(self, at: int) -> list[str]:
        """A name for each of a grouping's flattened effects, such as "Days|Subject[308]"."""
        if isinstance(grouping := self.groupings[at], Smooth):
            return grouping.columns
        name, levels = grouping.name, grouping.levels
        return [f"{x}|{name}[{level}]" for x in self.covariances[at].effects for level in levels]
