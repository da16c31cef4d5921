"""A level is read as the model's own density has it, or else is left alone."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

from langevin_ppl import LogDensity
from langevin_ppl.density import BatchedPotential, hierarchy_of
from langevin_ppl.optimize.effects.whitener import Whitener
from langevin_ppl.samplers.maps import Reparameterization

pytestmark = pytest.mark.usefixtures("float64")
S, N = numpyro.sample, dist.Normal
STEPS = {
    "autoregression": (lambda x, s: N(1 + s * (x - 1), s), True),
    "coupled": (lambda x, s: N(x @ (s * np.tri(2)), s).to_event(1), True),
    "masked_start": (lambda x, s: N(jnp.where(np.arange(2) > 0, x, 0), s), True),
    "positive": (lambda x, s: dist.LogNormal(jnp.log(x), s), True),
    "logarithm": (lambda x, s: N(s * jnp.log(abs(x)), s), False),
    "proportional_noise": (lambda x, s: N(x, s * abs(x)), False),
    "block": (lambda x, s: dist.MultivariateNormal(s / x, s * np.eye(2)), False),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_chain_that_cannot_be_read_at_zero_is_no_level(name):
    prior, is_level = STEPS[name]

    def model():
        scale = S("scale", dist.HalfNormal())
        scan(lambda x, _: (S("x", prior(x, scale)), None), jnp.ones(2), None, length=4)

    assert len(hierarchy_of(LogDensity(model)).levels) == is_level


def test_a_level_in_a_scope_keeps_its_jacobian():
    def model():
        S("x", dist.LogNormal(0, S("scale", dist.HalfNormal())).expand([3]))

    density = LogDensity(numpyro.handlers.scope(model, "inner"), jacobian=True)
    hierarchy, position = hierarchy_of(density), np.array([0.5, 1.0, 2.0, 3.0])
    assert [level.place.name for level in hierarchy.levels] == ["inner/x"]
    assert hierarchy.terms(position, np.ones(hierarchy.num_terms)) == 0


def test_the_jacobian_is_right_for_a_factor_that_is_not_triangular():
    def model():
        factor = np.eye(2) + S("scale", dist.HalfNormal())
        S("x", dist.MultivariateNormal(np.zeros(2), scale_tril=factor))

    density = LogDensity(model, jacobian=True)
    hierarchy = hierarchy_of(density)
    chosen = Reparameterization(Whitener(BatchedPotential(density), np.ones(3)).non_centred())
    both = jax.jit(jax.jacrev(lambda y: chosen.position(hierarchy, y), has_aux=True))
    jacobian, log_jacobian = both(np.ones(3))
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian)[1])


def test_a_hierarchy_that_cannot_be_read_is_left_alone_and_said_to_be(caplog):
    class Opaque(N):
        def tree_flatten(self):
            raise RuntimeError("no parts")

    def model():
        S("x", Opaque(np.zeros(3), S("scale", dist.HalfNormal())))

    assert not hierarchy_of(LogDensity(model)).levels
    assert "RuntimeError('no parts')" in caplog.text and "non-centred" in caplog.text
