import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from langevin_ppl import InputError, LogDensity
from langevin_ppl.density.minibatch import find_rows

pytestmark = pytest.mark.usefixtures("float64")

N = 24
RANDOM = np.random.default_rng(0)
X, Y, GROUP = RANDOM.normal(size=(N, 3)), RANDOM.normal(size=N), RANDOM.integers(4, size=N)


def slopes():
    return numpyro.sample("beta", dist.Normal(0, 1).expand([3]).to_event(1))


def observe(mean, y, size=None, name="y"):
    with numpyro.plate("data", size or len(y)):
        numpyro.sample(name, dist.Normal(mean, 1), obs=y)


def ordinary(X, y):
    mean, sigma = X @ slopes(), numpyro.sample("sigma", dist.HalfNormal(1))
    with numpyro.plate("data", X.shape[0]):
        numpyro.sample("y", dist.Normal(mean, sigma), obs=y)


def sized_by_integer(n, X, y):
    observe(X @ slopes() + jnp.zeros(n), y, n)


def prior_uses_the_size(n, X, y):
    observe(X @ slopes() + numpyro.sample("a", dist.Normal(0, n**-0.5)), y, n)


def grouped_with_two_responses(data):
    with numpyro.plate("groups", 4):
        effect = numpyro.sample("effect", dist.Normal(0, 1))
    observe(effect[data["group"]], data["y"])
    logits = data["X"] @ slopes()
    with numpyro.plate("again", len(data["y"])):
        numpyro.sample("sign", dist.Bernoulli(logits=logits), obs=data["y"] > 0)
    numpyro.sample("outside", dist.Normal(effect[0], 1), obs=0.5)


def subsampled(X, y):
    beta = slopes()
    with numpyro.plate("data", len(y), subsample_size=5) as rows:
        mean = numpyro.subsample(X, event_dim=1) @ beta
        numpyro.sample("y", dist.Normal(mean, 1), obs=jnp.asarray(y)[rows])


@pytest.mark.parametrize(
    ("model", "args", "batch_size"),
    [
        (ordinary, (X, Y), 1),
        (functools.partial(ordinary, X), (Y,), N),
        (sized_by_integer, (N, X, Y), 3),
        (prior_uses_the_size, (N, X, Y), 4),
        (grouped_with_two_responses, ({"X": X, "y": Y, "group": GROUP},), 4),
        (subsampled, (X, Y), 6),
        (subsampled, (X, Y), N),
    ],
)
def test_batches_that_cover_the_rows_average_to_the_full_density(model, args, batch_size):
    density = LogDensity(model, *args, jacobian=True)
    rows = find_rows(density)
    random = np.random.default_rng(1)
    position = random.normal(size=density.dimension)
    batches = random.permutation(N).astype(np.int32).reshape(-1, batch_size)

    estimate = jax.vmap(jax.value_and_grad(rows.estimator(batch_size)), (None, 0))
    values, gradients = map(np.asarray, jax.jit(estimate)(position, batches))
    value, gradient = density.value_and_grad(position)
    assert rows.count == N
    np.testing.assert_allclose(values.mean(), value, rtol=1e-12)
    np.testing.assert_allclose(gradients.mean(0), gradient, rtol=1e-10)


def standardises(X, y):
    observe((X - X.mean(0)) @ slopes(), y)


def lags(X, y):
    observe(X @ slopes() + jnp.roll(y, 1), y)


def prior_from_data(X, y):
    observe(numpyro.sample("a", dist.Normal(y.mean(), 1)), y)


def coincidence(knots, y):
    observe(numpyro.sample("a", dist.Normal(0, 1)) * knots.sum(), y)


def closes_over_data(X, y):
    observe(X @ slopes(), Y, N)


def latent_per_row(X, y):
    with numpyro.plate("data", len(y)):
        numpyro.sample("y", dist.Normal(numpyro.sample("z", dist.Normal()), 1), obs=y)


def no_plate(X, y):
    numpyro.sample("y", dist.Normal(X @ slopes(), 1), obs=y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (standardises, "'y' gives other log densities"),
        (lags, "'y' gives other log densities"),
        (prior_from_data, "'a' gives other log densities"),
        (coincidence, "'y' gives other log densities"),
        (closes_over_data, "does not run on 11 of the 24 rows"),
        (latent_per_row, "latent site 'z' is inside"),
        (no_plate, r"numpyro.plate\('data'"),
    ],
)
def test_a_model_that_batches_would_misread_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        find_rows(LogDensity(model, X, Y))


def test_unknown_plate_and_oversized_batch_are_refused():
    density = LogDensity(ordinary, X, Y)
    with pytest.raises(InputError, match=r"Choose from \['data'\]"):
        find_rows(density, plate="rows")
    with pytest.raises(InputError, match="exceeds the 24 rows"):
        find_rows(density, verify=False).estimator(25)


def test_traced_data_and_repeated_rows():
    @jax.jit
    def estimate(X, y):
        rows = find_rows(LogDensity(ordinary, X, y, target="likelihood"), verify=False)
        return rows.estimator(2)(jnp.zeros(4), jnp.array([5, 5], jnp.int32))

    np.testing.assert_allclose(estimate(X, Y), -N * (Y[5] ** 2 + np.log(2 * np.pi)) / 2)


def test_the_work_for_a_batch_does_not_grow_with_the_rows():
    def flops(n):
        density = LogDensity(ordinary, np.ones((n, 3)), np.ones(n))
        gradient = jax.jit(lambda function, *rest: jax.grad(function)(*rest))
        estimator = find_rows(density, verify=False).estimator(8)
        compiled = gradient.lower(estimator, np.zeros(4), np.zeros(8, np.int32)).compile()
        return compiled.cost_analysis()["flops"]

    assert 0 < flops(100_000) == flops(100)
