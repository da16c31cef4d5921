"""What a regression's report says it found, against least squares on the same rows."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from storage.pinned_results import FOLDER
from typer.testing import CliRunner

from langevin_ppl import InputError, LangevinWarning, load, regress, write_report
from langevin_ppl.cli import app
from langevin_ppl.report import plot_predictions, posterior, regression
from langevin_ppl.report.regression_changes import changes_of, in_words

FORMULA = "y ~ x * g + t + I(t**2) + I(w / 1000) + noise"
RNG, COUNT = np.random.default_rng(0), 201
TABLE = pd.DataFrame({"x": RNG.normal(size=COUNT), "g": np.resize(["_a", "b", "c"], COUNT)})
TABLE = TABLE.assign(t=RNG.permutation(np.arange(COUNT) / 50 - 2), w=RNG.normal(0, 3000, COUNT))
TABLE["y"] = RNG.normal(TABLE.x * np.resize([2, 0.5, -2], COUNT) + TABLE.t**2 + TABLE.w / 5000, 0.5)
TABLE["noise"] = smf.ols("z ~ y + x * g", TABLE.assign(z=RNG.normal(size=COUNT))).fit().resid
OLS = smf.ols(FORMULA, TABLE).fit()
SLOPES = OLS.params["x"] + np.array([0, *OLS.params[["x:g[T.b]", "x:g[T.c]"]]])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    words = ["regress", "-", FORMULA, "--interval", "0.95"]
    words += ["--report", str(folder / "report.html"), "--save", str(folder / "fit.nc")]
    assert CliRunner().invoke(app, words, input=TABLE.to_csv(index=False)).exit_code == 0
    return folder


@pytest.fixture(scope="module")
def fit(saved):
    return load(saved / "fit.nc")


@pytest.fixture(scope="module")
def mixed():
    return load(FOLDER / "0.2.0" / "mixed.nc")


def changes(fit, name, by=None):
    return changes_of(fit, np.arange(fit.num_observations), name, by, 0.9)


def assert_near(found, expected):
    """Within four Monte Carlo errors, at an ESS of 1,000."""
    for each, value in zip(found, expected, strict=True):
        assert abs(each.mean - value) < 4 * each.sd / np.sqrt(1000)


def test_the_report_holds_the_interval_that_was_asked_for(saved, fit):
    text = re.sub('"data:.*?"', "", (saved / "report.html").read_text("utf-8"))
    assert "95% interval" in text and not re.search(r"\b90%|>5%<|>95%<", text)
    lower, upper = fit.summary(interval=0.95).loc["t", ["lower", "upper"]]
    rows = re.findall(r"<th>t</th>(.*)</tr>", text)
    assert len(rows) > 1  # Among the findings, and in the sampler's details.
    for row in rows[0], rows[-1]:
        assert f"{lower:.4f}" in row and f"{upper:.4f}" in row


def test_a_posterior_takes_an_interval_and_a_point_has_none(fit, tmp_path):
    table = posterior.page(fit.posterior, 0.5).sections[0].blocks[0]
    quartiles = np.quantile(fit.draws["sigma"][:, fit.posterior.diagnosis.burn_in :], [0.25, 0.75])
    np.testing.assert_allclose(
        table.loc["sigma", ["25%", "75%"]].astype(float), quartiles, atol=1e-4
    )
    with pytest.raises(InputError, match="has no draws"):
        write_report(load(FOLDER.parent / "svm/fit_format_1.nc"), tmp_path / "x", interval=0.5)


def test_the_report_opens_with_the_ends_of_an_interaction(saved):
    text = (saved / "report.html").read_text("utf-8")
    lead = re.search('</h1>\\s*<p id="lead">(.*?)</p>', text)[1]
    pattern = r"Where g is (\w+), .*? is (\S+) (\w+) for each further unit of x"
    (a, rise, up), (c, fall, down) = re.findall(pattern, lead)
    assert (a, up, c, down) == ("_a", "higher", "c", "lower")
    np.testing.assert_allclose([float(rise), -float(fall)], SLOPES[[0, 2]], atol=0.02)
    assert 'alt="x, by g"' in text and "t, per unit" not in text and "w, per unit" in text


def test_each_level_has_its_slope_and_its_curve(fit):
    assert_near(changes(fit, "x", "g"), SLOPES)
    (panel,) = plot_predictions(fit, "x", "g").axes
    lines, names = panel.get_legend_handles_labels()
    assert [name.strip() for name in names] == ["_a", "b", "c"]
    for line, name in zip(lines, names, strict=True):
        x, y = line.get_data()
        own = TABLE.x[TABLE.g == name.strip()]
        np.testing.assert_allclose(x[[0, -1]], [own.min(), own.max()])
        expected = [OLS.predict(TABLE.assign(x=end, g=name.strip())).mean() for end in x[[0, -1]]]
        np.testing.assert_allclose(y[[0, -1]], expected, atol=0.04)


def test_a_curve_is_given_in_stretches_and_not_as_its_slope_of_zero(fit):
    heights = [OLS.predict(TABLE.assign(t=t)).mean() for t in range(-2, 3)]
    assert_near(found := changes(fit, "t"), np.diff(heights))
    fall, rise = in_words(fit, found, 0.9)
    assert "lower when t is -1 than when it is -2" in fall
    assert "higher when t is 2 than when it is 1" in rise


def test_a_sentence_takes_a_step_that_the_data_could_and_claims_no_more_than_they_show(fit):
    (sentence,) = in_words(fit, changes(fit, "w"), 0.9)
    size = re.search(r"is (\S+) higher for each further 1,000 units of w", sentence)[1]
    assert float(size) == pytest.approx(OLS.params["I(w / 1000)"], abs=0.003)
    assert OLS.pvalues["noise"] > 0.2
    assert "not clearly higher or lower" in in_words(fit, changes(fit, "noise"), 0.9)[0]


def test_a_slope_that_varies_is_as_unsure_as_its_coefficient(mixed):
    (change,) = changes(mixed, "x")
    expected = mixed.summary().loc["x", ["mean", "lower", "upper"]]
    np.testing.assert_allclose([change.mean, change.lower, change.upper], expected, rtol=1e-5)
    assert "in a typical group" in regression.page(mixed).lead[0]


def test_groups_are_named_with_their_own_curves(mixed):
    (panel,) = plot_predictions(mixed, "x", "g").axes
    lines, names = panel.get_legend_handles_labels()
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in lines]
    own = mixed.group_effects().xs("x", level="term")["mean"] + mixed.summary().loc["x", "mean"]
    assert names == [*"abcdef"]
    np.testing.assert_allclose(slopes, own, atol=0.02)


@pytest.mark.slow
def test_an_unclear_interaction_is_not_the_finding():
    assert smf.ols("y ~ I(t**2) * g", TABLE).fit().pvalues.filter(like=":").min() > 0.05
    fit = regress("y ~ I(t**2) * g", TABLE)
    lead = " ".join(regression.page(fit).lead)
    assert "when t is" in lead and "Where" not in lead
    stretches = [x.name for x in changes(fit, "t", "g")]
    assert stretches.count("t: 1 against 0") == 3


def test_no_finding_is_stated_from_draws_that_failed():
    with pytest.warns(LangevinWarning, match="not be trusted"):
        fit = regress("y ~ t", TABLE, max_steps=200, target_ess=100_000)
    assert not fit.posterior.diagnosis.ok and not regression.page(fit).lead


@pytest.mark.parametrize(("x", "by", "message"), [("z", None, "Choose from"), ("x", "x", "axis")])
def test_a_bad_choice_of_columns(fit, x, by, message):
    with pytest.raises(InputError, match=message):
        plot_predictions(fit, x, by)
