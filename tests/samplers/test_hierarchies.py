"""Hierarchies in either form, from every entry point, against quadrature."""

import logging

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, codes, draws_of, run_mcmc
from numpyro.infer import MCMC, init_to_value
from scipy import special, stats

from langevin_ppl import (
    MALA,
    InputError,
    Langevin,
    LangevinWarning,
    LogDensity,
    diagnose,
    load,
    sample_posterior,
    save,
)

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")


def schools(effects, errors, centred=True):
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", len(effects)):
        if centred:
            theta = numpyro.sample("theta", dist.Normal(mu, tau))
        else:
            theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", dist.Normal()))
        numpyro.sample("y", dist.Normal(theta, errors), obs=effects)


def assert_right(samples, effects=EFFECTS, errors=ERRORS):
    """Given tau everything is Gaussian, so a grid over log tau gives the whole posterior."""
    log_tau = np.linspace(-15, 7, 4000)
    tau = np.exp(log_tau)[:, None]
    precisions = 1 / (tau**2 + errors**2)
    variance = 1 / (precisions.sum(1) + 1 / 25)
    mu = variance * (precisions @ effects)
    evidence = (
        np.log(precisions).sum(1) + np.log(variance) + mu**2 / variance - precisions @ effects**2
    )
    weights = special.softmax(evidence / 2 + log_tau + stats.halfcauchy(scale=5).logpdf(tau[:, 0]))
    drawn, mean = np.log(samples["tau"]), weights @ log_tau
    assert_moments(drawn, mean, np.sqrt(weights @ (log_tau - mean) ** 2))
    for share in (0.01, 0.05, 0.95, 0.99):
        below = drawn < np.interp(share, weights.cumsum() - weights / 2, log_tau)
        assert_mean(below, share, bias=0.1 * min(share, 1 - share))
    pooled = errors**2 * precisions
    means = pooled * mu[:, None] + (1 - pooled) * effects
    squares = means**2 + tau**2 * pooled + pooled**2 * variance[:, None]
    assert_moments(
        samples["theta"], weights @ means, np.sqrt(weights @ squares - (weights @ means) ** 2)
    )


@pytest.mark.parametrize("centred", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_eight_schools_is_right_into_the_tails_of_its_scale(centred, tmp_path):
    options = {"model_kwargs": {"centred": centred}, "target_ess": 10_000}
    posterior = sample_posterior(schools, EFFECTS, ERRORS, **options)
    assert_right(posterior.samples)
    assert posterior.diagnosis.ess > 0.3 * posterior.gradient_evaluations
    line = f"Reparameterised for sampling: whitened {'theta' if centred else 'z'}; straightened tau"
    save(posterior, tmp_path / "schools.nc")
    assert line in repr(posterior) and line in repr(load(tmp_path / "schools.nc"))
    value, gradient = posterior.density.value_and_grad(posterior.positions[1, 7])
    np.testing.assert_allclose(posterior.sample_stats["lp"][1, 7], value, atol=1e-3)
    np.testing.assert_allclose(posterior.gradients[1, 7], gradient, rtol=1e-2, atol=1e-2)


def test_groups_with_much_and_little_data_compile_nothing_new(caplog):
    sample_posterior(schools, EFFECTS, ERRORS)
    errors = np.array([0.1, 0.1, 0.3, 1.0, 3, 10, 30, 30])
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        posterior = sample_posterior(schools, EFFECTS / 5, errors, target_ess=10_000)
    assert not [x for x in caplog.messages if x.startswith("Compiling")]
    assert_right(posterior.samples, EFFECTS / 5, errors)
    assert posterior.diagnosis.ess > 0.2 * posterior.gradient_evaluations


@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.parametrize(
    "sampler",
    [
        "mala",
        lambda model: Langevin(model, dense_mass=False),
        lambda model: Langevin(
            model, init_strategy=init_to_value(values={"theta": EFFECTS, "tau": 9.0})
        ),
    ],
    ids=["mala", "diagonal", "given_start"],
)
def test_other_samplers_and_settings_share_the_map(sampler):
    posterior = sample_posterior(schools, EFFECTS, ERRORS, sampler=sampler, target_ess=10_000)
    assert posterior.settings["reparameterized"]["whitened"] == ["theta"]
    assert_right(posterior.samples)


@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "chains"), [(Langevin, "vectorized"), (MALA, "vectorized")])
def test_under_mcmc_the_state_is_in_the_models_own_coordinates(kernel, chains):
    fields = {"extra_fields": ("potential_energy", "z_grad")}
    options = {"num_chains": 2, "chain_method": chains, "num_samples": 15_000, "run": fields}
    mcmc = run_mcmc(kernel(schools), EFFECTS, ERRORS, **options)
    assert_right(draws_of(mcmc))
    assert diagnose(mcmc).ok
    assert kernel is MALA or np.all(mcmc.last_state.adapt_state.step_size > 0.5)
    density = LogDensity(schools, EFFECTS, ERRORS, jacobian=True)
    draw, extra = jax.tree.map(lambda x: x[-1], (mcmc.get_samples(), mcmc.get_extra_fields()))
    value, gradient = density.value_and_grad(density.unconstrain(draw))
    np.testing.assert_allclose(extra["potential_energy"], -value, atol=1e-3)
    np.testing.assert_allclose(
        density.layout.flatten(extra["z_grad"]), -gradient, rtol=1e-2, atol=1e-2
    )

    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(jax.random.key(1), EFFECTS[::-1] / 2, ERRORS)
    assert_right(draws_of(mcmc), EFFECTS[::-1] / 2)


