"""The objectives, their curvature, and the guarantees of gradient descent and SGD."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.infer import MCMC
from scipy.optimize import root
from scipy.special import expit

import langevin_ppl
from langevin_ppl import InputError, LangevinWarning, LogDensity
from langevin_ppl.optimize import (
    Objective,
    curvature,
    gradient_descent,
    l2_from_prior,
    stochastic_gradient_descent,
)
from langevin_ppl.optimize.textbook.batching import Batcher

pytestmark = [pytest.mark.usefixtures("float64"), pytest.mark.filterwarnings("error")]

N, D = 80, 4


def regression(X, y, prior_sd, likelihood):
    w = numpyro.sample("w", dist.Normal(0, prior_sd).expand([X.shape[1]]).to_event(1))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", likelihood(X @ w), obs=y)


def gaussian(mean):
    return dist.Normal(mean, 1)


def logistic(logits):
    return dist.Bernoulli(logits=logits)


class Problem:
    """A random strongly convex regression, with its exact constants and minimum."""

    def __init__(self, seed, likelihood=gaussian):
        random = np.random.default_rng(seed)
        self.X = X = random.normal(size=(N, D)) * random.uniform(0.4, 2, D)
        self.y = X @ random.normal(size=D) + random.normal(size=N)
        self.prior_sd = random.uniform(0.2, 1, 1)
        ridge, spectrum = self.prior_sd[0] ** -2, np.linalg.eigvalsh(X.T @ X)
        if likelihood is logistic:
            self.y = (self.y > 0) * 1.0
            self.mu, self.L = ridge, ridge + spectrum[-1] / 4
            self.optimum = root(lambda w: X.T @ (expit(X @ w) - self.y) + ridge * w, np.zeros(D)).x
        else:
            self.mu, self.L = ridge + spectrum[[0, -1]]
            self.optimum = np.linalg.solve(X.T @ X + ridge * np.eye(D), X.T @ self.y)
        self.density = LogDensity(regression, X, self.y, self.prior_sd, likelihood)
        self.lowest = -float(self.density(self.optimum))


def test_four_objectives_and_the_prior_as_an_l2_penalty():
    problem, w = Problem(0), np.array([0.5, -1, 2, 0.1])
    sd = problem.prior_sd[0]
    misfit = ((problem.y - problem.X @ w) ** 2 + np.log(2 * np.pi)).sum() / 2
    prior = (w @ w / sd**2 + D * np.log(2 * np.pi * sd**2)) / 2
    assert Objective(problem.density, "mle")(w) == pytest.approx(misfit)
    assert Objective(problem.density, "map")(w) == pytest.approx(misfit + prior)
    assert Objective(problem.density, "loss")(w) == pytest.approx(misfit / N)

    regularised = Objective(problem.density, "loss", l2=l2_from_prior(sd, N))
    assert regularised(w) == pytest.approx((misfit + w @ w / (2 * sd**2)) / N)
    np.testing.assert_allclose(N * regularised.value_and_grad(w)[1], -problem.density.gradient(w))
    np.testing.assert_allclose(gradient_descent(regularised).position, problem.optimum, atol=1e-4)


def test_a_loss_of_ones_own():
    problem = Problem(1, logistic)
    l2 = l2_from_prior(problem.prior_sd[0], N)

    def loss(params, x, y):
        return optax.sigmoid_binary_cross_entropy(x @ params["slopes"], y)

    objective = Objective.from_loss(
        loss, problem.X, problem.y, initial={"slopes": np.ones(D)}, l2=l2
    )
    run = gradient_descent(objective, keep_path=True)
    assert run.curvature.is_global
    assert run.curvature.smoothness == pytest.approx(problem.L / N)
    assert run.curvature.strong_convexity == pytest.approx(l2)
    np.testing.assert_array_equal(run.path[0], np.ones(D))
    np.testing.assert_allclose(run.params["slopes"], problem.optimum, atol=1e-4)


@pytest.mark.parametrize(
    "loss",
    [
        lambda w, y: optax.huber_loss(w, y, delta=1e6),
        lambda w, y: (w - y) ** 2 + abs(w - 1e6),
        lambda w, y: (w - y) ** 2 - jax.nn.softplus(w),
        lambda w, y: (w - y) ** 2 + jax.nn.softplus(w**2),
        lambda w, y: (w - y) ** 2 + w * jax.nn.softplus(w),
    ],
)
def test_constants_are_not_called_global_without_proof(loss):
    assert not curvature(Objective.from_loss(loss, np.ones(3), initial=1.0)).is_global


def test_curvature_at_a_point():
    density = LogDensity(lambda: numpyro.sample("x", dist.Gamma(3.0, 1.0)))
    found = curvature(density, {"x": 5.0})
    assert (found.smoothness, found.condition_number, found.is_global) == (
        pytest.approx(5),
        1,
        False,
    )


def test_matrix_free_curvature_brackets_the_spectrum():
    X = np.random.default_rng(0).normal(size=(400, 250))
    found = curvature(LogDensity(regression, X, np.zeros(400), 1.0, gaussian))
    mu, L = 1 + np.linalg.eigvalsh(X.T @ X)[[0, -1]]
    assert mu * (1 - 1e-6) < found.strong_convexity <= mu
    assert L <= found.smoothness < L * (1 + 1e-6)


@pytest.mark.parametrize("likelihood", [gaussian, logistic])
def test_no_guarantee_of_gradient_descent_is_violated_on_random_problems(likelihood):
    for seed in range(10):
        problem = Problem(seed, likelihood)
        start = np.random.default_rng(seed).normal(size=D) * 3 * (seed % 2)
        run = gradient_descent(problem.density, start)
        assert run.converged
        assert run.curvature.is_global
        assert run.curvature.smoothness == pytest.approx(problem.L)
        assert run.curvature.strong_convexity == pytest.approx(problem.mu)

        gaps = run.history["objective"].to_numpy() - problem.lowest
        squares, steps = run.history["gradient_norm"].to_numpy() ** 2, run.history.index.to_numpy()
        rate = gaps[0] * (1 - problem.mu / problem.L) ** steps
        assert (-np.diff(gaps) >= squares[:-1] / (2 * problem.L) - 1e-11).all()
        assert (gaps <= rate + 1e-11).all()
        assert (gaps <= squares / (2 * problem.mu) + 1e-11).all()
        assert gaps[-1] <= run.tolerance
        np.testing.assert_allclose(run.history["gap"], gaps, atol=1e-9)
        np.testing.assert_allclose(run.history["gap_bound"], rate, rtol=1e-6)
        assert (run.history["example_gradients"] == N * steps).all()
        assert run.guarantees["holds"].tolist() == [True] * 5


def test_a_schedule_is_followed_across_compiled_blocks():
    problem = Problem(0, logistic)

    def schedule(step):
        return 1e-4 if step < 1100 else 2e-4

    run = gradient_descent(problem.density, step_size=schedule, num_steps=1200, tolerance=0)
    w = np.zeros(D)
    for step in range(1200):
        w -= schedule(step) * (problem.X.T @ (expit(problem.X @ w) - problem.y) + w * problem.mu)
    np.testing.assert_allclose(run.position, w, rtol=1e-9)


def test_ula_without_its_noise_is_gradient_descent(monkeypatch):
    problem, start = Problem(2, logistic), np.array([1.0, -1, 2, 0.5])
    run = gradient_descent(problem.density, start, step_size=0.01, num_steps=20, keep_path=True)
    monkeypatch.setattr(
        jax.random, "normal", lambda _, shape=(), dtype=float: jnp.zeros(shape, dtype)
    )
    jax.clear_caches()
    kernel = langevin_ppl.ULA(regression, step_size=0.01)
    mcmc = MCMC(kernel, num_warmup=0, num_samples=20, progress_bar=False)
    mcmc.run(jax.random.key(0), *problem.density.model_args, init_params={"w": start})
    # Programs without noise must not be left for other tests to reuse.
    jax.clear_caches()
    np.testing.assert_allclose(mcmc.get_samples()["w"], run.path[1:], rtol=1e-10)


@pytest.mark.parametrize("multiple", [2.01, 50])
def test_a_step_beyond_two_over_l_is_warned_of_and_stopped(multiple):
    problem = Problem(0)
    with pytest.warns(LangevinWarning) as caught:
        run = gradient_descent(problem.density, step_size=multiple / problem.L, num_steps=100)
    assert f"beyond 2/L = {2 / problem.L:.4g}" in str(caught[0].message)
    assert f"1/L = {1 / problem.L:.4g}" in str(caught[1].message)
    assert run.outcome == "diverged"
    assert np.isfinite(run.position).all()


def test_backtracking_where_l_is_not_global():
    problem = Problem(3)
    counts = np.random.default_rng(0).poisson(np.exp(problem.X[:, 0] + 2))
    density = LogDensity(regression, problem.X, counts, 1.0, lambda x: dist.Poisson(jnp.exp(x)))
    run = gradient_descent(density)
    assert run.converged
    assert not run.curvature.is_global
    assert (np.diff(run.history["objective"]) <= 1e-10).all()
    assert run.history["example_gradients"].iloc[-1] > N * run.history.index[-1]
    score = problem.X.T @ (counts - np.exp(problem.X @ run.position))
    np.testing.assert_allclose(score, run.position, atol=0.01)


def test_whitening_solves_in_one_step_what_raw_scales_make_hopeless():
    problem = Problem(0)
    density = LogDensity(regression, problem.X * [1e4, 1, 1, 1], problem.y, np.ones(1), gaussian)
    with pytest.warns(LangevinWarning, match="out of steps.*whiten=True"):
        gradient_descent(density, num_steps=500, tolerance=1e-6)
    run = gradient_descent(density, whiten=True)
    assert run.converged
    assert run.history.index[-1] == 1


@pytest.mark.parametrize("batch_size", [1, 8])
def test_the_minibatch_gradient_is_unbiased_on_random_problems(batch_size):
    for seed in range(5):
        problem, w = Problem(seed), np.random.default_rng(seed).normal(size=D)
        objective = Objective(problem.density, "map", l2=3.0)
        batcher = Batcher(objective, batch_size, None, seed)
        gradients = np.concatenate([batcher._gradients(None, w)[0] for _ in range(4)])
        by_row = N * problem.X * (problem.X @ w - problem.y)[:, None]
        exact = by_row.mean(0) + w / problem.prior_sd**2 + 3 * w
        error = by_row.std(0) / np.sqrt(batch_size * len(gradients))
        assert (abs(gradients.mean(0) - exact) < 4 * error).all()


def test_the_theoretical_step_of_sgd_keeps_its_promise_on_average():
    problem, tolerance = Problem(4), 1.0
    variance = (N * problem.X * problem.y[:, None]).var(0).sum() / 8
    constants, gaps = curvature(problem.density), []
    for seed in range(4):
        run = stochastic_gradient_descent(
            problem.density, batch_size=8, tolerance=tolerance, seed=seed, curvature=constants
        )
        assert run.gradient_variance == pytest.approx(variance, rel=0.2)
        step = problem.mu * tolerance / (problem.L * run.gradient_variance)
        np.testing.assert_allclose(run.history["step_size"].iloc[1:], min(step, 1 / problem.L))
        assert (run.history["example_gradients"] == 8 * run.history.index).all()
        gaps.append(run.objective - problem.lowest)
        assert (run.history["gap"].iloc[-5:] <= run.history["gap_bound"].iloc[-5:]).all()
    assert 0 < np.mean(gaps) <= tolerance


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1, "step_size": "decay", "average": True},
        {"batch_size": 8, "step_size": "decay", "whiten": True},
        {"batch_size": 8, "step_size": optax.cosine_decay_schedule(1e-3, 20_000)},
        {"batch_size": 8, "optimizer": optax.adam(0.01), "average": True},
    ],
)
def test_sgd_reaches_the_map_with_the_prior_unscaled(options):
    problem = Problem(5)
    run = stochastic_gradient_descent(problem.density, num_steps=20_000, num_records=3, **options)
    # An efficient method is D/2 nats times (rows / rows read) away: at most 0.008 here.
    assert 0 < run.objective - problem.lowest < 0.1


def test_the_average_weighs_each_iterate_by_its_step():
    objective = Objective.from_loss(lambda w, y: (w - y) ** 2 / 2, np.ones(5), initial=3.0)
    run = stochastic_gradient_descent(objective, step_size=1e-3, num_steps=5000, average=True)
    steps = np.arange(1, 5001)
    assert run.params["w"] == pytest.approx(np.average(1 + 2 * 0.999**steps, weights=steps))


def test_sgd_that_diverges_is_stopped():
    problem = Problem(5)
    with pytest.warns(LangevinWarning, match="SGD diverged"):
        run = stochastic_gradient_descent(problem.density, batch_size=1, step_size=1.9 / problem.L)
    assert np.isfinite(run.position).all()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (gradient_descent, {"step_size": -1}, "step_size=-1"),
        (gradient_descent, {"step_size": lambda step: np.nan}, "nan at step 0"),
        (gradient_descent, {"initial": [1.0]}, "vector of length 4"),
        (gradient_descent, {"tolerance": -1}, "tolerance=-1"),
        (stochastic_gradient_descent, {"batch_size": 0}, "batch_size=0"),
        (stochastic_gradient_descent, {"step_size": "cosine"}, "step_size='cosine'"),
        (stochastic_gradient_descent, {"optimizer": optax.adam}, r"optax.adam\(0.01\)"),
        (stochastic_gradient_descent, {"optimizer": optax.sgd(1), "step_size": 1}, "Leave out"),
    ],
)
def test_bad_options_are_named(method, options, message):
    with pytest.raises(InputError, match=message):
        method(Problem(0).density, **options)
