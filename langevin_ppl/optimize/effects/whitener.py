"""Measure the terms of U around a few points, by differences of their gradients in the effects.

That is exact wherever a term is Gaussian in the effects, with a precision that is a power of the
scales. Elsewhere it is an average over the points.
"""

import math
from functools import partial

import numpy as np
from scipy import sparse

from langevin_ppl.density import BatchedPotential, hierarchy_of
from langevin_ppl.optimize.effects.couplings import Couplings, find_couplings
from langevin_ppl.optimize.effects.host import carried, term_gradients
from langevin_ppl.optimize.effects.structure import affordable_structure
from langevin_ppl.optimize.effects.whitening import LARGEST_LOG_GAIN, Whitening

# In conditional SDs: short enough for a smooth term, and long enough to see a kink.
_MOVE = 0.3
_MOST_POINTS, _PROBES = 32, 16
# A variance that is the square of a scale gives 1.
_LARGEST_EXPONENT = 1.25
# Nanoseconds of a step: for each number that the model handles, for each coordinate, and in all.
_PER_NUMBER, _PER_COORDINATE, _PER_STEP = 0.4, 60.0, 3e4
# A factorisation of up to this many nanoseconds is made without asking what it gains.
_CHEAP = 1e6


class Whitener:
    """What the terms couple, which is found once, and fits of the whitening with that structure.

    It `is_idle` if it could do no more than the model has done by its non-centred form.
    """

    def __init__(self, potential: BatchedPotential, position: np.ndarray) -> None:
        """The terms must be finite near `position`."""
        self.potential, self.hierarchy = potential, hierarchy_of(potential.density)
        self.top = np.array(self.hierarchy.top, int)
        self._random = np.random.default_rng(0)
        self._tiny = max(1e3 * float(np.finfo(potential.dtype).eps), 1e-9)
        self._terms = np.arange(self.hierarchy.num_terms)
        found = [self._couplings(x, position) for x in self._terms.tolist()]
        # A large term of low rank is left to the preconditioner, which its diagonal would mislead.
        whitens = [x.colours.max() >= 0 and (x.is_whole or not x.is_low_rank) for x in found]
        self._terms = np.flatnonzero(whitens) if any(whitens) else np.arange(1)
        self.is_idle = not any(whitens) and all(x.is_non_centred for x in self.hierarchy.levels)
        self.couplings = [found[x] for x in self._terms]
        work = min(potential.density.function.work, 1e8)
        self._step_cost = _PER_NUMBER * work + _PER_COORDINATE * len(position) + _PER_STEP
        self._patterns = [x.pattern for x in self.couplings]
        self.structure = affordable_structure(
            self.hierarchy, self._patterns, _CHEAP + self._step_cost
        )

    def widen(self, gain: float) -> bool:
        """Keep more terms whole, if that costs less than `gain` times as many steps would."""
        limit, before = gain * (self._step_cost + self.structure.elimination.cost), self.structure
        wider = affordable_structure(self.hierarchy, self._patterns, limit)
        self.structure = wider if sum(wider.kept) > sum(before.kept) else before
        return self.structure is wider

    def non_centred(self) -> Whitening:
        """The whitening that knows only the levels' priors."""
        terms, size, top = len(self.couplings), self.hierarchy.size, len(self.top)
        return Whitening(
            self.structure.sparsity,
            np.zeros((terms, size)),
            np.zeros((terms, len(self.structure.sparsity.rows))),
            np.zeros(size),
            np.zeros((terms, 1 + top, size)),
            np.zeros((terms, len(self.hierarchy.levels), top)),
            np.zeros(top),
            np.ones(size),
        )

    def fit(
        self, previous: Whitening, positions: np.ndarray, spreads: np.ndarray, gradients: float = 0
    ) -> Whitening:
        """To rows of `positions`, whose top has these SDs. If that fails, it is `previous`.

        The curvature is averaged over as many of them as about so many `gradients` allow.
        """
        try:
            new = self._fitted(previous, positions, spreads, gradients)
        except np.linalg.LinAlgError:
            return previous
        return new if all(np.isfinite(x).all() for x in new[1:]) else previous

    def _fitted(
        self, previous: Whitening, positions: np.ndarray, spreads: np.ndarray, gradients: float
    ) -> Whitening:
        hierarchy, top = self.hierarchy, self.top
        picked = np.unique(np.linspace(0, len(positions) - 1, _MOST_POINTS).astype(int))
        points = carried(hierarchy, previous, positions[picked], in_model=True)
        points = points._replace(position=positions[picked])
        moves = self._moves(previous, *points[::4], points.spread)
        # The middle of the points, and a step each way in each top coordinate at the same z.
        scales = np.flatnonzero(np.isin(top, hierarchy.scales))
        steps = np.r_[spreads, np.clip(1.5 * spreads[scales], 0.1, 1.5)]
        shifts = steps[:, None] * (
            np.r_[top, top[scales]][:, None] == np.arange(positions.shape[1])
        )
        middle = points.white.mean(0)
        path = carried(
            hierarchy, previous, middle + np.vstack([0 * middle, shifts, -shifts]), in_model=False
        )
        ahead = np.arange(len(steps))
        both_ways = np.array([1 + ahead, 1 + len(steps) + ahead])
        near, far = both_ways[:, : len(top)], np.r_[0, both_ways[:, len(top) :].ravel()]

        new = self.non_centred()._replace(anchor=points.effects.mean(0), centre=middle[top])
        for term, is_kept in enumerate(self.structure.kept):
            couplings = self.couplings[term]
            if couplings.is_low_rank and not (is_kept and couplings.is_whole):
                continue
            exponents = self._exponents(
                term, path.position[far], path.effects[far], np.median(moves, 0)
            )
            reads = self._reads(term, path.position[np.r_[0, near[0]]], path.effects[0])
            new.exponents[term][:, scales] = reads[scales] * exponents / steps[len(top) :]
            new.exponents.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT, out=new.exponents)
            matrix = self._curvature(new, term, points.position, points.effects, moves, gradients)
            residuals = partial(self._residuals, new, term, matrix)
            if len(top):
                # Couplings that are left out would feed the map's own slope back into it.
                along = path.effects[near if is_kept else 0 * near]
                slopes = np.subtract(*residuals(path.position[near], along)) / (
                    2 * spreads[:, None]
                )
                new.pull[term, 1:] = reads[:, None] * np.nan_to_num(slopes, posinf=0, neginf=0)
            new.pull[term, 0] = residuals(points.position, points.effects).mean(0)
        is_flat = np.array([x.is_flat for x in hierarchy.levels])[hierarchy.owners]
        new.weight[is_flat & (new.diagonal.sum(0) > 0)] = 0
        return new

    def _gradients(self, term: int, positions: np.ndarray, effects: np.ndarray) -> np.ndarray:
        self.potential.evaluations += math.prod(effects.shape[:-1])
        return term_gradients(self.hierarchy, self._terms[term], positions, effects)

    def _changes(
        self, term: int, positions: np.ndarray, effects: np.ndarray, moves: np.ndarray
    ) -> np.ndarray:
        """Central differences of the gradient."""
        ends = np.array([effects + moves, effects - moves])
        return np.subtract(*self._gradients(term, positions, ends)) / 2

    def _couplings(self, term: int, position: np.ndarray) -> Couplings:
        size = self.hierarchy.size
        effects = 0.1 * self._random.normal(size=size)
        # Where a scale has underflowed, its effects seem to be coupled to nothing.
        trials = np.tile(position, (_PROBES, 1))
        trials[1:, self.top] = self._random.uniform(-4, 4, (_PROBES - 1, len(self.top)))
        seen = self._gradients(term, trials, np.tile(effects, (_PROBES, 1)))
        position = trials[((seen != 0).sum(1) * np.isfinite(seen).all(1)).argmax()]
        moves = 0.05 * np.vstack([np.zeros(size), self._tiny * self._random.normal(size=(3, size))])
        base, *nudged = self._gradients(term, position, effects + moves)
        rounding = 4 * abs(nudged - base).max(0)

        def respond(moves: np.ndarray) -> np.ndarray:
            changes = self._gradients(term, position, effects + 0.05 * moves) - base
            return np.where(abs(changes) <= rounding, 0, changes)

        return find_couplings(respond, self.hierarchy.owners)

    def _reads(self, term: int, positions: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Whether the term changes from the first position to each other one, with θ fixed."""
        found = self._gradients(term, positions, np.tile(effects, (len(positions), 1)))
        changes = np.where(found == 0, 0, found - found[0])[1:]
        return ~(abs(changes).max(1) <= self._tiny * abs(found[0]).max())

    def _gains(self, whitening: Whitening, positions: np.ndarray) -> np.ndarray:
        """G, as `[term, ..., effect]`."""
        logs = np.einsum(
            "...t,klt->k...l", positions[..., self.top] - whitening.centre, whitening.exponents
        )
        return np.exp(logs.clip(-LARGEST_LOG_GAIN, LARGEST_LOG_GAIN))[..., self.hierarchy.owners]

    def _moves(
        self, known: Whitening, positions: np.ndarray, effects: np.ndarray, spreads: np.ndarray
    ) -> np.ndarray:
        """How far to move each effect at each point, by the precision that is `known` so far."""
        owners = self.hierarchy.owners
        precision = (self._gains(known, positions) ** 2 * known.diagonal[:, None]).sum(0)

        def by_level(values: np.ndarray) -> np.ndarray:
            return np.array([values[:, x].mean(1) for x in self.hierarchy.parts]).T[:, owners]

        sds = (precision + known.weight / spreads**2) ** -0.5
        # Under a tiny scale, a move of one SD would be lost in rounding.
        sds = np.fmax(sds, 0.1 * (precision + by_level(precision) + 1e-300) ** -0.5)
        longest = (0.5 + 0.05 * by_level(abs(effects))) * (1 if known.diagonal.any() else 0.02)
        shortest = 1e3 * np.finfo(self.potential.dtype).eps * (abs(effects) + longest)
        return np.fmax(np.fmin(_MOVE * sds, longest), shortest)

    def _exponents(
        self, term: int, positions: np.ndarray, effects: np.ndarray, moves: np.ndarray
    ) -> np.ndarray:
        """The change of log G from the first point to those ahead, and from those behind to it.

        Only what both agree on is kept, since a curvature that levels off must not be extrapolated.
        """
        owners, count = self.hierarchy.owners, len(self.hierarchy.levels)
        changes, levels = (
            np.zeros((count, len(positions) // 2)),
            np.unique(owners[self.couplings[term].colours >= 0]),
        )
        if changes[levels].size:
            probes = (
                (levels[:, None, None] == owners) * moves * self._random.choice([-1, 1], len(moves))
            )
            logs = np.log((self._changes(term, positions, effects, probes) * probes).sum(-1)) / 2
            ahead, behind = np.split(logs[:, 1:] - logs[:, :1], 2, axis=1)
            changes[levels] = np.median([ahead, -behind, 0 * ahead], axis=0)
        return np.nan_to_num(changes, posinf=0, neginf=0)

    def _curvature(
        self,
        new: Whitening,
        term: int,
        positions: np.ndarray,
        effects: np.ndarray,
        moves: np.ndarray,
        gradients: float,
    ) -> sparse.csr_array:
        """Fill in the term's Q, and return it."""
        couplings, elimination, size = (
            self.couplings[term],
            self.structure.elimination,
            len(new.anchor),
        )
        colours = np.arange(couplings.colours.max() + 1)[:, None] == couplings.colours
        count = int(np.clip(gradients / (2 * len(colours) + 1), 2, _MOST_POINTS))
        gains, found = self._gains(new, positions)[term], []
        for index in np.unique(
            np.linspace(0, len(positions) - 1, count * colours.any()).astype(int)
        ):
            for shrunk in (1, 1e-2, 1e-4):
                own = shrunk * moves[index] * self._random.choice([-1, 1], size)
                changes = self._changes(term, positions[index], effects[index], colours * own)
                if np.isfinite(changes).all():
                    found.append(couplings.curvature(changes / gains[index], own * gains[index]))
                    break
        matrix, ends = (
            sum(found, sparse.csr_array((size, size))) / max(len(found), 1),
            elimination.entries,
        )
        new.diagonal[term] = matrix.diagonal().clip(0)
        if self.structure.kept[term] and len(ends[0]) and matrix.nnz:
            values = np.r_[matrix.diagonal(), np.zeros(size), matrix[ends]]
            new.diagonal[term], _, new.beside[term] = np.split(
                elimination.semidefinite(values), [size, 2 * size]
            )
        below = sparse.csr_array((new.beside[term], ends), (size, size))
        return below + below.T + sparse.diags_array(new.diagonal[term])

    def _residuals(
        self,
        new: Whitening,
        term: int,
        matrix: sparse.csr_array,
        positions: np.ndarray,
        effects: np.ndarray,
    ) -> np.ndarray:
        """The part of the term's gradient that `new` does not yet explain, over G²."""
        gains, offsets = self._gains(new, positions)[term], positions[..., self.top] - new.centre
        away = (gains * (effects - new.anchor)).reshape(-1, len(new.anchor))
        explained = gains * (away @ matrix).reshape(effects.shape)
        residuals = (self._gradients(term, positions, effects) - explained) / gains**2
        return residuals - offsets @ new.pull[term, 1:]
