"""The result of sampling."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from langevin_ppl.density import LogDensity
from langevin_ppl.diagnostics import Diagnosis


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws from a posterior, with the verdict on them.

    Attributes:
        samples: Site name to `[chain, draw, ...]`, constrained, deterministic sites included.
        diagnosis: The verdict, and the statistics behind it.
        gradient_evaluations: Over all chains, with start-up, warm-up and checks.
        sample_stats: `lp` and `diverging`, each `[chain, draw]`.
        settings: How the draws were made, as values that JSON can hold: `sampler`, `seed`,
            `step_size`, `sampling_gradient_evaluations` (after warm-up) and others.
        density: The log density that was sampled. A loaded posterior has none.
        positions: The draws as flat unconstrained vectors, `[chain, draw, dimension]`.
        gradients: The gradient of the log density at `positions`, where it is exact.
    """

    samples: dict[str, np.ndarray]
    diagnosis: Diagnosis
    gradient_evaluations: int
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    density: LogDensity | None = None
    positions: np.ndarray | None = None
    gradients: np.ndarray | None = None
