"""The stored answers, against other ways of finding them, and the targets' models."""

import os

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, init_to_median, init_to_uniform
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from scipy import special, stats

from benchmarks import scoring, targets
from benchmarks.samplers import flatten
from benchmarks.target import ANSWERS, column, judged
from benchmarks.targets import posteriordb

pytestmark = pytest.mark.usefixtures("float64")
PLANAR = ["ring", "raw_regression", "lasso", "small_logistic", "separated_logistic"]
DECEPTIVE = ["jump", "spike_0.01", "rare_wide_component", "vague_concentration", "uniform_bound"]
BEYOND_NUTS = ("jump", "multimodal", "plateau")


def centred_statistics(target, samples):
    """Four for each judged scalar, whose expectations are zero if the answer is right."""
    answer = target.answer()
    draws = judged(target.derive(samples), answer)
    z = (draws - column(answer, "mean")) / column(answer, "sd")
    tails = draws < column(answer, "q5"), draws > column(answer, "q95")
    return np.array([z, (z**2 - 1) / 2, *np.subtract(tails, 0.05)])


def assert_standard(target, draws, weights):
    """Weighted draws have the target's moments and quantiles, within four standard errors."""
    assert 1 / (weights**2).sum() > 1000
    for (centred,) in centred_statistics(target, {site: x[None] for site, x in draws.items()}):
        assert (abs(weights @ centred) < 4 * np.sqrt(weights**2 @ centred**2)).all()


def test_names_are_unique_and_every_answer_has_a_target():
    names = [name for group in targets.GROUPS for name in targets.members(group)]
    assert len({*names, *targets.GROUPS}) == len(names) + len(targets.GROUPS)
    assert {path.stem for path in ANSWERS.iterdir()} <= set(names)


@pytest.mark.parametrize(
    ("group", "count"),
    [
        pytest.param("shapes", 55, marks=pytest.mark.slow),
        pytest.param("assorted", 54, marks=pytest.mark.full),
        pytest.param("held-out", 30, marks=pytest.mark.full),
    ],
)
def test_every_target_has_an_answer_for_its_data_and_its_sites(group, count):
    assert len(targets.members(group)) == count
    for name in targets.members(group):
        target = targets.load(group, name)
        dimension, _, constrain = flatten(target.model, target.args)
        shapes = jax.eval_shape(constrain, np.zeros((2, 3, dimension)), target.args)
        draws = {site: np.full(x.shape, 0.5) for site, x in shapes.items()}
        assert np.isfinite(centred_statistics(target, draws)).all(), name


def test_every_posteriordb_model_takes_the_data_that_its_recipe_makes():
    class MadeUp(dict):
        def __missing__(self, name):
            return np.arange(1.0, 9)

    data = MadeUp(X=np.ones((8, 3)), K=np.array(2.0), sigma1=np.array(0.5))
    for name, model, arguments in posteriordb.LINEAR + posteriordb.OTHERS:
        assert flatten(model, arguments(data))[0] > 0, name


@pytest.mark.full
@pytest.mark.parametrize(("group", "name"), targets.select(["slow", "slow-held-out"]))
def test_a_slow_model_has_a_finite_gradient(group, name):
    if group == "slow" and "POSTERIORDB" not in os.environ:
        pytest.skip("Set POSTERIORDB to a clone of posteriordb.")
    target = targets.load(group, name)
    dimension, density, _ = flatten(target.model, target.args)
    position = np.random.default_rng(0).uniform(-0.1, 0.1, dimension)
    value, gradient = jax.jit(jax.value_and_grad(density))(position, target.args)
    assert np.isfinite(value) and np.isfinite(gradient).all() and gradient.all()


def test_eight_schools_matches_weighted_prior_draws():
    target = targets.load("shapes", "centred_eight_schools")
    (sigma, y), rng = target.args, np.random.default_rng(0)
    mu, tau = rng.normal(0, 5, 200_000), np.abs(5 * rng.standard_cauchy(200_000))
    theta = rng.normal(mu[:, None], tau[:, None], (200_000, 8))
    weights = special.softmax(stats.norm.logpdf(y, theta, sigma).sum(axis=1))
    assert_standard(target, {"mu": mu, "tau": tau, "theta": theta}, weights)


