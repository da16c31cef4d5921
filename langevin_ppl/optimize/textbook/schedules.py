"""The default step of SGD, which needs neither convexity nor a known L."""

import numpy as np

from langevin_ppl.optimize.textbook.batching import Batcher
from langevin_ppl.optimize.textbook.spectrum import Curvature, Geometry

# Averaged iterates are biased in proportion to η, so it falls, but slowly enough to keep moving.
_STEADY_STEPS = 100
_STAGE_RATIO = 1.3
_FASTEST_GROWTH = 4


class MeasuredSteps:
    """η = 1 / (L √(1 + t / 100)), with the L that batches meet at the start of each stage."""

    def __init__(self, geometry: Geometry, batcher: Batcher, constants: Curvature) -> None:
        self.geometry, self.batcher = geometry, batcher
        self.least = constants.smoothness if constants.is_global else 0.0
        self.smoothness = constants.smoothness or 1.0
        self.caution = 1.0
        self.measure(geometry.start.position)

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        return 1 / (self.caution * self.smoothness * np.sqrt(1 + steps / _STEADY_STEPS))

    @staticmethod
    def stage_ends(limit: int) -> np.ndarray:
        count = np.log(limit) / np.log(_STAGE_RATIO)
        return np.unique((_STAGE_RATIO ** np.arange(count)).astype(int))

    def measure(self, position: np.ndarray) -> None:
        found = self.batcher.stiffest(self.geometry.factor, position, self.smoothness)
        self.smoothness = max(found, self.least, self.smoothness / _FASTEST_GROWTH)
        self.caution = max(self.caution / 2, 1.0)

    def back_off(self) -> None:
        """After a stage that blew up, and was undone."""
        self.caution *= 10
