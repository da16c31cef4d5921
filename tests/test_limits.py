"""Requests that could never finish are refused before the work, with their size."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from caps import MEMORY, run_capped

import langevin_ppl as lp
from langevin_ppl import InputError, memory
from langevin_ppl.inference.running.limits import MOST_CHAINS
from langevin_ppl.optimize import gradient_descent, stochastic_gradient_descent
from langevin_ppl.regression import exact_posterior
from langevin_ppl.svm import DualSVC, estimator
from langevin_ppl.svm.one_vs_one import MOST_CLASSES

NEEDS = r"would need about [\d.,e+]+ [kMGTP]B of memory"
ROWS = {"x": np.arange(40.0), "y": np.arange(40.0) % 7}


def model(size=1):
    x = numpyro.sample("x", dist.Normal(np.zeros(size), 1))
    with numpyro.plate("rows", 40):
        numpyro.sample("y", dist.Normal(x[0], 1), obs=ROWS["y"])


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**8)


@pytest.mark.parametrize("sampler", ["langevin", "mala", "sgld", "nuts"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_chains": 10**6}, f"num_chains=1,000,000 .*{NEEDS}.*100,000 chains"),
        ({"num_samples": 10**12}, f"num_samples=1,000,000,000,000 {NEEDS}"),
        ({"num_samples": 10**400}, NEEDS),
        ({"target_ess": 1e12}, f"target_ess=1,000,000,000,000 {NEEDS}"),
        ({"target_ess": 1e308}, NEEDS),
        ({"target_ess": 10**400}, "finite number"),
        ({"num_warmup": 10**12}, "num_warmup=1,000,000,000,000 would"),
        ({"thinning": 10**12}, "thinning=1,000,000,000,000 would"),
        ({"num_samples": 10**12, "thinning": 10**10}, "thinning=10,000,000,000 would"),
    ],
)
def test_an_impossible_run(sampler, options, message):
    with pytest.raises(InputError, match=message):
        lp.sample_posterior(model, sampler=sampler, **options)


def test_regress_has_the_same_limits():
    with pytest.raises(InputError, match=NEEDS):
        lp.regress("y ~ x", ROWS, target_ess=1e12)


@pytest.mark.usefixtures("small_machine")
def test_deterministic_sites_count():
    def wide():
        x = numpyro.sample("x", dist.Normal(0, 1))
        numpyro.deterministic("curve", x * np.ones(100_000))

    with pytest.raises(InputError, match=f"{NEEDS}, and the limit here is 100 MB"):
        lp.sample_posterior(wide)


@pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
@pytest.mark.parametrize("options", [{"max_steps": 10**15}, {"target_ess": 1e12, "max_steps": 400}])
def test_a_budget_is_not_a_cost(options):
    assert 0 < lp.sample_posterior(model, **options).samples["x"].shape[1] <= options["max_steps"]


@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
@pytest.mark.parametrize(("size", "draws"), [(1, 100_000), (40, 10_000)])
def test_the_stated_memory_is_about_what_a_run_takes(size, draws, monkeypatch):
    lp.sample_posterior(model, size, num_samples=100)
    tracemalloc.start()
    try:
        lp.sample_posterior(model, size, num_samples=draws)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(memory, "memory_limit", lambda: 1)
    with pytest.raises(InputError) as refusal:
        lp.sample_posterior(model, size, num_samples=draws)
    stated = 1e6 * float(re.search(r"([\d.]+) MB", str(refusal.value))[1])
    assert 0.5 < stated / peak < 1.5


def test_independent_draws():
    exact = exact_posterior([[1.0]], [2.0], prior_covariance=1.0, sigma=1.0)
    for draw in (exact.sample, lp.fit_map(model).sample_laplace):
        with pytest.raises(InputError, match=f"num_samples=1,000,000,000,000,000 {NEEDS}"):
            draw(10**15)


@pytest.mark.usefixtures("small_machine")
def test_a_wide_exact_posterior():
    with pytest.raises(InputError, match=f"5,000 columns {NEEDS}"):
        exact_posterior(np.ones((2, 5000)), [1, 2], prior_covariance=1.0, sigma=1.0)


@pytest.mark.usefixtures("small_machine")
def test_the_record_of_a_descent():
    density = lp.LogDensity(model, 100)
    with pytest.raises(InputError, match=f"100,000 steps {NEEDS}.*keep_path"):
        gradient_descent(density, num_steps=10**5, tolerance=0, keep_path=True)
    assert gradient_descent(density, num_steps=10**12, keep_path=True).converged
    for options in ({"num_steps": 10**12}, {"num_records": 10**12}):
        with pytest.raises(InputError, match=NEEDS):
            stochastic_gradient_descent(density, **options)


def test_an_svm_on_a_thousand_classes():
    with pytest.raises(InputError, match=r"1,000 classes.*499,500 fits.*limit is 300"):
        DualSVC().fit(np.arange(3000.0)[:, None], np.arange(3000) // 3)


def test_an_svm_predicts_the_same_in_blocks(monkeypatch):
    X = np.random.default_rng(0).normal(size=(50, 2))
    svc = DualSVC().fit(X, np.arange(50) % 4)
    labels, scores = svc.predict(X), svc.decision_function(X)
    monkeypatch.setattr(estimator, "_MOST_DECISIONS", 42)
    np.testing.assert_array_equal(svc.predict(X), labels)
    np.testing.assert_allclose(svc.decision_function(X), scores, atol=1e-12)


@pytest.mark.parametrize(
    ("size", "text"),
    [(999, "999 bytes"), (1500, "1.5 kB"), (23 * 10**9, "23 GB"), (10**400, "1.0e+385 PB")],
    ids=range(4),
)
def test_sizes_in_words(size, text):
    assert memory.size_text(size) == text


def test_the_table_of_limits_has_the_real_ones():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text("utf-8")
    assert f"| Chains | {MOST_CHAINS:,} |" in page
    assert f"| Classes of an SVM | {MOST_CLASSES:,}," in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["regress", "t.csv", "y ~ x", "--chains", 10**6], NEEDS),
        (["regress", "t.csv", "y ~ x", "--target-ess", 10**12], NEEDS),
        (["sample", "m.py", "--chains", 10**6], NEEDS),
        (["sample", "m.py", "--target-ess", 10**12], NEEDS),
        (["sample", "m.py", "--samples", 10**12], NEEDS),
        (["sample", "m.py", "--samples", 2 * 10**7], f"limit here is {memory.size_text(MEMORY)}"),
        (["sample", "m.py", "--warmup", 10**12], "steps a chain"),
        (["svm", "t.csv", "--target", "kind"], "limit is 300 classes"),
    ],
)
def test_commands_refuse_under_a_cap_on_memory_and_time(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.arange(3000)
    pd.DataFrame({"x": x, "y": x % 7, "kind": x // 3}).to_csv("t.csv", index=False)
    Path("m.py").write_text(
        "import numpyro, numpyro.distributions as dist\n"
        "def model(): numpyro.sample('x', dist.Normal(0, 1))\n"
    )
    run = run_capped(*words)
    assert run.returncode == 2
    assert re.search(message, run.stderr)
