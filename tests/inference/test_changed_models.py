"""A fit reads the data as they are now, and its results never mix them with older draws."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

from langevin_ppl import InputError, LogDensity, compare_estimates, sample_posterior


def line(x, y, noise=1.0):
    sample("y", dist.Normal(sample("slope", dist.Normal(0, 100)) * x, noise), obs=y)


@pytest.mark.parametrize("in_a_dict", [False, True])
def test_an_array_is_read_afresh_while_another_program_holds_it(in_a_dict):
    x, y = np.ones(4), np.full(4, 2.0)
    other = jax.jit(lambda slope: slope * x)
    other(1.0)
    x *= 2
    model, arguments = (lambda d: line(**d), [{"x": x, "y": y}]) if in_a_dict else (line, [x, y])
    assert LogDensity(model, *arguments, target="likelihood").gradient([1.0]).tolist() == [0]


def test_results_refuse_a_model_that_has_changed_since_the_fit():
    x, noise = np.linspace(1, 2, 8), 1.0

    def model(x):
        line(x, np.zeros(8), noise)

    posterior = sample_posterior(model, x)
    noise = 50.0
    for use in posterior.predict, posterior.to_arviz, lambda: compare_estimates(posterior):
        with pytest.raises(InputError, match="no longer gives the density"):
            use()
    with pytest.raises(InputError, match="model=model"):
        posterior.predict(2 * x)
    assert posterior.predict(model=model)["y"].std() == pytest.approx(50, rel=0.05)

    noise = 1.0
    x *= 0
    with pytest.raises(InputError, match="changed in place"):
        posterior.predict()
    assert posterior.predict(x, model=model)["y"].std() == pytest.approx(1, rel=0.05)


def test_a_rule_for_derivatives_that_is_made_anew_is_no_change():
    def model():
        square = jax.custom_jvp(lambda x: x**2)
        square.defjvp(lambda x, dx: (x[0] ** 2, 2 * x[0] * dx[0]))
        sample("y", dist.Normal(square(sample("x", dist.Normal(3, 0.1)))), obs=9.0)

    assert not LogDensity(model)._has_changed([3.0])
