"""Angles that wind round several times, against the slopes that made them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from langevin_ppl import regress
from langevin_ppl.regression.model.circular import wound
from langevin_ppl.regression.model.default_priors import default_priors
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.model.program import Specification, approximate
from langevin_ppl.regression.observations import checked_options, observe


def winding(x, z=0.0):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 4, 200), "g": np.arange(200) % 10})
    noise, table["z"] = rng.vonmises(0, 8, 200), rng.uniform(0, 4, 200)
    return table.assign(y=np.angle(np.exp(1j * (x * table.x + z * table.z + noise).to_numpy())))


@pytest.mark.parametrize("slopes", [(9, 0), (5, -7)])
def test_the_rough_fit_finds_steep_slopes(slopes):
    family = find_family("von_mises")
    rows = observe("y ~ x + z", winding(*slopes), family, "drop", checked_options(None))[1]
    rough = approximate(family, rows, "y")
    model = Specification(family, rows, rough, default_priors(family, rows, rough, True), ())
    found = wound(model).reduction
    np.testing.assert_allclose(np.linalg.solve(found.root, found.target)[1:], slopes, atol=0.1)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:The prior and the data conflict")
@pytest.mark.parametrize(
    ("slope", "more"), [(2, ""), (9, ""), (9, "+ (1 | g)"), (9, "; kappa ~ z")]
)
def test_every_estimate_is_in_the_right_mode(slope, more):
    fit = regress("y ~ x" + more, winding(slope), family="von_mises")
    table = fit.summary()
    assert fit.posterior.diagnosis.ok and table.loc["Intercept", "sd"] < 0.1
    np.testing.assert_allclose(table.loc["x", ["mean", "map", "mle"]], slope, atol=0.1)
    assert np.ptp(table.loc["Intercept", ["mean", "map", "mle"]]) < 0.1
    assert abs(fit.predict({"x": [0.0], "z": [0], "g": [0]})["mean"].item()) < 0.2
    assert fit.effects("x")["mean"].item() == pytest.approx(slope, abs=0.1)


@pytest.mark.full
def test_a_difference_of_half_a_turn_is_summarised_on_one_turn():
    g = np.arange(200) % 2
    y = np.angle(np.exp(1j * np.random.default_rng(0).vonmises(3.1 * g, 8)))
    fit = regress("y ~ C(g)", {"g": g, "y": y}, family="von_mises")
    truth = stats.circmean(y[g == 1]) - stats.circmean(y[g == 0])
    row = fit.summary().iloc[1]
    assert row["sd"] < 0.1 and (np.cos(row[["mean", "map", "mle"]] - truth) > 0.999).all()
    assert (fit.means("g")["sd"] < 0.1).all()
