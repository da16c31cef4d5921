"""The report on a regression: its order, its pictures' numbers, and how it sits in a browser."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from langevin_ppl import compare_models, regress, write_report
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.results.curves import curve_of
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.report import regression

PENGUINS = Path(__file__).parents[2] / "models" / "data" / "penguins.csv"


@pytest.fixture(scope="module")
def fit():
    return regress("body_mass_g ~ flipper_length_mm + species + sex", PENGUINS)


@pytest.mark.slow
def test_findings_come_first_and_fit_a_phone(fit, browser, tmp_path):
    write_report(fit, path := tmp_path / "report.html")
    for width, longest in ((1100, 3000), (390, 5500)):
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate("document.documentElement.scrollHeight") < longest
        # Text in a picture is drawn for a width of 355 pixels.
        assert page.evaluate(
            "[...document.querySelectorAll('.gallery img')].every(x => x.width > 280)"
        )
    titles = ["Findings", "Coefficients", "Model checks", "MAP against the posterior"]
    titles += ["Priors", "Sampler details"]
    assert page.locator("nav a").all_inner_texts() == titles
    assert page.locator("h2").all_inner_texts() == [
        "Computation: OK",
        "Model: no fault found",
        *titles,
    ]
    name = page.locator("tbody th:visible", has_text="species[T.Gentoo]")
    assert name.count() == 1
    assert name.bounding_box()["height"] < 30  # Not broken in the middle of a word.
    traces = page.locator("img[alt=Traces]")
    assert not traces.is_visible()
    page.locator("summary", has_text="Sampler details").click()
    assert traces.is_visible() and page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_curve_has_the_coefficient_as_its_slope_and_the_residuals_about_it(fit):
    table, data, means = fit._source.table(), fit._observations, fit.summary()["mean"]
    residuals = data.y - fit.predict()["mean"].to_numpy()
    line = curve_of(fit._design, fit._mixture(), data, table, "flipper_length_mm")
    assert line.grid[[0, -1]].tolist() == [172, 231]
    np.testing.assert_allclose(
        np.diff(line.mean[:, 0]) / np.diff(line.grid), means["flipper_length_mm"]
    )
    np.testing.assert_allclose(
        line.y[:, 0] - np.interp(line.x, line.grid, line.mean[:, 0]), residuals
    )
    levels = curve_of(fit._design, fit._mixture(), data, table, "species")
    assert levels.labels == ["Adelie", "Chinstrap", "Gentoo"]
    np.testing.assert_allclose(levels.mean[1:, 0] - levels.mean[0, 0], means.filter(like="species"))


def test_a_curve_is_the_average_over_all_rows_of_a_skewed_mean(fit):
    """Under a log link, a few of the rows carry most of the mean."""
    table, data = fit._source.table(), fit._observations
    coefficients = np.array([[-40.0, 0.2, 1.0, -1.0, 0.5]])
    mixture = Mixture(find_family("poisson"), {"coefficients": coefficients})
    curve = curve_of(fit._design, mixture, data, table, "sex")
    female = np.exp(data.X[:, :-1] @ coefficients[0, :-1]).mean()
    np.testing.assert_allclose(curve.mean[:, 0], [female, female * np.exp(0.5)], rtol=0.02)


@pytest.mark.slow
def test_loo_is_of_all_rows_or_says_that_it_is_not(monkeypatch):
    rng = np.random.default_rng(0)
    large = regress("y ~ x", {"x": (x := rng.normal(size=2500)), "y": rng.normal(x)})
    label, text = next(iter(regression._cross_validation(large).blocks[1].items()))
    whole = compare_models({"one": large, "two": large}).iloc[0]
    assert (label, text) == ("Log score (elpd)", f"{whole.elpd:,.1f} ± {whole.se:,.1f}")
    monkeypatch.setattr(regression, "_ROWS_SCORED", 500)
    guide, figures = regression._cross_validation(large).blocks
    label, text = next(iter(figures.items()))
    estimate, error = (float(part.replace(",", "")) for part in text.split("±"))
    assert "estimated" in label and "estimated from 500 random rows of 2,500" in guide
    assert abs(estimate - whole.elpd) < 4 * error and error > 2 * whole.se


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options", "num_curves"),
    [
        ("y ~ day + `<b>$g` * flag + I(x > 1) + bs(z, df=4)", {"weights": "n"}, 5),
        ("cbind(k, n - k) ~ log(x) + (1 | `<b>$g`)", {"family": "binomial", "link": "probit"}, 1),
        ("`<b>$g` ~ x + flag", {"family": "categorical"}, 2),
        ("n ~ 1", {"family": "ordinal"}, 0),
    ],
)
def test_every_kind_of_response_and_predictor_is_drawn(formula, options, num_curves, tmp_path):
    rng, count = np.random.default_rng(0), 90
    table = pd.DataFrame({name: rng.lognormal(size=count) for name in "xyz"})
    table["day"], table["flag"] = (
        pd.date_range("2031-01-01", periods=count),
        rng.random(count) < 0.5,
    )
    table["<b>$g"], table["n"] = rng.choice(["<i>", "$a$", "c"], count), rng.integers(1, 4, count)
    fit = regress(formula, table.assign(k=rng.binomial(table["n"], 0.5)), **options)
    write_report(fit, tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    findings = re.search("<h2>Findings.*?<h2>", text, re.S)[0]
    assert findings.count("<img") == num_curves
    assert "<b>" not in text and "<i>" not in text and "nan" not in re.sub('"data:.*?"', "", text)


def test_draws_that_are_not_finite_still_get_a_verdict(fit):
    samples = {**fit.posterior.samples, "sigma": np.nan * fit.posterior.samples["sigma"]}
    broken = replace(fit, posterior=replace(fit.posterior, samples=samples))
    assert regression.page(broken).banners[0].heading == "Model: not checked"
