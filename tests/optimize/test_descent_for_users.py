"""Descent on a model or a formula, its default SGD, its plot and report, and the command."""

import json
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from typer.testing import CliRunner

from langevin_ppl import InputError, LangevinWarning, LogDensity, fit_map, regress, write_report
from langevin_ppl.cli import app
from langevin_ppl.optimize import Objective, gradient_descent, stochastic_gradient_descent
from langevin_ppl.optimize.textbook import guarantees
from langevin_ppl.optimize.textbook.landscape import landscape
from langevin_ppl.report import plot_descent

pytestmark = [pytest.mark.usefixtures("float64"), pytest.mark.filterwarnings("error")]

VOTERS = sm.datasets.anes96.load_pandas().data
COLUMNS = VOTERS[["age", "educ", "income", "selfLR"]]
X = np.column_stack([np.ones(944), (COLUMNS - COLUMNS.mean()) / COLUMNS.std()])
Y = VOTERS["vote"].to_numpy()


def logistic(X, y):
    w = numpyro.sample("w", dist.Normal(0, 2.5).expand([X.shape[1]]).to_event(1))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Bernoulli(logits=X @ w), obs=y)


@pytest.mark.slow
def test_a_model_with_its_arguments_epochs_and_a_report(tmp_path):
    estimate = fit_map(logistic, X, Y)
    gd, sgd = gradient_descent(logistic, X, Y), stochastic_gradient_descent(logistic, X, Y)
    np.testing.assert_allclose(gd.params["w"], estimate.params["w"], atol=1e-4)
    assert sgd.converged
    assert sgd.history.index[-1] <= 10_000
    assert (abs(sgd.params["w"] - estimate.params["w"]) < estimate.standard_errors["w"]).all()

    short = stochastic_gradient_descent(logistic, X, model_kwargs={"y": Y}, epochs=2, batch_size=8)
    assert short.history["example_gradients"].iloc[-1] == 2 * 944
    write_report(gd, tmp_path / "r.html")
    assert "Verdict: OK" in (tmp_path / "r.html").read_text("utf-8")
    write_report({"all rows": gd, "<i>brief": short}, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;i&gt;brief: SGD ran out of steps" in page
    assert "<i>" not in page


def test_a_start_is_given_in_any_of_its_spellings():
    start, density = {"w": np.arange(5.0) + 1}, LogDensity(logistic, X, Y)
    options = {"num_steps": 1, "keep_path": True, "measure_gap": False}
    for run in (
        gradient_descent(density, start, **options),
        gradient_descent(density=density, initial=start["w"], **options),
        gradient_descent(logistic, X, Y, init_params=start, **options),
    ):
        np.testing.assert_array_equal(run.path[0], start["w"])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("formula", "family", "fit"),
    [
        ("age ~ income + selfLR", "gaussian", smf.ols),
        ("vote ~ age + income + selfLR", "bernoulli", smf.logit),
        ("TVnews ~ age + educ", "poisson", smf.poisson),
    ],
)
@pytest.mark.slow
def test_a_formula_reaches_the_mle_of_statsmodels(formula, family, fit):
    oracle = fit(formula, VOTERS).fit(**{} if fit is smf.ols else {"disp": False})
    for method, errors in ((gradient_descent, 1e-3), (stochastic_gradient_descent, 0.7)):
        run = method(formula, VOTERS, family=family, mle=True)
        found = run.summary()["estimate"][oracle.params.index]
        assert (abs(found - oracle.params) < errors * oracle.bse).all()
        assert run.history["gap"].iloc[0] > 1  # It starts without knowing the answer.


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("age ~ income + educ", {"priors": {"income": "Normal(1, 0.1)", "educ": "HalfCauchy(1)"}}),
        ("PID ~ selfLR", {"family": "ordinal", "weights": "educ"}),
    ],
)
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
def test_a_formula_reaches_the_map_of_regress(formula, options):
    table = VOTERS[:200].assign(educ=lambda x: x["educ"] + x["age"] // 10)
    summary = regress(formula, table, target_ess=100, **options).summary()
    found = gradient_descent(formula, data=table, **options).summary()["estimate"]
    assert (abs(found[summary.index] - summary["map"]) < 0.01 * summary["sd"]).all()


def test_a_start_may_name_terms():
    options = {"family": "bernoulli", "step_size": lambda _: 0, "num_steps": 1}
    run = gradient_descent("vote ~ age + educ", VOTERS, initial={"age": 0.03}, **options)
    assert run.summary()["estimate"][["age", "educ"]].tolist() == pytest.approx([0.03, 0])
    assert run.curvature.is_global


@pytest.mark.slow
def test_separated_classes_have_no_mle_however_small_the_gap():
    table = {"x": np.arange(20.0), "y": np.arange(20) > 9}
    with pytest.warns(LangevinWarning):
        run = gradient_descent("y ~ x", table, family="bernoulli", mle=True, num_steps=100)
    assert run.outcome == "no optimum"


@pytest.mark.slow
def test_the_objective_and_not_its_density_says_whether_an_optimum_exists():
    x = np.array([-2.0, -1, 1, 2])

    def model():
        slope = numpyro.sample("slope", dist.Normal())
        numpyro.sample("y", dist.Bernoulli(logits=slope * x), obs=x > 0)

    with pytest.warns(LangevinWarning, match="No MLE exists"):
        run = gradient_descent(Objective(LogDensity(model), "mle"), num_steps=100)
    assert run.outcome == "no optimum"
    assert gradient_descent(Objective(LogDensity(model, target="likelihood"), "map")).converged


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("age ~ income + (1 | educ)", VOTERS), {}, r"group terms.*C\(group\)"),
        (("age ~ income",), {}, "Give one table"),
        ((VOTERS, "age ~ income"), {}, "formula and then a table"),
        (
            ("age ~ income", VOTERS),
            {"mle": True, "priors": {"income": "Normal(0, 1)"}},
            "no priors",
        ),
        ((logistic, X), {"y": Y}, "model_kwargs"),
        ((logistic, X, Y), {"family": "poisson"}, "no option 'family'"),
        ((logistic, X, Y), {"epochs": 0}, "epochs=0"),
        ((logistic, X, Y), {"epochs": 1e30}, "Lower num_steps, epochs"),
        ((logistic, X, Y), {"epochs": 1, "num_steps": 1}, "only one"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(InputError, match=message):
        stochastic_gradient_descent(*arguments, **options)


def test_default_sgd_survives_a_start_where_its_first_steps_overflow():
    def counts(y):
        rate = jnp.exp(numpyro.param("a", 0.0))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Poisson(rate), obs=y)

    y = np.random.default_rng(0).poisson(3000, 200)
    run = stochastic_gradient_descent(counts, y)
    assert abs(run.params["a"] - np.log(y.mean())) < y.sum() ** -0.5


