"""Models on which a run could hang: each ends within its budget, with the right answer."""

import subprocess
import sys
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, draws_of, run_mcmc
from scipy import special
from threadpoolctl import threadpool_info, threadpool_limits

from langevin_ppl import Langevin, LangevinWarning, sample_posterior
from langevin_ppl.inference.running import run as run_module

S, slow = numpyro.sample, pytest.mark.slow
HITS = np.array([18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7])


def baseball():
    m, kappa = S("m", dist.Uniform(0, 1)), S("kappa", dist.Pareto(1, 1.5))
    phi = S("phi", dist.Beta(m * kappa, (1 - m) * kappa).expand([18]))
    S("hits", dist.Binomial(45, probs=phi), obs=HITS)


def median_kappa():
    m, logs = np.linspace(0.1, 0.5, 200)[:, None, None], np.linspace(0, 14, 1400)
    a, b = m * np.exp(logs)[:, None], (1 - m) * np.exp(logs)[:, None]
    fit = (special.betaln(a + HITS, b + 45 - HITS) - special.betaln(a, b)).sum(-1)
    return np.exp(np.interp(0.5, special.softmax(fit - 1.5 * logs).sum(0).cumsum(), logs))


@pytest.mark.full
@slow
@pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.full) for x in (1, 2, 3))])
def test_baseball_in_single_precision(seed):
    options = {"num_chains": 4, "chain_method": "vectorized", "num_samples": 1500}
    mcmc = run_mcmc(Langevin(baseball), seed=seed, run={"extra_fields": ["num_steps"]}, **options)
    assert mcmc.get_extra_fields()["num_steps"].max() <= 65
    assert_mean(draws_of(mcmc)["kappa"] < median_kappa(), 0.5)
    posterior = sample_posterior(baseball, seed=seed)
    assert posterior.gradient_evaluations <= 510_000
    assert_mean(posterior.samples["kappa"] < median_kappa(), 0.5)


def two_solves():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 100)), rng.normal(size=150)
    t, z = S("t", dist.Normal()), S("z", dist.Normal().expand([100]))
    J, linalg = X * jnp.exp(0.1 * t * np.linspace(0, 1, 100)), jax.scipy.linalg
    L = jnp.linalg.cholesky(J.T @ J + np.eye(100))
    numpyro.deterministic(
        "w", linalg.cho_solve((L, True), J.T @ y) + linalg.solve_triangular(L.T, z)
    )


@slow
def test_two_matrix_solves_do_not_deadlock():
    script = f"""
import sys; sys.path[:0] = {sys.path!r} + [{__file__.rpartition("test_")[0]!r}]
from test_runs_end import *
numpyro.enable_x64()
posterior = sample_posterior(two_solves, target_ess=400)
assert posterior.diagnosis.ok and posterior.predict()["w"].shape[-1] == 100
assert_mean(posterior.samples["t"] ** 2, 1.0)
"""
    # The limit only turns a hang into a failure.
    subprocess.run([sys.executable, "-c", script], check=True, timeout=900)


def test_blas_has_one_thread_during_a_run_and_the_users_afterwards(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen, advance = [], run_module.advance
    monkeypatch.setattr(run_module, "advance", lambda *x: seen.append(threads()) or advance(*x))
    with threadpool_limits(2, "blas"):
        before = threads()
        sample_posterior(lambda: S("x", dist.Normal()))
        assert seen[0] == {1} and threads() == before


@slow
@pytest.mark.parametrize("chain_method", ["vectorized", jax.vmap])
def test_blas_has_one_thread_during_each_draw_of_mcmc(monkeypatch, chain_method):
    def model():
        covariance = np.eye(40) + jnp.exp(S("x", dist.Normal(0, 0.1)))
        S("y", dist.MultivariateNormal(np.zeros(40), covariance), obs=np.zeros(40))

    seen = []

    @contextmanager
    def limit():
        seen.append("set")
        yield
        seen.append("lifted")

    monkeypatch.setattr("langevin_ppl.samplers.mcmc.blas.one_blas_thread", limit)
    options = {"num_warmup": 5, "num_samples": 10, "num_chains": 2, "chain_method": chain_method}
    mcmc = run_mcmc(Langevin(model), **options)
    jax.block_until_ready(mcmc.last_state)
    assert seen == ["set", "lifted"] * 15


@pytest.mark.parametrize("max_steps", [2000, 8000])
def test_the_budget_covers_tuning_and_checks(max_steps):
    def ring():
        numpyro.factor("ring", -1e4 * (jnp.sum(S("x", dist.Normal().expand([2])) ** 2) - 1) ** 2)

    with pytest.warns(LangevinWarning):
        posterior = sample_posterior(ring, max_steps=max_steps)
    # The last audit may run over a little.
    assert posterior.gradient_evaluations <= 4 * max_steps + 1000
