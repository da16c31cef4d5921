import logging
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_moments, run_mcmc
from numpyro.infer import NUTS, BarkerMH, Gibbs

from langevin_ppl import ULA, InputError, Langevin, LangevinWarning, diagnose, sample_posterior
from langevin_ppl.inference.running import run as run_module

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(80), RNG.normal(200, 14, 80), RNG.normal(0, 1e-3, 80)])
Y = X @ [-5800, 50, 1e4] + RNG.normal(0, 400, 80)


def regression(X, y):
    w = numpyro.sample("w", dist.Normal(np.zeros(3), 1e5))
    numpyro.sample("y", dist.Normal(X @ w, 400.0), obs=y)


def exact(y):
    covariance = np.linalg.inv(X.T @ X / 400**2 + np.eye(3) / 1e10)
    return covariance @ X.T @ y / 400**2, np.sqrt(np.diag(covariance))


def normal():
    numpyro.sample("x", dist.Normal().expand([2]))


@pytest.mark.parametrize(
    "sampler", [None, "ula", "mala", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_the_conjugate_posterior_on_raw_scales(sampler, float64):
    posterior = sample_posterior(regression, X, Y, sampler=sampler, target_ess=2000)
    assert_moments(posterior.samples["w"], *exact(Y))
    assert posterior.diagnosis.ess >= 2000
    assert posterior.gradient_evaluations > posterior.settings["sampling_gradient_evaluations"]
    assert posterior.diagnosis.bias.gradient_evaluations == 0


def test_a_gaussian_costs_under_three_gradients_an_effective_draw(float64):
    posterior = sample_posterior(regression, X, Y, target_ess=4000)
    assert posterior.gradient_evaluations < 3 * posterior.diagnosis.ess


def test_new_data_compile_nothing_and_seeds_repeat(float64, caplog):
    first = sample_posterior(regression, X, Y, seed=3)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        moved = sample_posterior(regression, X, Y + 1000, seed=3)
        again, other = (sample_posterior(regression, X, Y, seed=seed) for seed in (3, 4))
    assert "Compiling" not in caplog.text
    assert_moments(moved.samples["w"], *exact(Y + 1000))
    np.testing.assert_array_equal(first.samples["w"], again.samples["w"])
    assert not np.isin(first.samples["w"], other.samples["w"]).any()


def test_thinning_keeps_every_kth_step():
    every, thinned = (sample_posterior(normal, num_samples=3000, thinning=k) for k in (1, 7))
    np.testing.assert_array_equal(thinned.samples["x"], every.samples["x"][:, 6::7])
    np.testing.assert_allclose(every.gradients, -every.positions, rtol=1e-5)


@pytest.mark.slow
def test_slow_chains_keep_few_of_their_steps():
    posterior = sample_posterior(normal, sampler=partial(ULA, step_size=0.004), num_warmup=3000)
    assert posterior.settings["steps_per_chain"] > 8 * posterior.samples["x"].shape[1]
    assert_moments(posterior.samples["x"], 0.0, 1.0)


def test_the_budget_ends_a_run_and_says_so():
    with pytest.warns(LangevinWarning, match="too few effective draws"):
        posterior = sample_posterior(normal, target_ess=10_000, max_steps=400)
    assert posterior.samples["x"].shape[1] <= 400


def test_ctrl_c_keeps_the_draws_so_far(monkeypatch):
    whole, calls, advance = sample_posterior(normal, num_samples=2000), [], run_module.advance

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return advance(*arguments)

    monkeypatch.setattr(run_module, "advance", interrupted)
    with pytest.warns(LangevinWarning, match="interrupted"):
        part = sample_posterior(normal, num_samples=2000)
    np.testing.assert_array_equal(part.samples["x"], whole.samples["x"][:, :512])


def test_progress_goes_to_standard_error(capsys):
    sample_posterior(normal, progress_bar=True)
    shown = capsys.readouterr()
    assert "steps" in shown.err
    assert not shown.out


def test_any_numpyro_kernel_can_be_run():
    posterior = sample_posterior(normal, sampler=BarkerMH, num_chains=2, num_samples=5000)
    assert_moments(posterior.samples["x"], 0.0, 1.0)


def test_composite_kernels_are_refused():
    with pytest.raises(InputError, match="composite kernels"):
        sample_posterior(normal, sampler=lambda model: Gibbs([(NUTS(model), None)]))


@pytest.mark.parametrize("step_size", [0.25, 0.5, 1.5])
def test_ula_bias_matches_the_closed_form_and_the_step_is_kept(step_size):
    with pytest.warns(LangevinWarning, match="step size biases.*step_size="):
        posterior = sample_posterior(normal, sampler=partial(ULA, step_size=step_size))
    excess = 1 / (1 - step_size / 2) - 1
    assert posterior.diagnosis.bias.variance_error == pytest.approx(excess, rel=0.25)
    assert posterior.settings["step_size"] == step_size


def test_plain_mcmc_gets_the_bias_check():
    bias = diagnose(run_mcmc(ULA(normal, step_size=0.5), num_samples=2000)).bias
    assert bias.status == "large"
    assert bias.variance_error == pytest.approx(1 / 3, rel=0.25)


@pytest.mark.slow
def test_a_tuned_step_that_is_too_long_is_tightened():
    def kinked():
        numpyro.sample("x", dist.AsymmetricLaplace(0.0, 1.0, 3.0))

    posterior = sample_posterior(
        kinked, sampler=partial(Langevin, tolerance=0.6, adjust=False), target_ess=4000
    )
    assert posterior.settings["step_reductions"] > 0
    assert_moments(posterior.samples["x"], 1 / 3 - 3, np.sqrt(1 / 9 + 9), bias=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": "hmc"},
        {"sampler": Langevin(normal)},
        {"num_chains": 0},
        {"num_samples": 2.5},
        {"num_warmup": -1},
        {"target_ess": float("inf")},
        {"thinning": 0},
        {"seed": -1},
        {"chain_devices": "cpu"},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(InputError, match=f"{next(iter(options))}="):
        sample_posterior(normal, **options)


def test_steps_per_draw_points_to_thinning():
    with pytest.raises(InputError, match="thinning=5"):
        sample_posterior(normal, sampler=lambda model: Langevin(model, steps_per_draw=5))
