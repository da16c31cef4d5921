"""`sample_posterior` and `diagnose(mcmc)` reach their verdicts in the same way."""

from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import codes, run_mcmc
from numpyro.infer import ESS, HMCECS, NUTS

from langevin_ppl import ULA, Bias, Langevin, LogDensity, diagnose, sample_posterior
from langevin_ppl.inference.assembly import RunSummary, numpyro_evidence, own_evidence
from langevin_ppl.samplers.adaptation.tuner import TuningReport
from langevin_ppl.samplers.advice import Advisor

pytestmark = pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")


def two_scales():
    numpyro.sample("narrow", dist.Normal(0, 1))
    numpyro.sample("wide", dist.Normal(0, 3))


def broadcast():
    x = numpyro.sample("x", dist.Normal())
    numpyro.sample("y", dist.Normal(x * np.ones(5)), obs=np.zeros((5, 1)))


@pytest.mark.parametrize(
    ("model", "kernel", "code", "sites"),
    [
        (two_scales, partial(ULA, step_size=0.5), "large_bias", ("narrow",)),
        (two_scales, partial(ULA, step_size=5.0), "unstable_step", ()),
        (broadcast, Langevin, "accidental_broadcast", ("y",)),
    ],
)
def test_both_entry_points_find_the_same(model, kernel, code, sites):
    mcmc = run_mcmc(kernel(model), num_chains=4, chain_method="vectorized")
    for diagnosis in (diagnose(mcmc), sample_posterior(model, sampler=kernel).diagnosis):
        assert codes(diagnosis)[0] == code
        assert diagnosis.findings[0].sites == sites
        assert not diagnosis.findings[0].from_draws


@pytest.mark.parametrize(
    ("status", "expected"),
    [("small", []), ("large", ["large_bias"]), ("unclear", ["unclear_bias"])],
)
def test_a_failed_check_of_bias_is_a_problem(status, expected):
    method, density = Langevin(two_scales).method, LogDensity(two_scales)
    tuning, advise = method.first_tuning(density), Advisor(density=density, sampler="")
    run = RunSummary(points=None, tuning=tuning, report=TuningReport(), modes_started_in=1)
    evidence = own_evidence(method, advise, run, 1000, [], lambda: (Bias(status, "Found."), ("x",)))
    assert [problem.code for problem in evidence.problems] == expected
    assert all(str(problem) == evidence.bias.message for problem in evidence.problems)


def test_only_kernels_known_to_be_exact_are_called_so():
    class Altered(NUTS):
        pass

    kernels = NUTS(two_scales), ESS(two_scales), HMCECS(NUTS(two_scales)), Altered(two_scales)
    statuses = [
        numpyro_evidence(kernel, Advisor(density=None, sampler=""), None).bias.status
        for kernel in kernels
    ]
    assert statuses == ["exact", "exact", "not checked", "not checked"]
