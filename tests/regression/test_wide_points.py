"""The MAP and MLE of a wide design are right, and take few passes over its rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod.families import Gaussian, Poisson

from langevin_ppl.optimize.search.oracle import Oracle
from langevin_ppl.regression import points
from langevin_ppl.regression.model.default_priors import default_priors
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.model.program import Specification, approximate
from langevin_ppl.regression.model.sparse_rows import SparseRows, cheapest_form
from langevin_ppl.regression.observations import checked_options, observe

pytestmark = pytest.mark.usefixtures("float64")


def grouped(levels, rows, family):
    rng = np.random.default_rng(0)
    g, x = np.arange(rows) % levels, rng.normal(size=rows)
    eta = 2 + 0.3 * rng.normal(size=levels)[g] + 0.5 * x
    y = rng.poisson(np.exp(eta)) if family == "poisson" else eta + rng.normal(size=rows)
    return pd.DataFrame({"y": y, "x": x, "g": [f"g{level:04}" for level in g]})


def optima(table, name):
    family = find_family(name)
    design, rows, _ = observe("y ~ x + g", table, family, "drop", checked_options(None))
    rough = approximate(family, rows, "y")
    priors = default_priors(family, rows, rough, True)
    specification = Specification(family, rows, rough, priors, tuple(design.names))
    return points.find_points(specification, priors, seed=0)


def test_sparse_rows_multiply_as_the_matrix_does():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(50, 200)) * (rng.random((50, 200)) < 0.01), rng.normal(size=200)
    sparse, dense = cheapest_form(X), X + 1
    assert isinstance(sparse, SparseRows)
    np.testing.assert_allclose(sparse @ w, X @ w, atol=1e-14)
    assert cheapest_form(dense) is dense


@pytest.mark.sweep
@pytest.mark.slow
@pytest.mark.parametrize(("family", "peer"), [("gaussian", Gaussian), ("poisson", Poisson)])
def test_batches_agree_with_statsmodels(family, peer, monkeypatch):
    monkeypatch.setattr(points, "_MUCH_WORK", 0)
    table = grouped(150, 1500, family)
    found, truth = optima(table, family), smf.glm("y ~ x + g", table, family=peer()).fit(tol=1e-12)
    assert [estimate.outcome for estimate in found.estimates] == ["converged"] * 2
    mle = found.evidence.loc[truth.params.index]
    # statsmodels divides a Gaussian's squares by the degrees of freedom, and the MLE by the rows.
    shrink = np.sqrt(truth.df_resid / truth.nobs) if family == "gaussian" else 1
    np.testing.assert_allclose(mle["estimate"], truth.params, atol=1e-6)
    np.testing.assert_allclose(mle["standard_error"], shrink * truth.bse, rtol=1e-5)


@pytest.mark.slow
def test_batches_still_see_a_level_without_events(monkeypatch):
    monkeypatch.setattr(points, "_MUCH_WORK", 0)
    table = grouped(60, 600, "poisson")
    table.loc[table["g"] == "g0007", "y"] = 0
    mode, mle = optima(table, "poisson").estimates
    assert mode.converged
    assert not mle.converged
    assert mle.summary().loc["g[T.g0007]", "standard_error"] == np.inf
    assert "g0007" in mle.message


@pytest.mark.full
def test_a_thousand_levels_take_fewer_single_passes_than_columns(monkeypatch):
    calls = []
    for name in ("at", "_expanded"):
        single = getattr(Oracle, name)
        monkeypatch.setattr(Oracle, name, lambda *x, f=single: calls.append(1) or f(*x))
    found = optima(grouped(1000, 20_000, "gaussian"), "gaussian")
    assert [estimate.outcome for estimate in found.estimates] == ["converged"] * 2
    assert 0 < len(calls) < 1000
