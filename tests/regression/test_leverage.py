"""A robust regression finds the bulk of the rows, however far out the others' predictors lie."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from langevin_ppl import LangevinWarning, regress

pytestmark = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")


def two_lines(noise, spread=0.0):
    """A slope of 2, and 14 of 120 rows far out on a slope of −2."""
    rng, groups = np.random.default_rng(0), np.arange(120) % 8
    x = np.r_[rng.normal(8, 0.3, 14), rng.normal(size=106)]
    y = rng.normal(np.repeat([-2, 2], [14, 106]) * x + rng.normal(0, spread, 8)[groups], noise)
    return pd.DataFrame({"x": x, "y": y, "g": groups.astype(str)})


@pytest.mark.parametrize(
    ("formula", "spread"),
    [("y ~ x", 0), pytest.param("y ~ x + (1 | g)", 2, marks=pytest.mark.slow)],
)
def test_the_slope_is_that_of_the_bulk(formula, spread):
    summary = regress(formula, two_lines(0.2, spread), family="student_t").summary()
    assert summary.loc["x", ["mean", "map", "mle"]].tolist() == pytest.approx([2] * 3, abs=0.1)


@pytest.mark.full
def test_two_modes_of_like_weight_get_the_shares_of_a_grid():
    table, slopes = two_lines(1.45), np.linspace(-3, 3, 601)
    sigmas = np.linspace(0.3, 6, 300)[:, None, None]
    fitted = slopes[:, None] * table.x.to_numpy()
    logs = stats.t.logpdf(table.y.to_numpy(), 2, fitted, sigmas).sum(-1)
    expected = special.softmax(logs + stats.norm.logpdf(slopes, 0, 5))[:, slopes > 0].sum()
    priors = {"x": "normal(0, 5)", "sigma": "uniform(0.3, 6)", "nu": 2}
    fit = regress("y ~ 0 + x", table, family="student_t", priors=priors, target_ess=4000)
    assert 0.05 < expected < 0.95
    assert (fit.draws["x"] > 0).mean() == pytest.approx(expected, abs=0.03)


@pytest.mark.full
def test_with_group_terms_such_modes_fail_the_verdict():
    with pytest.warns(LangevinWarning, match="two modes of like weight"):
        fit = regress("y ~ x + (1 | g)", two_lines(1.5), family="student_t")
        longer = fit.posterior.extend(target_ess=1500)
    assert [x.code for x in longer.diagnosis.findings].count("missed_modes") == 1
