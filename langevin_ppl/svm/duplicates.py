"""Copies of a row act as one row whose bound is the sum of theirs.

Tables of categories are full of copies, among which a solver would shuffle weight without end.
"""

import numpy as np
from scipy import sparse

from langevin_ppl.svm.kernels import Points
from langevin_ppl.svm.state import DualState


def first_copies(X: Points, codes: np.ndarray) -> np.ndarray:
    """For each row, the first row with the same features and the same class."""
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    # Unlike BLAS, these give equal rows equal rounding wherever they stand.
    keys = X @ direction if sparse.issparse(X) else np.einsum("ij,j->i", X, direction)
    if np.diff(np.sort(keys)).all():
        return np.arange(len(codes))
    _, first, groups = np.unique(keys + 1j * codes, return_index=True, return_inverse=True)
    originals = first[groups]
    copies = np.flatnonzero(originals != np.arange(len(codes)))
    differences = np.asarray((X[copies] != X[originals[copies]]).sum(axis=1)).ravel()
    mistaken = copies[differences > 0]
    originals[mistaken] = mistaken
    return originals


def merge(originals: np.ndarray, C: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct rows, each row's place among them, and their summed bounds."""
    distinct, groups = np.unique(originals, return_inverse=True)
    return distinct, groups, np.bincount(groups, C)


def share_out(merged: DualState, groups: np.ndarray, C: np.ndarray) -> DualState:
    """Undo `merge`. Copies fill up one after another, which gives the fewest support vectors."""
    if len(groups) == len(merged.y):
        return merged
    alpha = np.zeros(len(groups))
    left = np.where(merged.alpha < merged.C, merged.alpha, np.inf)
    dust = 1e-12 * merged.alpha
    for row in np.flatnonzero(merged.alpha[groups]):
        group = groups[row]
        if left[group] > dust[group]:
            alpha[row] = C[row] if left[group] > C[row] - dust[group] else left[group]
            left[group] -= alpha[row]
    return DualState(merged.gram.subset(groups), merged.y[groups], C, alpha, merged.scores[groups])
