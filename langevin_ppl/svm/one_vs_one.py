"""Several classes as one problem for each pair, laid out as scikit-learn's `SVC` lays them out.

Pairs run (0, 1), (0, 2), …, (1, 2), …, and a positive decision is a vote for a pair's first class.
Two classes are the exception: there a positive decision means the second.
"""

import math
from itertools import combinations

import numpy as np

from langevin_ppl.errors import InputError

MOST_CLASSES = 300


def require_few_classes(count: int) -> None:
    if count > MOST_CLASSES:
        raise InputError(
            f"There are {count:,} classes, which would take {math.comb(count, 2):,} fits, one for "
            f"each pair. The limit is {MOST_CLASSES} classes. Merge rare classes, or use a "
            "regression if the labels are amounts."
        )


def class_pairs(count: int) -> list[tuple[int, int]]:
    """Return each problem's positive and negative class."""
    return [(1, 0)] if count == 2 else list(combinations(range(count), 2))


def slot(own: np.ndarray | int, other: np.ndarray | int) -> np.ndarray | int:
    """The row of `dual_coef_` that holds a support vector's coefficient against class `other`."""
    return other - (other > own)


def pair_sums(by_class: list[np.ndarray]) -> np.ndarray:
    """Add up each pair's two parts, from one array of [anything, slot] for each class."""
    pairs = class_pairs(len(by_class))
    return np.column_stack(
        [by_class[i][:, slot(i, j)] + by_class[j][:, slot(j, i)] for i, j in pairs]
    )


def tally(decisions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's votes, and a confidence within ±1/3 that can only break their ties."""
    votes, confidence = np.zeros((2, len(decisions), count))
    for decision, (positive, negative) in zip(decisions.T, class_pairs(count), strict=True):
        votes[:, positive] += decision >= 0
        votes[:, negative] += decision < 0
        confidence[:, positive] += decision
        confidence[:, negative] -= decision
    return votes, confidence / (3 * (np.abs(confidence) + 1))
