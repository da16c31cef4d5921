"""Posteriors whose gradients hide part of the answer end right, or doubted for the true reason."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, codes, run_mcmc
from numpyro.infer import NUTS
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

from langevin_ppl import ULA, InputError, Langevin, LangevinWarning, diagnose, sample_posterior

pytestmark = pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
S = numpyro.sample
FOUR = {"num_chains": 4, "chain_method": "vectorized", "num_samples": 1000}


def jump():
    numpyro.factor("jump", jnp.where(S("x", dist.Normal()) > 0, 0.5, 0))


def wrong_gradient():
    x = S("x", dist.Normal())
    numpyro.factor("tilt", jax.lax.stop_gradient(x) / 2)


def scale_mixture(weight, sds, y=None):
    x = S(
        "x",
        dist.MixtureSameFamily(
            dist.Categorical(np.array([weight, 1 - weight])), dist.Normal(0, np.array(sds))
        ),
    )
    if y is not None:
        S("y", dist.Normal(x, 0.2), obs=y)


def spike():
    scale_mixture(0.5, (0.001, 1.0), 0.5)


def schools():
    mu, tau = S("mu", dist.Normal(0, 5)), S("tau", dist.HalfCauchy(5))
    theta = S("theta", dist.Normal(mu, tau).expand([8]))
    errors, effects = [15.0, 10, 16, 11, 9, 11, 10, 18], [28.0, 8, -3, 7, -1, 1, 18, 12]
    S("y", dist.Normal(theta, np.array(errors)), obs=np.array(effects))


def test_a_jump_is_sampled_exactly():
    posterior = sample_posterior(jump, target_ess=4000)
    assert posterior.diagnosis.ok and posterior.settings["adjusted"]
    mean = np.tanh(0.25) * np.sqrt(2 / np.pi)
    assert_moments(posterior.samples["x"], mean, np.sqrt(1 - mean**2), bias=0)


@pytest.mark.slow
def test_rounding_in_float32_is_not_taken_for_a_jump():
    y = np.random.default_rng(0).binomial(10**6, 0.3, 50)

    def model():
        S("y", dist.Binomial(10**6, S("p", dist.Beta(1, 1))), obs=y)

    assert "inconsistent_gradient" not in codes(diagnose(run_mcmc(Langevin(model), num_samples=50)))
    exact = stats.beta(1.0 + y.sum(), 1 + 50e6 - y.sum())
    assert_moments(sample_posterior(model).samples["p"], exact.mean(), exact.std())


def test_a_wrong_gradient_is_sampled_exactly():
    assert_moments(sample_posterior(wrong_gradient).samples["x"], 0.5, 1.0, bias=0)


@pytest.mark.parametrize(
    ("sampler", "advice"), [(partial(Langevin, adjust=False), "adjust=True"), ("ula", "Langevin")]
)
def test_a_sampler_without_the_test_is_doubted_at_a_jump(sampler, advice):
    posterior = sample_posterior(jump, sampler=sampler)
    assert not posterior.settings["adjusted"]
    assert codes(posterior.diagnosis) == ["inconsistent_gradient"]
    assert advice in posterior.diagnosis.problems[0]


@pytest.mark.full
def test_a_weak_change_point():
    t = np.arange(1000.0)
    y = np.random.default_rng(3).normal(size=1000) + 0.1 * (t >= 700)

    def model():
        tau, d = S("tau", dist.Uniform(0, 1000)), S("d", dist.Normal(0, 0.05))
        S("y", dist.Normal(jnp.where(t >= tau, d, 0), 1), obs=y)

    posterior = sample_posterior(model, seed=2)
    assert posterior.diagnosis.ok
    assert_mean(posterior.samples["tau"], 381)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("weight", "sds", "y"),
    [
        (0.5, (0.01, 1.0), 0.5),
        (0.5, (0.001, 1.0), 0.5),
        (0.95, (1.0, 10.0), None),
        (0.5, (0.001, 1.0), None),
    ],
)
def test_mixtures_of_scales_are_right_or_doubted(weight, sds, y, seed):
    posterior = sample_posterior(scale_mixture, weight, sds, y, seed=seed)
    weights, means, variances = np.array([weight, 1 - weight]), 0.0, np.square(sds)
    if y is not None:
        weights = weights * stats.norm.pdf(y, 0, np.hypot(sds, 0.2))
        variances = 1 / (1 / variances + 25)
        means = 25 * y * variances
    mean = np.average(means + 0 * weights, weights=weights)
    sd = np.sqrt(np.average(variances + (means - mean) ** 2, weights=weights))
    x = posterior.samples["x"]
    assert not posterior.diagnosis.ok or max(abs(x.mean() - mean), abs(x.std() - sd)) < 0.1 * sd


@pytest.mark.slow
def test_nuts_is_doubted_where_it_misses_a_spike():
    posterior = sample_posterior(scale_mixture, 0.5, (1e-5, 1.0), 0.5, sampler="nuts")
    assert "unvisited_region" in codes(posterior.diagnosis)


@pytest.mark.slow
def test_an_unmapped_centred_hierarchy_is_doubted_and_the_advice_mends_it(float64):
    options = {"sampler": "langevin", "reparameterize": False}
    funnel = sample_posterior(schools, max_steps=20_000, **options).diagnosis.findings
    funnel = next(finding for finding in funnel if finding.code == "funnel")
    assert funnel.sites[0] == "tau" and "at small values of tau" in funnel.message
    assert "write theta in non-centred form" in funnel.remedy
    posterior = sample_posterior(
        numpyro.handlers.reparam(schools, {"theta": LocScaleReparam(0)}), **options
    )
    assert posterior.diagnosis.ok
    assert_moments(posterior.samples["tau"], 3.6, 3.2, bias=0.05)


@pytest.mark.parametrize(
    ("model", "code", "words"),
    [
        (jump, "inconsistent_gradient", "adjust=True"),
        pytest.param(schools, "funnel", "non-centred", marks=pytest.mark.slow),
    ],
)
def test_mcmc_warns_by_itself(model, code, words):
    kernel = Langevin(
        model, reparameterize=code != "funnel", adjust=False if model is jump else None
    )
    with pytest.warns(LangevinWarning, match=words) as caught:
        mcmc = run_mcmc(kernel, **FOUR)
    assert not any("sampler=" in str(warning.message) for warning in caught)
    assert code != "funnel" or 0 < mcmc.get_extra_fields()["diverging"].mean() < 0.5
    diagnosis = diagnose(mcmc)
    assert code in codes(diagnosis) and "sampler=" not in str(diagnosis)


def test_mcmc_gives_a_spike_its_share():
    near = abs(run_mcmc(Langevin(spike), **FOUR).get_samples(group_by_chain=True)["x"]) < 0.01
    narrow, wide = stats.norm.pdf(0.5, 0, np.hypot([0.001, 1], 0.2))
    assert_mean(near, narrow / (narrow + wide), bias=0.003)


def test_mcmc_is_quiet_on_a_skewed_posterior():
    with warnings.catch_warnings(action="error", category=LangevinWarning):
        mcmc = run_mcmc(Langevin(lambda: S("x", dist.Gamma(2.0).expand([3]))), **FOUR)
    assert not mcmc.get_extra_fields()["diverging"].any()


@pytest.mark.full
def test_mcmc_warns_of_a_small_neural_network():
    x = np.linspace(-1, 1, 50)
    inputs = x[:, None] ** np.arange(3)
    rng = np.random.default_rng(0)
    y = inputs @ (0.5 * rng.normal(size=3)) + 0.5 * (0.5 + x) ** 2 * np.sin(4 * x)
    y = stats.zscore(y + 0.05 * rng.normal(size=50))

    def model():
        hidden = inputs
        for name, shape in {"w1": (3, 4), "w2": (4, 4)}.items():
            hidden = jnp.tanh(hidden @ S(name, dist.Normal().expand(shape)))
        fitted = hidden @ S("w3", dist.Normal().expand([4]))
        S("y", dist.Normal(fitted, S("prec", dist.Gamma(3.0, 1.0)) ** -0.5), obs=y)

    with pytest.warns(LangevinWarning):
        mcmc = run_mcmc(Langevin(model), **FOUR)
    assert mcmc.get_extra_fields()["diverging"].any()


@pytest.mark.slow
def test_a_support_that_moves_is_named_quickly():
    def model():
        S("y", dist.Uniform(0, S("theta", dist.LogNormal(0, 2))), obs=np.array([0.3, 1.2, 2.9]))

    assert sample_posterior(model).diagnosis.ok
    posterior = sample_posterior(model, sampler=partial(Langevin, adjust=False))
    assert "support of y depends on the parameter theta" in posterior.diagnosis.problems[0]
    assert posterior.gradient_evaluations < 500_000
    assert "non-centred" not in str(posterior.diagnosis)


@pytest.mark.parametrize("sampler", ["langevin", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_heavy_tail_of_a_well_sampled_scale_is_a_note(sampler):
    posterior = sample_posterior(lambda: S("scale", dist.LogNormal(0, 3)), sampler=sampler)
    assert posterior.diagnosis.ok
    assert "scale" in posterior.diagnosis.notes[0] and "quantiles" in posterior.diagnosis.notes[0]
    assert_moments(np.log(posterior.samples["scale"]), 0.0, 3.0)
    assert sampler == "nuts" or posterior.gradient_evaluations < 4000


def test_a_tail_that_is_heavy_unconstrained_too_is_a_problem(float64):
    prior = dist.TransformedDistribution(
        dist.StudentT(1.5, 0, 0.01), dist.transforms.SigmoidTransform()
    )
    diagnosis = sample_posterior(lambda: S("share", prior), max_steps=20_000).diagnosis
    assert not diagnosis.ok


def test_the_bias_check_covers_quantiles_and_every_scale():
    def model():
        numpyro.deterministic("twice", 2 * S("scale", dist.LogNormal()))

    step = 0.3
    bias = sample_posterior(
        model, sampler=lambda m: ULA(m, step_size=step), num_samples=8000
    ).diagnosis.bias
    assert list(bias.table.index) == ["scale", "twice", "scale (unconstrained)"]
    # The tails are cut at the quantiles of the run, which is too wide by this factor.
    widening = (1 - step / 2) ** -0.5
    excess = 0.05 - stats.norm.cdf(stats.norm.ppf(0.05) * widening)
    for tail in ("q5_error", "q95_error"):
        assert np.all(abs(bias.table[tail] - excess) < 3 * bias.table[f"{tail}_se"])
        assert np.all(bias.table[f"{tail}_se"] < excess / 2)
    assert bias.table["sd_error"].iloc[2] == pytest.approx(widening - 1, abs=0.01)


def test_modes_that_are_seldom_crossed_are_named_as_the_cause():
    def model():
        parts = dist.Normal(np.array([-3.5, 3.5]))
        S("x", dist.MixtureSameFamily(dist.Categorical(np.array([0.8, 0.2])), parts))

    posterior = sample_posterior(model, max_steps=10_000, sampler="langevin")
    assert all("modes" in problem for problem in posterior.diagnosis.problems)
    assert not posterior.diagnosis.ok and not posterior.diagnosis.bias.gradient_evaluations


def banana():
    S("y", dist.Normal(S("x", dist.Normal()) ** 2, 0.1))


def test_a_run_that_ends_at_its_limit_names_it():
    low_ess = sample_posterior(banana, max_steps=1000, reparameterize=False).diagnosis.findings[-1]
    assert low_ess.code == "low_ess" and "max_steps=1,000" in low_ess.remedy
    assert "non-centred" not in low_ess.remedy


@pytest.mark.slow
def test_diagnose_names_an_index_that_nuts_clamped():
    def model():
        effects = S("effects", dist.Normal().expand([3]))
        S("y", dist.Normal(effects[np.array([1, 2, 3])]), obs=np.zeros(3))

    with pytest.raises(InputError, match="3"):
        diagnose(run_mcmc(NUTS(model), num_samples=20))


@pytest.mark.slow
def test_nuts_is_not_told_to_use_nuts():
    diagnosis = diagnose(run_mcmc(NUTS(schools), num_samples=100))
    assert "write theta in non-centred form" in str(diagnosis)
    assert "nuts" not in " ".join(diagnosis.problems).lower()


@pytest.mark.full
def test_a_start_that_overflows_is_left_behind(float64):
    returns = np.random.default_rng(0).normal(size=300) * np.exp(np.sin(np.arange(300) / 20))

    def model():
        scale = S("scale", dist.HalfCauchy(5))
        path = jnp.cumsum(scale * S("z", dist.Normal().expand([300])))
        S("y", dist.Normal(0, jnp.exp(path / 2)), obs=returns)

    posterior = sample_posterior(model, target_ess=400)
    assert posterior.diagnosis.ess > 300 and posterior.gradient_evaluations < 500_000
