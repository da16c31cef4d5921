"""Advice fits the model and the call, and a right run is not doubted."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from checking import assert_moments
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import LocScaleReparam

from langevin_ppl import InputError, Langevin, LogDensity, diagnose, sample_posterior
from langevin_ppl.diagnostics import Problem, checks
from langevin_ppl.samplers.advice import Advisor

S = numpyro.sample


def centred():
    S("theta", dist.Normal(0, S("tau", dist.HalfNormal(1))).expand([4]))


def by_hand():
    numpyro.deterministic("theta", S("tau", dist.HalfNormal(1)) * S("z", dist.Normal().expand([4])))


def advice(model, code, **facts):
    advise = Advisor(density=LogDensity(model), **{"sampler": "langevin", **facts})
    return advise(Problem(code, ("tau",), "Found.", "")).remedy


@pytest.mark.parametrize("code", ["funnel", "divergence", "low_ess"])
def test_only_a_centred_site_is_told_to_be_non_centred(code):
    assert "write theta in non-centred form" in advice(centred, code)
    for model in by_hand, numpyro.handlers.reparam(centred, {"theta": LocScaleReparam(0)}):
        assert "centred" not in advice(model, code)


def test_nuts_is_offered_as_the_caller_would_name_it_and_only_once():
    assert 'sampler="nuts"' in advice(by_hand, "funnel")
    assert "the kernel NUTS" in advice(by_hand, "funnel", in_mcmc=True)
    for facts in {"tried_nuts": True}, {"sampler": "exact"}:
        assert "nuts" not in advice(by_hand, "funnel", **facts).lower()


def test_var_names_is_offered_only_where_it_mends_the_verdict():
    draws = {"x": np.random.default_rng(0).normal(size=(4, 500)), "fixed": np.ones((4, 500))}
    (stuck,) = diagnose(draws).findings
    assert "diagnose's var_names" in stuck.remedy and diagnose(draws, var_names="x").ok
    assert "var_names" not in Advisor(density=None, sampler="langevin")(stuck).remedy


def test_r_hat_and_its_limit_read_differently():
    table = pd.DataFrame({"r_hat": [1.01704], "site": "x"}, ["x"])
    (problem,) = checks.disagreement(table, np.array([1.01701]))
    assert "1.018, above the limit of 1.017" in problem.message


@pytest.mark.parametrize("kernel", [Langevin, pytest.param(NUTS, marks=pytest.mark.slow)])
def test_warm_up_alone_has_no_draws(kernel):
    mcmc = MCMC(
        kernel(lambda: S("x", dist.Normal())), num_warmup=20, num_samples=50, progress_bar=False
    )
    mcmc.warmup(jax.random.key(0))
    with pytest.raises(InputError, match="no draws yet"):
        diagnose(mcmc)
    mcmc.run(jax.random.key(1))
    mcmc.post_warmup_state = mcmc.last_state
    assert diagnose(mcmc).samples["x"].shape == (1, 50)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.full) for x in (1, 2))])
def test_the_top_of_a_uniform_is_trusted(seed):
    y = np.random.default_rng(0).uniform(0, 3, 20)
    model = lambda: S("y", dist.Uniform(0, S("top", dist.Uniform(0, 10))), obs=y)  # noqa: E731
    posterior = sample_posterior(model, seed=seed)
    assert posterior.diagnosis.ok
    assert posterior.settings["leapfrog_steps"] == 1
    assert_moments(np.log(posterior.samples["top"] / y.max()), 1 / 19, 1 / 19)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.full) for x in (1, 2))])
def test_scaled_zero_sum_effects_are_trusted(seed):
    random, group = np.random.default_rng(1), np.arange(120) % 12
    y = 1.5 * random.normal(size=12)[group] + random.normal(size=120)

    def model():
        effects = S("tau", dist.HalfNormal(2)) * S("z", dist.ZeroSumNormal(1.0, (12,)))
        S("y", dist.Normal(S("mu", dist.Normal(0, 5)) + effects[group]), obs=y)

    posterior = sample_posterior(model, seed=seed)
    assert posterior.diagnosis.ok
    precision = 120 + 1 / 25
    assert_moments(posterior.samples["mu"], y.sum() / precision, precision**-0.5)
