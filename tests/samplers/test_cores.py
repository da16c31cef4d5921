"""Chains on threads of their own take the same steps as one batch of them."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from langevin_ppl import Langevin, LogDensity
from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.density.batching import is_thread_safe
from langevin_ppl.samplers.adaptation import points_at
from langevin_ppl.samplers.steps import Chain, advance, cores


def rows(y):
    numpyro.sample("y", dist.StudentT(5, numpyro.sample("x", dist.Normal())), obs=y)


def test_groups_of_chains_end_where_one_batch_does(monkeypatch, float64):
    density = LogDensity(rows, np.random.default_rng(0).normal(size=40_000))
    method = Langevin(rows).method
    tuning = method.first_tuning(density).with_length(0.005)._replace(adjusted=True)
    chains = Chain.at(points_at(BatchedPotential(density), np.zeros((4, 1)), Randomness(0)))
    dynamics, records = method.dynamics(density, tuning), []
    for count, groups in [(1, 1), (3, 2)]:
        monkeypatch.setattr("joblib.cpu_count", lambda count=count: count)
        assert cores.group_count(density.function, 4) == groups
        noise = dynamics.noise(Randomness(1), (20, 4, 1))
        records.append(advance(dynamics, chains, tuning, noise)[1].position)
    np.testing.assert_allclose(*records, atol=1e-9)
    assert len(np.unique(records[1][-1])) == 4
    assert cores.group_count(LogDensity(rows, np.zeros(10)).function, 4) == 1


@pytest.mark.parametrize(
    ("function", "is_safe"),
    [
        (jnp.sin, True),
        (jnp.linalg.cholesky, False),
        (lambda x: jax.pure_callback(np.sin, x, x), False),
    ],
)
def test_what_may_run_in_threads(function, is_safe):
    assert is_thread_safe(function, np.ones((8, 50, 50), np.float32)) is is_safe
