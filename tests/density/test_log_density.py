import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import potential_energy
from scipy import special, stats

from langevin_ppl import InputError, LangevinWarning, LogDensity

pytestmark = pytest.mark.usefixtures("float64")
COUNTS = np.array([2, 4, 3])


def gamma_poisson(counts):
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
    numpyro.deterministic("double", 2 * rate)
    numpyro.sample("counts", dist.Poisson(rate), obs=counts)


def constrained_sites():
    a = numpyro.sample("a", dist.Exponential())
    numpyro.sample("below", dist.Uniform(0, a).expand([2]).to_event(1))
    with numpyro.plate("rows", 2):
        numpyro.sample("simplex", dist.Dirichlet(np.ones(3)))
        numpyro.sample("positive", dist.HalfNormal())
    numpyro.sample("correlation", dist.LKJ(3, 2.0))
    numpyro.sample("repeated", dist.Beta(2.0, 3.0), sample_shape=(2,))


def scanned():
    def transition(previous, observation):
        level = numpyro.sample("level", dist.LogNormal(jnp.log(previous), 0.3))
        numpyro.sample("y", dist.Normal(level), obs=observation)
        return level, None

    scan(transition, 1.0, np.array([1.0, 2.0, 1.5]))


def test_terms_and_gradient_match_closed_forms():
    density, position = LogDensity(gamma_poisson, COUNTS, jacobian=True), np.log([1.7])
    assert density.log_prior(position) == pytest.approx(stats.gamma(2).logpdf(1.7))
    assert density.log_likelihood(position) == pytest.approx(
        stats.poisson(1.7).logpmf(COUNTS).sum()
    )
    assert density.log_jacobian(position) == pytest.approx(np.log(1.7))
    assert density.gradient(position)[0] == pytest.approx(2 + 9 - 4 * 1.7)
    assert density.constrain(position) == pytest.approx({"rate": 1.7, "double": 3.4})
    likelihood = LogDensity(gamma_poisson, COUNTS, target="likelihood")
    assert likelihood.gradient(position)[0] == pytest.approx(9 - 3 * 1.7)


@pytest.mark.parametrize("model", [constrained_sites, scanned])
def test_equals_numpyro_potential_and_round_trips(model):
    density = LogDensity(model, jacobian=True)
    position = np.random.default_rng(0).normal(size=density.dimension)
    expected = jax.jit(lambda x: -potential_energy(model, (), {}, density.layout.unflatten(x)))
    assert density(position) == pytest.approx(expected(position))
    np.testing.assert_allclose(density.unconstrain(density.constrain(position)), position)


def test_discrete_sites_are_summed_into_the_likelihood():
    y = np.array([-1.0, 0.3, 2.0])

    def mixture():
        shift = numpyro.sample("shift", dist.HalfNormal())
        with numpyro.plate("rows", 3):
            label = numpyro.sample("label", dist.Bernoulli(0.3), infer={"enumerate": "parallel"})
            numpyro.sample("y", dist.Normal(shift * label), obs=y)

    density, position = LogDensity(mixture), np.log([1.5])
    mixed = np.log(0.7 * stats.norm.pdf(y) + 0.3 * stats.norm.pdf(y, 1.5)).sum()
    assert density.log_likelihood(position) == pytest.approx(mixed)
    assert density.log_prior(position) == pytest.approx(stats.halfnorm.logpdf(1.5))


def test_a_subsampled_plate_uses_every_row():
    y = np.arange(50.0)

    def model():
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.plate("rows", 50, subsample_size=5):
            numpyro.sample("y", dist.Normal(mean), obs=numpyro.subsample(y, event_dim=0))

    assert LogDensity(model).gradient([0.0])[0] == pytest.approx(y.sum())


def test_params_and_factors():
    def model():
        scale = numpyro.param("scale", 2.0, constraint=dist.constraints.positive)
        x = numpyro.sample("x", dist.Normal(0, scale))
        numpyro.factor("penalty", -(x**2))

    assert LogDensity(model).log_likelihood([3.0]) == -9
    assert LogDensity(model, prior_factors=["penalty"]).log_likelihood([3.0]) == 0
    density = LogDensity(model, include_params=True)
    np.testing.assert_allclose(density.unconstrain({"x": 1.0}), [np.log(2), 1])


def test_new_data_share_a_program_and_are_never_stale():
    held = {}

    def model():
        x = numpyro.sample("x", dist.Normal(held["shift"]))
        numpyro.sample("y", dist.Bernoulli(logits=jax.nn.softplus(x) * 0), obs=np.ones(2))
        numpyro.sample("z", dist.Normal(x), obs=held["z"])

    programs = []
    for shift, z in [(0.0, np.ones(3)), (0.0, np.full(3, 2.0)), (5.0, np.full(3, 2.0))]:
        held.update(shift=shift, z=z)
        density = LogDensity(model)
        assert density.gradient([0.0])[0] == pytest.approx(shift + z.sum())
        programs.append(density.function.program)
    assert programs[0] == programs[1] != programs[2]


def test_data_inside_a_jitted_helper_or_a_derivative_rule_are_never_stale():
    for slope in (2.0, 3.0):
        weights = np.full(20, slope)
        helper = jax.jit(lambda x, weights=weights: jnp.sum(weights * x))
        ruled = jax.custom_jvp(lambda x: x)
        ruled.defjvp(lambda xs, dxs, slope=slope: (xs[0], slope * dxs[0]))
        for function, expected in [(helper, 20 * slope), (ruled, slope)]:

            def model(function=function):
                numpyro.factor("tilt", function(numpyro.sample("x", dist.Normal())))

            assert LogDensity(model).gradient([0.0])[0] == pytest.approx(expected)


def test_keeps_its_precision_and_pickles():
    density = LogDensity(gamma_poisson, COUNTS)
    with jax.enable_x64(False):
        restored = pickle.loads(pickle.dumps(density))
        value = restored([0.0])
    assert value.dtype == np.float64
    assert value == pytest.approx(-4 - special.gammaln(COUNTS + 1).sum())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: numpyro.sample("count", dist.Poisson(2.0)), "'count' is discrete"),
        (lambda: numpyro.sample("y", dist.Normal(), obs=1.0), r"no continuous latent.*'y'"),
        (lambda: numpyro.sample("point", dist.Delta(1.0)), "'point' has a Delta"),
        (lambda: np.exp(numpyro.sample("x", dist.Normal())), "cannot be traced"),
        ("model.py", "not callable"),
    ],
)
def test_unusable_models_are_named(model, message):
    with pytest.raises(InputError, match=message):
        LogDensity(model)


@pytest.mark.parametrize(("mean_shape", "y_shape"), [((5,), (5, 1)), ((5, 1), (5,))])
def test_a_column_against_a_row_warns(mean_shape, y_shape):
    def model():
        slope = numpyro.sample("slope", dist.Normal())
        with numpyro.plate("rows", 5):
            numpyro.sample("y", dist.Normal(slope * np.ones(mean_shape)), obs=np.ones(y_shape))

    with pytest.warns(LangevinWarning, match=r"'y'.*\(5, 5\)"):
        LogDensity(model)