@pytest.mark.parametrize("size", [0.3, 1.5, 2.2])
def test_the_bounds_of_sgd_hold_at_any_step_and_for_the_average(size):
    """On F = w²/2 with unit noise, the mean gaps are known exactly."""
    steps = np.arange(13)
    spread = np.tril((1 - size) ** np.subtract.outer(steps, steps).clip(0))[:, 1:] * size
    means, weights = 3 * (1 - size) ** steps, steps / steps.sum()
    bounds = np.array(
        [guarantees.expected_gap_bound(4.5, np.full(t, size), 1, 1, 1) for t in steps]
    )
    assert ((means**2 + (spread**2).sum(axis=1)) / 2 <= bounds * (1 + 1e-12)).all()
    averaged = ((weights @ means) ** 2 + ((weights @ spread) ** 2).sum()) / 2
    assert averaged <= guarantees.averaged_bounds(bounds[::4], steps[::4])[-1]


COVARIANCE = np.array([[1.0, 0.5, 0.6], [0.5, 2.0, -0.3], [0.6, -0.3, 1.0]])


def normal():
    x = numpyro.sample("x", dist.MultivariateNormal(np.array([1.0, 2.0, 3.0]), COVARIANCE))
    numpyro.deterministic("twice", 2 * x[0])


def test_contours_are_those_of_the_best_other_parameters():
    run = gradient_descent(normal, keep_path=True)
    view = landscape(run._objective, run.position, [run._trail], ["x[1]", "twice"])
    away = view.grid / [1, 2] - [2, 1]
    precision = np.linalg.inv(COVARIANCE[1::-1, 1::-1])
    expected = np.einsum("...i,ij,...j", away, precision, away) / 2
    np.testing.assert_allclose(view.heights, expected, atol=2e-3)

    steps, rows, path = plot_descent(run, ["x[2]", "x[0]"]).axes
    np.testing.assert_allclose(path.lines[0].get_xydata(), run.path[:, [2, 0]])
    np.testing.assert_allclose(steps.lines[1].get_ydata(), run.history["gap_bound"])
    np.testing.assert_array_equal(rows.lines[0].get_xdata(), run.history["example_gradients"])
    for names, message in ((["x[0]", "z"], "Name two of"), (["x[0]", "twice"], "cannot vary")):
        with pytest.raises(InputError, match=message):
            plot_descent(run, names)


