"""Compile the sampling loop on a second core while the first searches for the posterior.

It saves about an eighth of a first call on a small regression: 1.09 s for 1.29 s, on two cores.
"""

import threading
from contextlib import suppress

import numpy as np

from langevin_ppl.density import LogDensity, Randomness, site_values
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Dynamics, Point, advance
from langevin_ppl.samplers.steps.transitions import Chain, langevin_substep


def compile_ahead(method: Method, density: LogDensity, num_chains: int) -> threading.Thread:
    """Start a thread that calls each program with nothing to do. XLA releases the GIL."""

    tuning = method.first_tuning(density)

    def work() -> None:
        # Programs on sharded data hold collectives, which every process must start in one order.
        if any(len(array.sharding.device_set) > 1 for array in density.function.data):
            return
        # Two programs at once can deadlock in LAPACK, which the levels in blocks use too.
        levels = tuning.reparameterization.hierarchy_for(density).levels
        if density.function.calls_lapack or any(level.is_wide for level in levels):
            return
        # A fault met here is met again by the run itself, which can explain it.
        with suppress(Exception), density.precision():
            zeros = np.zeros((num_chains, density.dimension))
            if method.step_size is None:
                dynamics = Dynamics.on(density, tuning, langevin_substep)
                chains = Chain.at(Point(zeros, zeros, zeros[:, 0], zeros))
                noise = dynamics.noise(Randomness(0), (0, *zeros.shape))
                advance(dynamics, chains, tuning, noise, 0)
            site_values(density, zeros)

    thread = threading.Thread(target=work, name="langevin_ppl compiler")
    thread.start()
    return thread
