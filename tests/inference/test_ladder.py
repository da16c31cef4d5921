"""Hard posteriors end in an answer by themselves, and the result says what was done."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, codes
from numpyro.contrib.control_flow import scan
from scipy import special, stats

from langevin_ppl import InputError, Langevin, LangevinWarning, sample_posterior
from langevin_ppl.inference.running import run as run_module
from langevin_ppl.samplers import langevin as langevin_module
from langevin_ppl.samplers.steps.no_u_turn import no_u_turn_step

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
S = numpyro.sample


def done(posterior):
    return [(remedy["action"], remedy["cause"]) for remedy in posterior.settings["remedies"]]


def normal():
    S("x", dist.Normal(3.0, np.array([0.01, 100.0])))


def jump():
    numpyro.factor("jump", jnp.where(S("x", dist.Normal()) > 0, 0.5, 0))


def cut_off(beyond):
    numpyro.factor("wall", jnp.where(S("x", dist.Normal()) > 0, 0.0, beyond))


def banana():
    S("y", dist.Normal(S("x", dist.Normal()) ** 2, 0.1))


def test_an_easy_posterior_needs_no_remedy():
    posterior = sample_posterior(normal)
    assert posterior.settings["sampler"] == "langevin"
    assert not done(posterior) and not posterior.diagnosis.notes


@pytest.mark.slow
def test_slow_motions_that_no_preconditioner_removes_get_longer_trajectories():
    size, stiffness = 600, 1600

    def smooth():
        x = S("x", dist.ImproperUniform(dist.constraints.real, (), (size,)))
        numpyro.factor("smooth", -(stiffness * jnp.sum(jnp.diff(x) ** 2) + jnp.sum(x**2)) / 2)

    posterior = sample_posterior(smooth, target_ess=400)
    assert ("less_friction", "low_ess") in done(posterior)
    differences = np.diff(np.eye(size), axis=0)
    covariance = np.linalg.inv(stiffness * differences.T @ differences + np.eye(size))
    assert_moments(posterior.samples["x"][..., ::100], 0.0, np.diag(covariance)[::100] ** 0.5)


@pytest.fixture
def hidden_jump(monkeypatch):
    """As if warm-up had seen nothing of it, so that the test is off when sampling begins."""
    monkeypatch.setattr(langevin_module, "length_without_test", lambda *_: 1.0)


def test_a_jump_that_warm_up_missed_is_told_in_the_result_and_the_bar(hidden_jump, capsys):
    posterior = sample_posterior(jump, progress_bar=True)
    assert done(posterior) == [("adjust", "unclear_bias")]
    assert "might have biased the draws, the accept test was turned on" in str(posterior)
    assert "adjust for unclear bias" in capsys.readouterr().err


@pytest.mark.parametrize("sampler", [None, "langevin"])
def test_a_wall_is_sampled_exactly(sampler):
    posterior = sample_posterior(cut_off, -jnp.inf, target_ess=2000, sampler=sampler)
    assert posterior.settings["sampler"] == "langevin" and posterior.settings["adjusted"]
    assert_moments(posterior.samples["x"], stats.halfnorm.mean(), stats.halfnorm.std(), bias=0)


def test_nan_where_there_is_mass_is_not_taken_for_a_wall():
    with pytest.warns(LangevinWarning, match="NaN"):
        posterior = sample_posterior(cut_off, jnp.nan)
    assert posterior.settings["sampler"] == "langevin" and "divergence" in codes(
        posterior.diagnosis
    )


@pytest.mark.parametrize("sampler", [None, pytest.param("mala", marks=pytest.mark.full)])
def test_a_gradient_of_nan_is_not_taken_for_a_wall(sampler):
    """The density is finite at negative x, where half of the mass lies."""

    def model():
        x = S("x", dist.Normal())
        S("y", dist.Normal(jnp.where(x > 0, x * jnp.sqrt(x), 0), 3), obs=0.0)

    with pytest.warns(LangevinWarning, match="jnp.where"):
        posterior = sample_posterior(model, sampler=sampler, max_steps=5000)
    assert "divergence" in codes(posterior.diagnosis)


@pytest.mark.full
def test_nuts_with_our_tuning_is_exact_and_needs_no_warm_up_of_its_own():
    mixing = np.array([[100.0, 0.0], [99.0, 0.1]])

    def model():
        skewed = dist.TransformedDistribution(
            dist.Gumbel().expand([2]).to_event(1),
            dist.transforms.LowerCholeskyAffine(np.zeros(2), mixing),
        )
        S("x", skewed)

    posterior = sample_posterior(model, sampler="exact", target_ess=4000)
    whitened = posterior.samples["x"] @ np.linalg.inv(mixing).T
    assert_moments(whitened, np.euler_gamma, np.pi / 6**0.5, bias=0)
    assert posterior.diagnosis.bias.status == "exact"
    # With a diagonal mass matrix a trajectory alone would take several hundred.
    assert posterior.gradient_evaluations < 40 * posterior.diagnosis.ess


def funnel():
    S("x", dist.Normal(np.zeros(9), jnp.exp(S("v", dist.Normal(0, 1.2)) / 2)))


@pytest.mark.full
def test_a_funnel_as_written_goes_to_nuts_and_resumes_there(tmp_path, monkeypatch, float64):
    sample = partial(sample_posterior, funnel, reparameterize=False, target_ess=500)
    whole, advance, trajectories = sample(), run_module.advance, []
    assert whole.settings["sampler"] == "exact"
    assert_moments(whole.samples["v"], 0.0, 1.2, bias=0)

    def interrupted(dynamics, *arguments):
        trajectories.extend([None] * (dynamics.transition is no_u_turn_step))
        if len(trajectories) == 4:
            raise KeyboardInterrupt
        return advance(dynamics, *arguments)

    with monkeypatch.context() as patch, pytest.warns(LangevinWarning):
        patch.setattr(run_module, "advance", interrupted)
        sample(checkpoint=tmp_path / "run.npz")
    with pytest.raises(InputError, match="moved on to sampler=exact"):
        sample(checkpoint=tmp_path / "run.npz", sampler="langevin")
    resumed = sample(checkpoint=tmp_path / "run.npz")
    np.testing.assert_array_equal(resumed.samples["x"], whole.samples["x"])
    assert resumed.gradient_evaluations == whole.gradient_evaluations


def test_the_test_comes_on_in_a_checkpoint_too(hidden_jump, tmp_path):
    first, second = (sample_posterior(jump, checkpoint=tmp_path / "run.npz") for _ in range(2))
    np.testing.assert_array_equal(first.samples["x"], second.samples["x"])
    assert done(second) == done(first) != []


@pytest.mark.parametrize("max_steps", [1000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_one_budget_covers_all_attempts(max_steps):
    with pytest.warns(LangevinWarning):
        posterior = sample_posterior(banana, max_steps=max_steps, reparameterize=False)
    # The last block and the last audit may run over a little.
    assert posterior.gradient_evaluations < 4 * max_steps + 3000
    first = posterior.diagnosis.problems[0].partition(". ")[0]
    assert any(cause in first for cause in ("too slowly", "too few effective", "funnel"))


@pytest.mark.slow
def test_a_process_with_vague_priors_is_trusted():
    x = np.linspace(-1, 1, 25)
    y = x + 0.2 * x**3 + 0.5 * (0.5 + x) ** 2 * np.sin(4 * x)
    y = stats.zscore(y + 0.15 * np.random.default_rng(0).normal(size=25))
    squares = (x[:, None] - x) ** 2

    def model():
        var, length, noise = (S(name, dist.LogNormal(0, 10)) for name in ("var", "length", "noise"))
        kernel = var * jnp.exp(-squares / 2 / length**2) + noise * jnp.eye(25)
        S("y", dist.MultivariateNormal(jnp.zeros(25), kernel), obs=y)

    axes = np.linspace(-2.5, 0.7, 60), np.linspace(-4, 8, 60), np.linspace(-6, -1, 40)
    log_length, log_var, log_noise = np.meshgrid(*axes, indexing="ij")
    values, vectors = np.linalg.eigh(np.exp(-squares / 2 / np.exp(2 * axes[0])[:, None, None]))
    spectra = np.exp(log_var)[..., None] * values[:, None, None] + np.exp(log_noise)[..., None]
    fit = ((y @ vectors)[:, None, None] ** 2 / spectra + np.log(spectra)).sum(-1)
    weights = special.softmax(-fit / 2 - (log_length**2 + log_var**2 + log_noise**2) / 200)

    samples = sample_posterior(model).samples
    for name, logs in {"length": log_length, "var": log_var, "noise": log_noise}.items():
        mean = np.sum(weights * logs)
        sd = np.sqrt(np.sum(weights * (logs - mean) ** 2))
        assert_moments(np.log(samples[name]), mean, sd, bias=0.05)


@pytest.mark.full
def test_a_non_centred_autoregression_with_noisy_observations(float64):
    rng, lags = np.random.default_rng(0), np.subtract.outer(np.arange(60), np.arange(60))
    y = np.tril(0.8 ** abs(lags)) @ rng.normal(0, 0.5, 60) + rng.normal(0, 0.5, 60)

    def model():
        rho = S("rho", dist.Uniform(-1, 1))
        tau, sigma = S("tau", dist.HalfNormal()), S("sigma", dist.HalfNormal())

        def step(state, y):
            state = rho * state + tau * S("z", dist.Normal())
            S("y", dist.Normal(state, sigma), obs=y)
            return state, None

        scan(step, 0.0, jnp.asarray(y))

    # Given the three parameters y is Normal, so they are weighed on a grid.
    rhos, scales = np.linspace(-0.995, 0.995, 200), np.linspace(0.005, 1.495, 150)
    factors = np.tril(rhos[:, None, None] ** abs(lags))
    values, vectors = np.linalg.eigh(factors @ factors.mT)
    rho, tau, sigma = np.meshgrid(rhos, scales, scales, indexing="ij", sparse=True)
    fit = tau**2 + sigma**2
    for value, score in zip(values.T, (y @ vectors).T, strict=True):
        variance = tau**2 * value[:, None, None] + sigma**2
        fit = fit + score[:, None, None] ** 2 / variance + np.log(variance)
    weights = special.softmax(-fit / 2)

    samples = sample_posterior(model).samples
    for name, points in {"rho": rho, "tau": tau, "sigma": sigma}.items():
        mean = np.sum(weights * points)
        assert_moments(samples[name], mean, np.sqrt(np.sum(weights * (points - mean) ** 2)))


def test_without_the_test_a_wall_is_doubted():
    with pytest.warns(LangevinWarning, match="diverged"):
        posterior = sample_posterior(cut_off, -jnp.inf, sampler=partial(Langevin, adjust=False))
    assert posterior.settings["sampler"] == "langevin"
    assert_mean(posterior.samples["x"], stats.halfnorm.mean(), bias=0.05)
