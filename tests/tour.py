"""A user's program that calls every entry point, and checks each answer against a closed form.

test_entry_points.py runs its stops in fresh processes. So that each of them can be the first to
touch JAX, NumPyro or ArviZ, nothing heavy is imported at the top.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import langevin_ppl as lp

COUNTS = np.array([3, 1, 4, 1, 5])
# The posterior of `rate` is Gamma(16, 6).
MEAN, SD, MODE = 16 / 6, 4 / 6, 15 / 6
x, noise = np.random.default_rng(0).normal(size=(2, 120))
TABLE = pd.DataFrame({"x": x, "g": np.tile(list("abcdef"), 20), "y": 2 * x + noise})
SLOPE = np.polyfit(x, TABLE["y"], 1)[0]


def model(counts):
    import numpyro.distributions as dist
    from numpyro import plate, sample

    rate = sample("rate", dist.Gamma(2.0, 1.0))
    with plate("rows", len(counts)):
        sample("counts", dist.Poisson(rate), obs=counts)


def assert_mean(table, name, mean, sd):
    """Within five Monte Carlo errors."""
    assert abs(table["mean"][name] - mean) < 5 * sd / np.sqrt(table["ess_bulk"][name]), table


def diagnosis():
    found = lp.diagnose({"z": np.random.default_rng(0).normal(size=(4, 1000))})
    assert found.ok
    assert_mean(found.table, "z", 0, 1)


def optima():
    np.testing.assert_allclose(lp.fit_map(model, COUNTS).params["rate"], MODE, rtol=1e-3)
    np.testing.assert_allclose(lp.fit_mle(model, COUNTS).params["rate"], COUNTS.mean(), rtol=1e-3)


def descents():
    from langevin_ppl.optimize import gradient_descent, stochastic_gradient_descent

    np.testing.assert_allclose(gradient_descent(model, COUNTS).params["rate"], MODE, rtol=1e-2)
    run = stochastic_gradient_descent("y ~ x", TABLE, mle=True)
    assert abs(run.params["coefficients"][1] - SLOPE) < 0.05


def kernel():
    import jax
    from numpyro.infer import MCMC

    options = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(lp.Langevin(model), num_warmup=300, num_samples=1000, **options)
    mcmc.run(jax.random.key(0), COUNTS)
    assert_mean(lp.diagnose(mcmc).table, "rate", MEAN, SD)


def posterior():
    result = lp.sample_posterior(model, COUNTS)
    assert result.diagnosis.ok
    assert_mean(result.diagnosis.table, "rate", MEAN, SD)
    assert_mean(lp.diagnose(result.to_arviz(log_likelihood=True)).table, "rate", MEAN, SD)
    assert lp.compare_estimates(result).conclusion
    lp.write_report(result, "posterior.html")
    assert "rate" in Path("posterior.html").read_text("utf-8")


def regression():
    fit = lp.regress("y ~ x", TABLE)
    assert_mean(fit.posterior.diagnosis.table, "x", SLOPE, fit.summary()["sd"]["x"])
    lp.save(fit, "plain.nc")
    assert lp.load("plain.nc").summary().equals(fit.summary())
    assert "x" in fit.to_arviz().posterior


def mixed_model():
    fits = {"slope": lp.regress("y ~ x + (1 | g)", TABLE), "none": lp.regress("y ~ 1", TABLE)}
    assert lp.compare_models(fits).index[0] == "slope"
    assert abs(fits["slope"].effects("x")["mean"].item() - SLOPE) < 0.05
    lp.write_report(fits["slope"], "mixed.html")
    assert "sd(Intercept|g)" in Path("mixed.html").read_text("utf-8")


def svm():
    from langevin_ppl.svm import fit_svm

    fit = fit_svm(TABLE[["x"]].assign(side=x > 0), "side", kernel="linear")
    assert fit.ok and list(fit.predict({"x": [-2.0, 2.0]})) == [False, True]


def command():
    from typer.testing import CliRunner

    from langevin_ppl.cli import app

    TABLE.to_csv("table.csv", index=False)
    assert len(lp.read_table("table.csv")) == len(TABLE)
    words = ["regress", "table.csv", "y ~ x", "--json", "--report", "command.html"]
    run = CliRunner().invoke(app, words, catch_exceptions=False)
    assert run.exit_code == 0, run.output
    np.testing.assert_allclose(json.loads(run.stdout)["summary"]["x"]["mle"], SLOPE, rtol=1e-5)


# The command is last, as it turns on float64.
STOPS = [regression, diagnosis, optima, descents, kernel, posterior, mixed_model, svm, command]
