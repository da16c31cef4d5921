"""Modes that differ get their shares of the draws, and of relabellings one is sampled."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, assert_moments, codes, draws_of, run_mcmc
from numpyro.contrib.control_flow import scan
from scipy import special, stats

from langevin_ppl import (
    Langevin,
    LangevinWarning,
    LogDensity,
    diagnose,
    load,
    sample_posterior,
    save,
)
from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.optimize.modes.mixture import ModeMixture
from langevin_ppl.optimize.modes.survey import Survey
from langevin_ppl.optimize.modes.symmetry import find_labelling
from langevin_ppl.optimize.modes.top_level import Places
from langevin_ppl.optimize.search.modes import find_modes
from langevin_ppl.samplers import searching
from langevin_ppl.samplers.audit.findings import unvisited_regions
from langevin_ppl.samplers.exact import ExactMethod
from langevin_ppl.samplers.mala import MalaMethod
from langevin_ppl.samplers.steps import Chain, Point, advance

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
S = numpyro.sample


def normals(weights, means, sds):
    means = np.reshape(means, (len(weights), -1)).astype(float)
    parts = dist.Normal(means, np.reshape(sds, (-1, 1))).to_event(1)
    S("x", dist.MixtureSameFamily(dist.Categorical(np.array(weights)), parts))


def assert_shares(posterior, expected):
    shares, errors = (np.array(posterior.settings[x]) for x in ("mode_shares", "mode_share_errors"))
    assert np.all(abs(shares - expected) < 4.5 * errors) and np.all(errors < 0.02)


def assert_on_grid(draws, points, weights):
    mean = np.sum(weights * points)
    assert_moments(draws, mean, np.sqrt(np.sum(weights * (points - mean) ** 2)))


@pytest.mark.parametrize("seed", range(3))
def test_far_modes_of_unlike_widths_get_their_shares(seed):
    posterior = sample_posterior(normals, [0.2, 0.8], [-8, 8], [0.5, 2.0], seed=seed)
    assert_shares(posterior, [0.8, 0.2])
    x, mode = posterior.samples["x"][..., 0], posterior.sample_stats["mode"]
    assert_mean(1.0 * (x < -4), 0.2)
    assert_moments(np.where(mode, (x + 8) / 0.5, (x - 8) / 2), 0.0, 1.0, bias=0)
    assert "2 modes" in posterior.diagnosis.notes[0] and "±" in posterior.diagnosis.notes[0]


def test_a_broad_mode_far_above_a_narrow_one_is_weighed():
    """In 50 dimensions its peak is 114 nats lower, yet it holds most of the mass."""
    means = np.outer([0, 30], np.ones(50))
    potential = BatchedPotential(LogDensity(normals, [0.3, 0.7], means, [1.0, 10.0]))
    masses = find_modes(potential, means + 0.5).log_mass
    np.testing.assert_allclose(special.softmax(masses), [0.3, 0.7], atol=0.02)


def test_a_search_ends_unfinished_when_its_budget_is_spent():
    density = LogDensity(normals, np.ones(6) / 6, np.arange(6) * 8 - 20, np.ones(6))
    kinds, costs = [], []
    for budget in np.inf, 1:
        survey, potential = Survey(density, Randomness(0)), BatchedPotential(density, budget)
        survey(potential, np.linspace(-5, 5, 8)[:, None])
        kinds.append(survey.landscape.kind)
        costs.append(potential.evaluations)
    assert kinds == ["distinct", "many"] and costs[1] < costs[0] / 2


def test_a_missed_spike_is_found_beside_sites_with_labels():
    rng = np.random.default_rng(0)
    y = np.repeat([-3.0, 3.0], 25)

    def model():
        parts = dist.Normal(S("means", dist.Normal(0, 5).expand([2])))
        S("y", dist.MixtureSameFamily(dist.Categorical(np.ones(2) / 2), parts), obs=y)
        normals([0.3, 0.7], [0, 1], [1e-4, 1.0])

    potential, centre, sds = BatchedPotential(LogDensity(model)), [-3, 3, 1], [0.2, 0.2, 1]
    labelled = find_labelling(potential, np.array(centre), np.diag(sds)).sites(potential.density)
    draws = rng.normal(centre, sds, (250, 4, 3))
    with np.errstate(all="ignore"):
        (problem,) = unvisited_regions(potential, draws, held=labelled)
    assert labelled == ["means"] and problem.sites == ("x",) and "spike" in problem.message


def test_jumps_go_on_from_a_checkpoint_and_their_shares_are_saved(tmp_path):
    arguments, path = (normals, [0.2, 0.8], [-8, 8], [0.5, 2.0]), tmp_path / "run.npz"
    first = sample_posterior(*arguments, checkpoint=path)
    longer = sample_posterior(*arguments, checkpoint=path, target_ess=4000)
    np.testing.assert_array_equal(longer.samples["x"], first.extend(4000).samples["x"])
    save(longer, tmp_path / "run.nc")
    assert_shares(load(tmp_path / "run.nc"), [0.8, 0.2])


@pytest.mark.parametrize(
    "method", [MalaMethod(), pytest.param(ExactMethod(), marks=pytest.mark.slow)]
)
def test_jumps_are_exact_however_poorly_the_modes_are_known(method):
    density = LogDensity(normals, [0.3, 0.7], [-2, 2], [0.5, 1.0])
    wrong = ModeMixture.of(np.array([[-1.4], [2.5]]), np.array([[[1.0]], [[0.6]]]), np.log([9, 1]))
    tuning = method.first_tuning(density)._replace(modes=wrong, step_size=0.3)
    dynamics, zeros = method.dynamics(density, tuning), np.zeros((64, 1))
    energy, gradient = density.value_and_grad(zeros[0])
    chains, blocks = Chain.at(Point(zeros, zeros, zeros[:, 0] - energy, zeros - gradient)), []
    for block in range(5):
        noise = dynamics.noise(Randomness(block), (256, 64, 1))
        chains, record, _ = advance(dynamics, chains, tuning, noise)
        blocks.append(record.position[..., 0])
    x = np.concatenate(blocks[1:]).T
    for edge in (-2.5, -2, 0, 2, 3):
        assert_mean(1.0 * (x < edge), np.dot([0.3, 0.7], stats.norm.cdf(edge, [-2, 2], [0.5, 1])))


def lattice(side):
    return (
        np.full(side**2, side**-2),
        4 * np.mgrid[:side, :side].reshape(2, -1).T - 2 * side + 2,
        0.3,
    )


@pytest.mark.slow
def test_more_modes_than_starts_are_all_found():
    assert_shares(sample_posterior(normals, *lattice(3)), np.full(9, 1 / 9))


def test_too_many_modes_are_the_first_thing_said():
    with pytest.warns(LangevinWarning):
        posterior = sample_posterior(normals, *lattice(6))
    assert posterior.diagnosis.problems[0].startswith("The posterior has too many modes")


def test_a_symmetric_density_without_data_has_two_modes():
    assert_shares(sample_posterior(normals, [0.5, 0.5], [[-3, 3], [3, -3]], 0.5), [0.5, 0.5])


def test_a_change_of_sign_is_no_relabelling():
    def model():
        S("y", dist.Normal(S("x", dist.Normal(0, 2)) ** 2, 0.5), obs=np.linspace(3, 5, 20))

    assert_shares(sample_posterior(model), [0.5, 0.5])


def test_a_ring_is_one_mode():
    def model():
        x = S("x", dist.Normal(0, 10).expand([2]))
        numpyro.factor("ring", -(((jnp.linalg.norm(x) - 3) / 0.3) ** 2) / 2)

    posterior = sample_posterior(model, target_ess=400)
    assert "mode_shares" not in posterior.settings
    assert_mean(posterior.samples["x"], 0.0)


def test_a_named_sampler_does_not_jump_and_says_what_would():
    with pytest.warns(LangevinWarning, match="Leave sampler out"):
        named = sample_posterior(normals, [0.2, 0.8], [-8, 8], [0.5, 2.0], sampler="langevin")
    assert codes(named.diagnosis) == ["separate_modes"]


@pytest.fixture
def first_search_finds_nothing(monkeypatch):
    search, calls = Survey.__call__, []

    def blind_once(self, potential, starts):
        calls.append(None)
        if len(calls) > 1:
            return search(self, potential, starts)
        modes = find_modes(potential, starts)
        self.main = modes._replace(regular=modes.regular & False)
        return self.main

    monkeypatch.setattr(Survey, "__call__", blind_once)


@pytest.fixture
def no_search_finds_anything(first_search_finds_nothing, monkeypatch):
    """The chains then fall from their own starts, into whichever modes lie below."""
    monkeypatch.setattr(searching, "_elsewhere", lambda *_: Places(np.empty(0)))


def test_modes_that_only_the_chains_find_get_their_shares(no_search_finds_anything):
    assert_shares(sample_posterior(normals, [0.2, 0.8], [-8, 8], [1.0, 1.0]), [0.8, 0.2])


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2))
def test_a_process_with_two_length_scales(seed):
    x = np.linspace(0, 10, 30)
    y = np.sin(0.5 * x) + 0.45 * np.sin(4.5 * x) + 0.15 * np.random.default_rng(1).normal(size=30)
    squares = (x[:, None] - x) ** 2

    def model():
        length, noise = S("length", dist.LogNormal(0, 1)), S("noise", dist.LogNormal(-1.5, 0.5))
        kernel = 0.5 * jnp.exp(-squares / 2 / length**2) + noise**2 * jnp.eye(30)
        S("y", dist.MultivariateNormal(jnp.zeros(30), kernel), obs=y)

    log_length, log_noise = np.linspace(-3, 3, 300)[:, None], np.linspace(-4, 1, 100)
    values, vectors = np.linalg.eigh(0.5 * np.exp(-squares / 2 / np.exp(2 * log_length[..., None])))
    spectra = values[:, None] + np.exp(2 * log_noise)[:, None]
    fit = ((y @ vectors)[:, None] ** 2 / spectra + np.log(spectra)).sum(-1)
    weights = special.softmax(-(fit + log_length**2 + ((log_noise + 1.5) / 0.5) ** 2) / 2)

    posterior = sample_posterior(model, seed=seed, target_ess=2000)
    short = weights[log_length[:, 0] < 0].sum()
    assert_shares(posterior, [short, 1 - short])
    assert_on_grid(np.log(posterior.samples["length"]), log_length, weights)
    assert_on_grid(np.log(posterior.samples["noise"]), log_noise, weights)


CLUSTERED = np.random.default_rng(0).normal(size=40) + np.repeat([-3, 3], 20)


def clusters(weights=(0.5, 0.5)):
    mu = S("mu", dist.Normal(0, 5).expand([2]).to_event(1))
    with numpyro.plate("rows", 40):
        z = S("z", dist.Categorical(np.array(weights)), infer={"enumerate": "parallel"})
        S("y", dist.Normal(mu[z]), obs=CLUSTERED)


def assert_one_labelling(posterior):
    low, high = np.linspace(-5, -1, 100)[:, None], np.linspace(1, 5, 100)
    rows = np.logaddexp(*(-((CLUSTERED - mu[..., None]) ** 2) / 2 for mu in (low, high)))
    weights = special.softmax(rows.sum(-1) - (low**2 + high**2) / 50)
    assert_on_grid(posterior.samples["mu"][..., 0], low, weights)
    assert_on_grid(posterior.samples["mu"][..., 1], high, weights)
    assert "relabellings of one another, and one was sampled" in posterior.diagnosis.notes[0]


@pytest.mark.parametrize("seed", range(3))
def test_one_labelling_of_a_mixture_is_sampled_at_once(seed):
    posterior = sample_posterior(clusters, seed=seed)
    assert_one_labelling(posterior)
    assert posterior.gradient_evaluations < 20_000


def test_the_search_from_the_draws_finds_the_labellings(first_search_finds_nothing):
    assert_one_labelling(sample_posterior(clusters, num_chains=8))


def test_chains_that_settle_in_two_labellings_move_to_one(no_search_finds_anything):
    posterior = sample_posterior(clusters, num_chains=8)
    assert posterior.settings["remedies"][0]["action"] == "one_labelling"
    assert_one_labelling(posterior)


@pytest.mark.slow
def test_labellings_that_the_model_tells_apart_both_count():
    y = np.random.default_rng(0).normal(size=41) + np.repeat([-4, 4], [20, 21])

    def model():
        parts = dist.Normal(S("mu", dist.Normal(0, 5).expand([2])))
        S("y", dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), parts), obs=y)

    # The labellings differ by the weight of the one row that the larger cluster has more.
    posterior = sample_posterior(model)
    assert_shares(posterior, [0.7, 0.3])
    assert "Sort the components" in posterior.diagnosis.notes[0]


@pytest.mark.full
def test_one_labelling_of_a_hidden_markov_model():
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(100) < 0.15) % 2
    y = np.array([-3.0, 3.0])[states] + 0.5 * rng.normal(size=100)

    def model():
        moves = S("moves", dist.Dirichlet(np.ones(2)).expand([2]).to_event(1))
        mu = S("mu", dist.Normal(0, 5).expand([2]).to_event(1))

        def step(state, y):
            state = S("state", dist.Categorical(moves[state]), infer={"enumerate": "parallel"})
            S("y", dist.Normal(mu[state], 0.5), obs=y)
            return state, None

        scan(step, 0, jnp.asarray(y))

    posterior = sample_posterior(model)
    assert posterior.gradient_evaluations < 20_000
    assert "relabellings of one another, and one was sampled" in posterior.diagnosis.notes[0]
    # The states are twelve SDs apart and so as good as known, which makes all else conjugate.
    precision = np.bincount(states) / 0.25 + 1 / 25
    assert_moments(
        posterior.samples["mu"], np.bincount(states, y) / 0.25 / precision, precision**-0.5
    )
    counts = 1 + np.bincount(2 * np.r_[0, states[:-1]] + states).reshape(2, 2)
    exact = stats.beta(counts, counts[:, ::-1])
    assert_moments(jax.device_get(posterior.samples["moves"]), exact.mean(), exact.std())


@pytest.mark.full
def test_a_mixture_under_a_hierarchical_prior_keeps_to_one_labelling():
    random = np.random.default_rng(0)
    clusters = random.normal(-4, 1, 40), random.normal(4, 1, 60)

    def model():
        spread = numpyro.sample("spread", dist.LogNormal(1, 0.5))
        means = numpyro.sample("means", dist.Normal(0, spread).expand([2]))
        weights = dist.Categorical(numpyro.sample("weights", dist.Dirichlet(np.ones(2))))
        mixture = dist.MixtureSameFamily(weights, dist.Normal(means))
        numpyro.sample("y", mixture, obs=np.concatenate(clusters))

    posterior = sample_posterior(model)
    assert posterior.diagnosis.ok
    assert posterior.settings["relabellings"] == 2
    means = np.sort(posterior.samples["means"].mean((0, 1)))
    np.testing.assert_allclose(means, [x.mean() for x in clusters], atol=0.04)


@pytest.mark.parametrize(
    "chain_method", ["vectorized", pytest.param("sequential", marks=pytest.mark.slow)]
)
def test_mcmc_gives_separate_modes_their_shares(chain_method):
    options = {"num_chains": 4, "chain_method": chain_method, "num_samples": 1000}
    mcmc = run_mcmc(Langevin(normals), [0.1, 0.9], [-8, 8], [0.5, 2.0], **options)
    assert_mean(1.0 * (draws_of(mcmc)["x"] > -4), 0.9)
    assert diagnose(mcmc).ok


@pytest.mark.parametrize(
    "chain_method",
    [
        pytest.param("vectorized", marks=pytest.mark.slow),
        pytest.param("sequential", marks=pytest.mark.full),
    ],
)
def test_mcmc_keeps_to_one_labelling(chain_method):
    mcmc = run_mcmc(Langevin(clusters), num_chains=4, chain_method=chain_method, num_samples=500)
    assert diagnose(mcmc).ok and (np.diff(draws_of(mcmc)["mu"]) > 4).all()


def annotated(seed=0):
    """Five raters sort 45 items into four classes, two of them so rare that chains swap them."""
    truth = np.repeat(np.arange(4), [19, 19, 5, 2])[:, None]
    errors = np.random.default_rng(seed).choice([-1, 0, 1], (45, 5), p=[0.12, 0.76, 0.12])
    return (truth + errors).clip(0, 3)


def raters(labels):
    with numpyro.plate("rater", 5, dim=-2), numpyro.plate("class", 4):
        confusion = S("confusion", dist.Dirichlet(np.ones(4)))
    shares = numpyro.deterministic("percent", 100 * S("shares", dist.Dirichlet(np.ones(4))))
    rows = jnp.log(confusion[np.arange(5), :, labels]).sum(1) + jnp.log(shares / 100)
    numpyro.factor("labels", jax.nn.logsumexp(rows, axis=1))


@pytest.mark.slow
def test_axes_that_permute_together_are_found():
    density = LogDensity(raters, annotated(), jacobian=True)
    potential, (first, second) = BatchedPotential(density), Randomness(0).normal((2, 63))
    labelling = find_labelling(potential, first, 0.1 * np.eye(63))
    values = density.constrain(second)
    order = np.array([2, 0, 3, 1])
    swapped = {"shares": values["shares"][order], "confusion": values["confusion"][:, order]}
    both = np.array([second, density.unconstrain(swapped)])
    for ordered in (
        labelling.applied(density, both),
        jax.jit(partial(labelling.applied, density))(both),
    ):
        np.testing.assert_allclose(*ordered, atol=1e-3)
        np.testing.assert_allclose(density(ordered[0]), density(second), rtol=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2))
def test_an_annotation_model_is_in_one_labelling(seed):
    posterior = sample_posterior(raters, annotated(), seed=seed)
    shares = np.sort(posterior.samples["shares"].mean((0, 1)))
    assert shares[1] < 0.2 and shares[2] > 0.28 and posterior.gradient_evaluations < 250_000
    np.testing.assert_allclose(
        posterior.samples["percent"], 100 * posterior.samples["shares"], 1e-5
    )


@pytest.mark.slow
def test_mcmc_searches_a_bare_potential_with_chains_in_turn():
    def potential(x):
        return -jnp.logaddexp(-((x + 6) ** 2) / 2, np.log(9) - (x - 6) ** 2 / 2)

    options = {"num_chains": 2, "chain_method": "sequential", "num_samples": 1500}
    starts = {"init_params": jnp.array([-6.0, -5.0])}
    assert_mean(
        draws_of(run_mcmc(Langevin(potential_fn=potential), run=starts, **options)) > 0, 0.9
    )


@pytest.mark.slow
@pytest.mark.parametrize("place", [5.0, 6.0])
def test_a_spike_within_a_broad_mode_gets_its_share(place):
    options = {"num_chains": 4, "chain_method": "vectorized", "num_samples": 1000}
    mcmc = run_mcmc(Langevin(normals), [0.3, 0.7], [place, 5], [0.001, 1], **options)
    assert_mean(abs(draws_of(mcmc)["x"] - place) < 0.003, 0.301)
