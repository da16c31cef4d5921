"""Compiled code is shared only between models whose derivative rules compute the same."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from langevin_ppl import LogDensity


def by_defjvps(k):
    f = jax.custom_jvp(lambda x: x**2 / 2)
    f.defjvps(lambda t, ans, x: k * x * t)
    return f


def by_an_array(k):
    f, weights = jax.custom_jvp(lambda x: x**2 / 2), np.full(10, k / 10)
    f.defjvps(lambda t, ans, x: (weights * x).sum() * t)
    return f


def of_a_library_function(k):
    f = jax.custom_jvp(jnp.square)
    f.defjvps(lambda t, ans, x: k * x * t)
    return f


def by_defvjp(k):
    f = jax.custom_vjp(lambda x: x**2 / 2)
    f.defvjp(lambda x: (x**2 / 2, x), lambda x, t: (k * x * t,))
    return f


def by_custom_gradient(k):
    return jax.custom_gradient(lambda x: (x**2 / 2, lambda t: k * x * t))


def by_custom_root(k):
    return lambda x: jax.lax.custom_root(
        lambda y: y - x**2 / 2, 0.0, lambda *_: x**2 / 2, lambda _, y: k * y
    )


def in_a_folder_named_numpyro(k):
    source = (
        "f = jax.custom_jvp(lambda x: x**2 / 2)\nf.defjvp(lambda x, t: (f(*x), k * x[0] * t[0]))"
    )
    scope = {"jax": jax, "k": k}
    exec(compile(source, "/home/user/numpyro/jax/_src/model.py", "exec"), scope)
    return scope["f"]


def density_of(f):
    def model():
        numpyro.factor(
            "f", -f(numpyro.sample("x", dist.ImproperUniform(dist.constraints.real, (), ())))
        )

    return LogDensity(model)


@pytest.mark.parametrize(
    "build",
    [
        by_defjvps,
        by_an_array,
        of_a_library_function,
        by_defvjp,
        by_custom_gradient,
        by_custom_root,
        in_a_folder_named_numpyro,
    ],
)
def test_each_model_has_its_own_gradient(build):
    for k in (4.0, 1.0):
        assert density_of(build(k)).gradient([3.0])[0] == pytest.approx(-3 * k)


def test_a_rule_inside_a_rule_decides_the_curvature():
    def nested(k):
        slope = jax.custom_jvp(lambda x: x)
        slope.defjvps(lambda t, ans, x: k * t)
        f = jax.custom_jvp(lambda x: x**2 / 2)
        f.defjvps(lambda t, ans, x: slope(x) * t)
        return f

    curvature = jax.jit(lambda function, x: jax.hessian(function)(x))
    for k in (4.0, 1.0):
        assert curvature(density_of(nested(k)).function, jnp.ones(1)).item() == -k


def test_equal_rules_share_a_program():
    def logistic(y):
        x = numpyro.sample("x", dist.Gamma(2.0))
        numpyro.sample("y", dist.Bernoulli(logits=jax.nn.softplus(by_defjvps(1.0)(x))), obs=y)

    first, second = (LogDensity(logistic, np.array(y)).function for y in ([0, 1], [1, 1]))
    assert first.program == second.program
