"""`diagnose` on each kind of input."""

import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from chains import ar1, posterior_of, said
from numpyro.infer import MCMC, NUTS

from langevin_ppl import ULA, Bias, InputError, Problem, diagnose
from langevin_ppl.diagnostics.adapter import container

SAMPLES = {"mu": ar1(0.3), "theta": ar1(0.3, (4, 1000, 2, 2), seed=1)}


def run(kernel, num_samples=1500):
    options = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(kernel, num_warmup=300, num_samples=num_samples, **options)
    mcmc.run(jax.random.key(0))
    return mcmc


def test_arviz_data_of_either_generation():
    dataset = xr.Dataset(
        {
            "mu": (("draw", "chain"), SAMPLES["mu"].T),
            "theta": (("chain", "draw", "row", "column"), SAMPLES["theta"]),
        }
    )
    flags = np.zeros((4, 1000), bool)
    flags[0, :3] = True
    groups = {
        "posterior": dataset,
        "sample_stats": xr.Dataset({"diverging": (("chain", "draw"), flags)}),
    }
    expected = diagnose(SAMPLES).table
    pd.testing.assert_frame_equal(diagnose(dataset).table, expected)
    for data in (container(groups), xr.DataTree.from_dict(groups)):
        diagnosis = diagnose(data)
        pd.testing.assert_frame_equal(diagnosis.table, expected)
        assert "3 of 4,000 transitions diverged" in said(diagnosis)
        assert diagnosis.bias.status == "not checked"


@pytest.mark.parametrize("pattern", ["theta[{},{}]", "theta.{}.{}", "theta[{}, {}]"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_data_frame_in_any_row_order(pattern, first):
    chain, draw = np.indices((4, 1000)).reshape(2, -1)
    columns = {".chain": chain + 1, ".iteration": draw, "lp__": 0.0, "mu": SAMPLES["mu"].ravel()}
    for j, i in np.ndindex(2, 2):
        columns[pattern.format(i + first, j + first)] = SAMPLES["theta"][..., i, j].ravel()
    frame = pd.DataFrame(columns).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(diagnose(frame).table, diagnose(SAMPLES).table)


@pytest.mark.slow
def test_nuts_is_exact_and_its_deterministic_sites_may_be_constant():
    def model():
        numpyro.sample("x", dist.Normal())
        numpyro.deterministic("one", jax.numpy.ones(2))

    diagnosis = diagnose(run(NUTS(model)))
    assert diagnosis.ok
    assert diagnosis.bias.status == "exact"


@pytest.mark.slow
def test_divergences_of_nuts_count():
    def funnel():
        scale = numpyro.sample("v", dist.Normal(0, 3))
        numpyro.sample("x", dist.Normal(0, jax.numpy.exp(scale)))

    assert "diverged" in said(diagnose(run(NUTS(funnel, max_tree_depth=5), 300)))


@pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
def test_our_own_kernel_gets_the_bias_check_where_its_bare_draws_cannot():
    mcmc = run(ULA(lambda: numpyro.sample("x", dist.Normal()), step_size=0.8), 3000)
    assert diagnose(mcmc).bias.status == "large"
    assert not diagnose(mcmc).ok
    assert diagnose(mcmc.get_samples(group_by_chain=True)).bias.status == "not checked"


def test_an_unknown_kernel_is_not_checked():
    class Altered(NUTS):
        pass

    kernel = Altered(potential_fn=lambda pair: pair[0] ** 2 + pair[1]["b"] ** 2)
    mcmc = MCMC(kernel, num_warmup=50, num_samples=50, progress_bar=False)
    with pytest.raises(InputError, match=r"mcmc\.run"):
        diagnose(mcmc)
    mcmc.run(jax.random.key(0), init_params=(0.1, {"b": 0.2}))
    diagnosis = diagnose(mcmc)
    assert diagnosis.bias.status == "not checked"
    assert list(diagnosis.table.index) == ["0", "1.b"]


def test_var_names_drop_other_sites_problems_but_not_the_samplers():
    samples = {"good": ar1(0), "slow": ar1(0.99)}
    posterior = posterior_of(samples)
    assert diagnose(posterior) is posterior.diagnosis
    assert diagnose(posterior, var_names=["good"]).ok
    told = Problem("large_bias", ("slow",), "Too long a step.", "Halve it.")
    options = {"bias": Bias("large", str(told)), "problems": [told]}
    again = diagnose(posterior_of(samples, diagnosis_options=options), var_names="good")
    assert (again.findings, again.bias.status) == ((told,), "large")
    with pytest.raises(InputError, match=r"'god'.*'good'"):
        diagnose(posterior, var_names=["god"])


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({}, "no draws"),
        ({"x": np.zeros(10)}, r"draws\[None\]"),
        ({"x": np.zeros((4, 0))}, "shape"),
        ({"x": np.zeros((4, 10)), "y": np.zeros((4, 9))}, "same run"),
        ({"x": [[1, 2], [3]]}, "equal length"),
        ({"x": [["a", "b"]]}, "real numbers"),
        ({"x": np.zeros((4, 10), complex)}, "real numbers"),
        ("fit.nc", r"load\(\)"),
        (None, "NoneType"),
        (xr.Dataset({"x": ("sample", np.zeros(9))}), "'chain' and 'draw'"),
        (xr.DataTree.from_dict({"prior": xr.Dataset()}), "no posterior group"),
        (pd.DataFrame({"chain": [0, 0, 1], "x": 1.0}), "differ in length"),
        (pd.DataFrame({"draw": [0, 1, 0, 1], "x": 1.0}), "named 'chain'"),
        (pd.DataFrame({"x": [1.0, "oops"]}), "Row 2 of the column 'x'"),
    ],
)
def test_bad_input_is_explained(draws, message):
    with pytest.raises(InputError, match=message):
        diagnose(draws)


@pytest.mark.slow
def test_arrays_and_files_are_judged_without_jax_or_matplotlib(tmp_path):
    script = """
import sys, numpy, langevin_ppl as lp
lp.save(lp.diagnose({"x": numpy.random.default_rng(0).normal(size=(4, 500))}), sys.argv[1])
assert lp.diagnose(lp.load(sys.argv[1]), var_names="x").ok
assert not {"jaxlib", "matplotlib.pyplot"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script, tmp_path / "a.nc"], check=True)