def test_runs_without_a_common_plane_still_have_their_gaps(tmp_path):
    run = gradient_descent(normal)
    single = gradient_descent(lambda: numpyro.sample("x", dist.Normal(1, 1)))
    other = gradient_descent(numpyro.handlers.scale(normal, 2.0))
    for runs in (single, [run, other], pickle.loads(pickle.dumps(single))):
        assert len(plot_descent(runs).axes) == 2
    with pytest.warns(LangevinWarning):
        wild = gradient_descent(normal, step_size=50)
    write_report([run, wild], tmp_path / "r.html")
    assert "GD 2: Gradient descent diverged" in (tmp_path / "r.html").read_text("utf-8")
    with pytest.raises(InputError, match="not a descent"):
        write_report([run, 1], tmp_path / "r.html")


@pytest.fixture
def descend(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    VOTERS.to_csv("t.csv", index=False)
    return lambda *words, **options: CliRunner().invoke(app, ["descend", *words], **options)


@pytest.mark.slow
def test_the_command_on_a_formula(descend):
    words = ["-", "vote ~ age + selfLR", "--family", "bernoulli", "--mle", "--method", "both"]
    words += ["--json", "--plot", "p.svg", "--report", "r.html"]
    words += ["--parameter", "Intercept", "--parameter", "selfLR"]
    result = descend(*words, input=Path("t.csv").read_text())
    assert result.exit_code == 0, result.output
    gd, sgd = json.loads(result.stdout)["runs"]
    oracle = smf.logit(words[1], VOTERS).fit(disp=False)
    np.testing.assert_allclose(pd.Series(gd["estimates"]), oracle.params, atol=1e-3)
    assert sgd["objective"] + oracle.llf == pytest.approx(sgd["gap"], abs=1e-6)
    assert "Intercept" in Path("p.svg").read_text("utf-8")
    assert "vote ~ age + selfLR" in Path("r.html").read_text("utf-8")


def test_the_command_on_a_model(descend):
    Path("m.py").write_text(
        "import numpyro, numpyro.distributions as dist\n"
        "def model(vote):\n"
        "    numpyro.sample('y', dist.Bernoulli(numpyro.sample('p', dist.Beta(2, 2))), obs=vote)\n"
    )
    (run,) = json.loads(descend("m.py", "--data", "t.csv", "--json").stdout)["runs"]
    assert run["estimates"]["p"] == pytest.approx((Y.sum() + 1) / 946, abs=1e-5)
    assert descend("m.py", "--data", "t.csv", "--num-steps", "1").exit_code == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["t.csv"], "a table and a formula"),
        (["t.csv", "age ~ educ", "--epochs", "2"], "--method sgd"),
        (["t.csv", "age ~ educ", "--data", "t.csv"], "Leave out --data"),
        (["t.csv", "age ~ educ", "--report", "t.csv"], "also reads"),
        (["t.csv", "age ~ educ", "--report", "r.html", "--parameter", "x"], "'educ', 'sigma'"),
    ],
)
def test_bad_commands(descend, words, message):
    result = descend(*words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.full
def test_the_median_of_a_heavy_tail_is_the_samples():
    y = np.exp(2 * np.random.default_rng(1).normal(size=3000))
    found = gradient_descent("y ~ 1", {"y": y}, family="quantile")
    assert found.params["coefficients"][0] == pytest.approx(np.median(y), abs=0.02)