@pytest.mark.slow
def test_traced_arguments_are_not_taken_for_new_data():
    def scaled(effects, errors, unit):
        schools(effects / unit, errors / unit)

    mcmc = run_mcmc(Langevin(scaled), EFFECTS, ERRORS, 1.0, num_samples=10, jit_model_args=True)
    assert mcmc.last_state.adapt_state.step_size > 0.5
    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(jax.random.key(1), EFFECTS, ERRORS, 2.0)
    assert mcmc.last_state.adapt_state.step_size < 0.2


@pytest.mark.full
def test_a_pilot_run_is_quiet_about_the_long_tails_of_a_horseshoe(float64):
    def horseshoe(y):
        tau = numpyro.sample("tau", dist.HalfCauchy(0.1))
        with numpyro.plate("effect", len(y)):
            beta = numpyro.sample(
                "beta", dist.Normal(0, tau * numpyro.sample("lam", dist.HalfCauchy()))
            )
            numpyro.sample("y", dist.Normal(beta), obs=y)

    y = np.r_[8.0, -6, 5, np.random.default_rng(0).normal(size=27)]
    mcmc = run_mcmc(Langevin(horseshoe), y, num_samples=500)
    assert not mcmc.get_extra_fields()["diverging"].any()


def test_it_can_be_turned_off():
    options = {"sampler": "langevin", "reparameterize": False, "max_steps": 8000}
    with pytest.warns(LangevinWarning):
        posterior = sample_posterior(schools, EFFECTS, ERRORS, **options)
    assert not posterior.settings["reparameterized"] and "Reparameterised" not in repr(posterior)
    assert "funnel" in codes(posterior.diagnosis)
    assert "write theta in non-centred form" in str(posterior.diagnosis)
    with pytest.raises(InputError, match="reparameterize='no' is unknown"):
        Langevin(schools, reparameterize="no")


@pytest.mark.full
def test_neals_funnel_is_trusted_with_a_note_on_its_heavy_tails():
    def funnel():
        v = numpyro.sample("v", dist.Normal(0, 3))
        numpyro.sample("x", dist.Normal(0, jax.numpy.exp(v / 2)).expand([9]))

    posterior = sample_posterior(funnel, target_ess=4000)
    v, x = posterior.samples["v"], posterior.samples["x"]
    assert_moments(v, 0.0, 3.0)
    assert_moments(x * np.exp(-v[..., None] / 2), 0.0, 1.0)
    assert "Report the median and quantiles" in " ".join(posterior.diagnosis.notes)


@pytest.mark.full
@pytest.mark.usefixtures("float64")
def test_the_rare_long_tail_of_a_scale_is_not_widened():
    """The data barely rule out a scale of zero, and `MCMC` has no bias check to fall back on."""
    y = 1.27 * stats.norm.ppf((np.arange(60) + 0.5) / 60)

    def model():
        tau = numpyro.sample("tau", dist.Exponential(1))
        a = numpyro.sample("a", dist.Normal(0, tau).expand([60]))
        numpyro.sample("y", dist.Normal(a, 1), obs=y)

    grid = np.linspace(-20, 2, 2000)
    likelihood = stats.norm.logpdf(y[:, None], 0, np.hypot(1, np.exp(grid))).sum(0)
    exact = np.cov(grid, aweights=np.exp(likelihood + grid - np.exp(grid)), ddof=0) ** 0.5
    sizes = {"num_warmup": 100, "num_samples": 50_000, "num_chains": 4}
    mcmc = MCMC(Langevin(model), **sizes, chain_method="vectorized", progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert np.log(mcmc.get_samples()["tau"]).std() == pytest.approx(exact, rel=0.03)
