"""Minimise a NumPy function with a gradient, in coordinates of about one standard error each."""

import math
from collections.abc import Callable

import numpy as np

DIFFERENCE = 1e-4
_MOST_STEPS, _HALVINGS, _LONGEST_STEP, _SETTLED = 200, 25, 3.0, 1e-9
# From here on the gradient may decide, since a quadrature's error can outweigh the value's fall.
_NEAR = 0.25

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def hessian_columns(objective: Objective, point: np.ndarray, columns: range) -> np.ndarray:
    gradient, steps = objective(point)[1], DIFFERENCE * np.eye(len(point))[columns]
    changes = [objective(point + step)[1] - gradient for step in steps]
    return np.reshape(changes, steps.shape) / DIFFERENCE


def minimise(objective: Objective, point: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """BFGS from a known curvature, with backtracking, which unlike SciPy's search survives the
    infinite values beyond a prior's support."""
    curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian + hessian.T) / 2)
    inverse, (value, gradient) = (axes / np.abs(curvatures).clip(0.1)) @ axes.T, objective(point)
    for _ in range(_MOST_STEPS):
        step = -inverse @ gradient
        if not (decrement := -gradient @ step) > _SETTLED:
            break
        step *= min(_LONGEST_STEP * max(1, math.hypot(*point)) / math.hypot(*step), 1)
        for _ in range(_HALVINGS):
            reached, slope = objective(point + step)
            if reached <= value + 1e-4 * (gradient @ step) + 1e-13 * abs(value):
                break
            if decrement < _NEAR and slope @ inverse @ slope < decrement / 2:
                break
            step /= 2
        else:
            break
        change = slope - gradient
        if (curvature := change @ step) > 0:
            shear = np.eye(len(step)) - np.outer(step, change) / curvature
            inverse = shear @ inverse @ shear.T + np.outer(step, step) / curvature
        else:  # Along a concave stretch, longer steps lead out of it.
            inverse = inverse + np.outer(step, step) / -(gradient @ step)
        point, value, gradient = point + step, reached, slope
    return point