@pytest.mark.parametrize("name", [*PLANAR, *DECEPTIVE, "small_poisson", "centred_groups"])
def test_an_answer_matches_importance_sampling_of_the_model_itself(name):
    target, rng = targets.load("shapes", name), np.random.default_rng(0)
    draws, log_proposal = {}, 0
    for site, known in target.answer().items():
        noise = rng.standard_t(5, (100_000, len(known["mean"])))
        x = known["mean"] + known["sd"] * noise
        log_proposal += (stats.t.logpdf(noise, 5) - x * known.get("log", 0)).sum(axis=1)
        draws[site] = np.squeeze(np.exp(x) if known.get("log") else x)
    score = jax.jit(jax.vmap(lambda values: log_density(target.model, target.args, {}, values)[0]))
    assert_standard(target, draws, special.softmax(np.asarray(score(draws)) - log_proposal))


def centred(model):
    """The same posterior, with a non-centred hierarchy centred again."""

    def wrapped(*args):
        def recentre(name, fn, obs):
            shift = dist.transforms.AffineTransform(seen["mu"]["value"], seen["tau"]["value"])
            moved = numpyro.sample("moved", dist.TransformedDistribution(fn, shift))
            return None, shift.inv(moved)

        with handlers.trace() as seen:
            handlers.reparam(model, dict.fromkeys(["z", "effect_z"], recentre))(*args)

    return wrapped


def nuts_draws(target, name):
    model = target.model
    # NUTS itself misses a tail of a hierarchy that is written in the form that does not suit it.
    if target.kind == "curved" or name == "three_sites_noncentred":
        model = centred(model)
    if target.kind == "funnel":
        model = handlers.reparam(model, dict.fromkeys(["effect", "second"], LocScaleReparam(0)))
    # The medians of its priors overflow.
    start = init_to_uniform if name == "batch_yields" else init_to_median
    kernel = NUTS(model, dense_mass=True, target_accept_prob=0.95, init_strategy=start)
    mcmc = MCMC(kernel, num_warmup=2000, num_samples=20_000, progress_bar=False)
    mcmc.run(jax.random.key(0), *target.args)
    return {site: np.asarray(x) for site, x in mcmc.get_samples(group_by_chain=True).items()}


def resampled_prior_draws(target):
    def draw(key):
        trace = handlers.trace(handlers.seed(target.model, key)).get_trace(*target.args)
        latent = {name: site["value"] for name, site in trace.items() if not site["is_observed"]}
        prior = sum(trace[name]["fn"].log_prob(x).sum() for name, x in latent.items())
        return latent, log_density(target.model, target.args, {}, latent)[0] - prior

    keys = jax.random.split(jax.random.key(0), 4_000_000)
    latent, log_weights = jax.lax.map(draw, keys, batch_size=10_000)
    weights = special.softmax(np.nan_to_num(log_weights, nan=-np.inf))
    # So few, against the ESS, that they are as good as independent.
    count = min(int(0.1 / (weights**2).sum()), 40_000)
    chosen = np.random.default_rng(0).choice(len(weights), count, p=weights)
    return {site: np.asarray(x)[None, chosen] for site, x in latent.items()}


@pytest.mark.reference
@pytest.mark.parametrize(("group", "name"), targets.select(["assorted"]))
def test_an_answer_matches_draws_from_the_numpyro_model(group, name):
    target = targets.load(group, name)
    is_beyond = target.kind in BEYOND_NUTS
    samples = resampled_prior_draws(target) if is_beyond else nuts_draws(target, name)
    jax.clear_caches()
    errors = centred_statistics(target, samples)
    standard_errors = scoring.standard_errors(judged(target.derive(samples), target.answer()))
    assert standard_errors[0].max() < 0.04, "the draws are too few to check anything"
    # Thousands of statistics are compared in all.
    assert (np.abs(errors.mean(axis=(1, 2))) < 4.5 * standard_errors).all()
    sd_error_of_exact_draws = errors[1].std(axis=(0, 1)).max() / np.sqrt(4000)
    assert 2 * stats.norm.sf(0.1 / sd_error_of_exact_draws) < 1 / 200
