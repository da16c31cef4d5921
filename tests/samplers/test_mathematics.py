"""The integrators and preconditioners against closed forms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_mean, draws_of, run_mcmc
from scipy import linalg, stats

from langevin_ppl import MALA, ULA
from langevin_ppl.samplers.sgld import noise_inflation
from langevin_ppl.samplers.steps.integrators import (
    Point,
    baoab,
    euler,
    log_acceptance,
    non_gaussian_error,
)
from langevin_ppl.samplers.steps.preconditioner import Dense, LowRank

pytestmark = pytest.mark.usefixtures("float64")
IDENTITY = Dense(np.eye(1))


def point_at(potential, position, momentum=0.0):
    return Point(position, momentum + 0 * position, *potential(position))


@pytest.mark.parametrize(("sd", "step_size"), [(1.0, 0.5), (2.0, 6.0)])
def test_ula_stationary_variance(sd, step_size):
    kernel = ULA(lambda: numpyro.sample("x", dist.Normal(0, sd)), step_size=step_size)
    draws = draws_of(run_mcmc(kernel, num_samples=100_000))["x"]
    assert_mean(draws**2, sd**2 / (1 - step_size / (2 * sd**2)))


def test_ula_residuals_are_the_textbook_noise():
    kernel = ULA(potential_fn=lambda x: jnp.sum(x**4) / 4, step_size=0.02)
    x = draws_of(run_mcmc(kernel, num_warmup=0, run={"init_params": np.full(2, 3.0)}))[0]
    x = np.concatenate([[[3.0, 3.0]], x])
    noise = (x[1:] - x[:-1] + 0.02 * x[:-1] ** 3) / np.sqrt(0.04)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(noise[1:, 0], noise[:-1, 0])[0, 1]) < 4.5 / np.sqrt(len(noise))


def test_mala_has_no_bias_at_a_step_where_ula_doubles_the_variance():
    kernel = MALA(lambda: numpyro.sample("x", dist.Normal()), step_size=1.0)
    assert_mean(draws_of(run_mcmc(kernel, num_samples=50_000))["x"] ** 2, 1.0)


def stationary_covariance(step, noise_count):
    """Exact for a linear step of (position, momentum, *noises)."""
    jacobian = np.asarray(jax.jacobian(step)(jnp.zeros(2 + noise_count)))
    return linalg.solve_discrete_lyapunov(jacobian[:, :2], jacobian[:, 2:] @ jacobian[:, 2:].T)


@pytest.mark.parametrize(("length", "friction"), [(0.3, 2.0), (0.8, 1.5), (1.9, 0.5)])
@pytest.mark.parametrize("gradient_noise", [0.0, 0.3])
def test_baoab_variance_on_a_gaussian(length, friction, gradient_noise):
    unit, decay = np.sqrt(1 - length**2 / 4), np.exp(-friction * length)

    def step(inputs):
        x, momentum, noise, error = inputs[:, None]
        # One noisy gradient serves the two half kicks on either side of a position.
        noisy = Point(x, momentum - length / 2 * gradient_noise * error / unit, 0.0, x)
        noisy = noisy._replace(gradient=x + gradient_noise * error)
        end = baoab(lambda x: (0.0, x), noisy, IDENTITY, length, decay, noise)[0]
        return jnp.concatenate([end.position, end.momentum])

    expected = 1 + noise_inflation(length, friction, gradient_noise**2)
    assert stationary_covariance(step, 2)[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_a_trajectory_is_leapfrog_and_has_no_energy_error_on_a_standard_normal(count):
    potential, length = lambda x: (jnp.sum(x**2) / 2, x), 0.9
    start = point_at(potential, jnp.array([1.5]), -0.4)
    found = baoab(potential, start, IDENTITY, length, 1.0, jnp.zeros(1), count)
    # In these units each step is a rotation.
    angle = 2 * count * np.arcsin(length / 2)
    assert found.end.position == pytest.approx(1.5 * np.cos(angle) - 0.4 * np.sin(angle))
    assert found.energy_error == pytest.approx(0, abs=1e-12) and found.gradients == count


def test_a_trajectory_cannot_pass_through_a_wall():
    def potential(x):
        return jnp.where(abs(x[0] - 1) < 0.3, jnp.inf, 0.0), 0 * x

    start = point_at(potential, jnp.zeros(1), 1.0)
    found = baoab(potential, start, IDENTITY, 0.2, 1.0, jnp.zeros(1), 20)
    assert found.energy_error == np.inf and found.gradients == 4


def rough(x):
    return jnp.sum(x**2 / 2 + jnp.sqrt(1 + x**2))


def stationary_second_moment(scheme, step):
    """Of a chain on `rough`, from the fixed point of its transition on a Hermite basis."""
    potential, degrees = jax.value_and_grad(rough), (36, 10)
    rules = [np.polynomial.hermite_e.hermegauss(count) for count in (70, 20, 20)]
    x, momentum, noise = (g.ravel() for g in np.meshgrid(*(r[0] for r in rules), indexing="ij"))
    weights = np.einsum("i,j,k->ijk", *(r[1] / r[1].sum() for r in rules)).ravel()
    scale = 0.8

    def move(x, momentum, noise):
        start = point_at(potential, scale * x[None], momentum)
        if scheme == "euler":
            return euler(potential, start, IDENTITY, step, noise).position[0] / scale, noise * 0
        end = baoab(potential, start, IDENTITY, step, np.exp(-step), noise)[0]
        return end.position[0] / scale, end.momentum[0]

    def basis(x, momentum):
        values = np.polynomial.hermite_e.hermevander2d(x, momentum, degrees)
        factorials = [np.cumprod([1.0, *range(1, degree + 1)]) for degree in degrees]
        return values / np.sqrt(np.outer(*factorials).ravel())

    before = basis(x, momentum)
    transition = (weights[:, None] * before).T @ basis(*jax.jit(jax.vmap(move))(x, momentum, noise))
    shifted = transition.T - np.eye(len(transition))
    moments = np.linalg.solve(shifted[1:, 1:], -shifted[1:, 0])
    return scale**2 * (1 + np.sqrt(2) * moments[2 * (degrees[1] + 1) - 1])


@pytest.mark.parametrize(("scheme", "step", "order"), [("euler", 0.04, 1), ("baoab", 0.3, 2)])
def test_order_of_bias(scheme, step, order):
    grid = np.linspace(-12, 12, 4001)
    weights = np.exp(-(grid**2) / 2 - np.sqrt(1 + grid**2))
    truth = np.sum(weights * grid**2) / weights.sum()
    biases = [stationary_second_moment(scheme, length) - truth for length in (step, step / 2)]
    assert np.log2(biases[0] / biases[1]) == pytest.approx(order, abs=0.15)


def test_error_is_zero_on_a_quadratic_and_cubic_elsewhere():
    def error(function, move):
        at = partial(point_at, jax.value_and_grad(function))
        return non_gaussian_error(at(jnp.ones(2)), at(1 + move * jnp.array([1.0, -0.5])))

    assert error(lambda x: 3 * x[0] ** 2 + x[0] * x[1] + x[1], 2.0) == pytest.approx(0, abs=1e-12)
    assert error(lambda x: jnp.sum(x**3), 0.2) == pytest.approx(-(0.2**3 - 0.1**3) / 2)


def test_acceptance_is_the_metropolis_hastings_ratio():
    rng, potential, step_size = np.random.default_rng(0), jax.value_and_grad(rough), 0.3
    metric = Dense(rng.normal(size=(3, 3)))
    start = point_at(potential, rng.normal(size=3))
    end = euler(potential, start, metric, step_size, rng.normal(size=3))

    def log_flow(origin, destination):
        covariance = metric.inverse_mass_matrix
        mean = origin.position - step_size * covariance @ origin.gradient
        proposal = stats.multivariate_normal(mean, 2 * step_size * covariance)
        return proposal.logpdf(destination.position) - origin.energy

    expected = log_flow(end, start) - log_flow(start, end)
    assert log_acceptance(start, end, metric, step_size) == pytest.approx(expected)


def test_dense_estimate_is_exact_on_a_gaussian_from_few_draws():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(4, 4)) * [1e-3, 1, 10, 1e3]
    covariance, draws = factor.T @ factor, rng.normal(size=(12, 4)) @ factor
    metric = Dense(np.eye(4))
    for _ in range(12):
        metric, _ = metric.refined(draws, np.linalg.solve(covariance, draws.T).T, 12)
    whitened = np.linalg.solve(metric.factor, factor.T)
    np.testing.assert_allclose(whitened @ whitened.T, np.eye(4), atol=1e-3)


def test_low_rank_estimate_finds_a_common_factor_and_invents_none():
    rng, dimension = np.random.default_rng(0), 600
    common = np.ones(dimension) / np.sqrt(dimension)
    noise = rng.normal(size=(512, dimension))
    draws = noise + 19 * np.outer(noise @ common, common)
    gradients = noise - 0.95 * np.outer(noise @ common, common)
    metric, _ = LowRank.identity(dimension, 32).refined(draws, gradients, 512)
    precision = np.eye(dimension) - (1 - 1 / 400) * np.outer(common, common)
    curvatures = np.linalg.eigvalsh(metric.pull_back(metric.pull_back(precision).T))
    assert curvatures[-1] / curvatures[0] < 400 / 10
    assert curvatures[-1] < 2
