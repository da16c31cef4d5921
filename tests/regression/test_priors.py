"""Priors for all slopes, the priors alone, and defaults that must not sway a fit unseen."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

from langevin_ppl import InputError, compare_models, load, regress, save, write_report

FORMULA = "body_mass_g ~ flipper_length_mm + species + sex"


def follows(draws, distribution):
    return stats.kstest(np.ravel(draws), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("key", ["slopes", "common", "b"])
def test_one_prior_for_all_slopes_gives_way_to_narrower_ones(key, penguins):
    priors = {"species[T.Gentoo]": "Normal(5, 1)", "sex": "Laplace(0, 3)", key: "Normal(0, 7)"}
    texts = regress(FORMULA, penguins, priors=priors, prior_only=True).priors
    assert list(texts.values())[:5] == [
        "Normal(4207, 2013) at the predictors' means",
        *("Normal(0, 7)", "Normal(0, 7)", "Normal(5, 1)", "Laplace(0, 3)"),
    ]


def test_the_priors_alone(penguins, fit, tmp_path):
    prior = regress(FORMULA, penguins, prior_only=True, priors={"sex": dist.HalfNormal(100.0)})
    table, draws = penguins.dropna(), prior.draws
    mass = table["body_mass_g"]
    # Given the slope of sex, the others explain the rest of it, and their own 2.5 SDs a direction.
    X = pd.get_dummies(table[["flipper_length_mm", "species", "sex"]], drop_first=True)
    slopes = np.stack([draws[name].ravel() for name in prior.terms[1:]])
    directions = np.linalg.qr((X := X.to_numpy(float) - X.to_numpy(float).mean(0))[:, :3])[0]
    sizes = directions.T @ X @ slopes / np.sqrt(len(X) - 1)
    assert all(follows(each, stats.norm(0, 2.5 * mass.std())) for each in sizes)
    assert follows(draws["sex[T.male]"], stats.halfnorm(0, 100))
    assert follows(draws["sigma"], stats.expon(0, mass.std()))
    assert follows(prior.predict_draws().mean(axis=2), stats.norm(mass.mean(), 2.5 * mass.std()))
    assert prior.posterior.diagnosis.ok and prior.summary()[["map", "mle"]].isna().all(axis=None)
    save(prior, tmp_path / "prior.nc")
    again = load(tmp_path / "prior.nc")
    assert "PRIORS ONLY" in str(again) and str(again) == str(prior) and str(again.comparison)
    with pytest.raises(InputError, match="only its priors"):
        compare_models({"prior": again, "posterior": fit})
    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    with pytest.raises(InputError, match="improper"):
        regress(FORMULA, penguins, prior_only=True, priors={"sex": flat})


@pytest.mark.slow
def test_the_priors_of_group_terms_alone(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.normal(size=60), "g": np.arange(60) % 6, "y": rng.poisson(3, 60)}
    )
    priors = {"sd": "Exponential(2)", "cor": "LKJ(3)"}
    fit = regress(
        "y ~ x + (x | g)", table, family="negative_binomial", priors=priors, prior_only=True
    )
    draws, effects = fit.draws, fit.to_arviz().posterior
    assert follows(draws["sd(x|g)"], stats.expon(0, 0.5))
    assert follows(draws["dispersion"], stats.halfcauchy(0, 5))
    assert follows(rho := draws["cor(Intercept,x|g)"], stats.beta(3, 3, -1, 2))
    first, second = (
        effects[f"{x}|g"].values / draws[f"sd({x}|g)"][..., None] for x in ("Intercept", "x")
    )
    assert follows((second - rho[..., None] * first) / np.sqrt(1 - rho**2)[..., None], stats.norm)
    write_report(fit, tmp_path / "prior.html")
    assert "What the priors predict" in (tmp_path / "prior.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_prior_of_the_dispersion_is_weak():
    y = np.random.default_rng(1).negative_binomial(0.1, 0.1 / 5.1, 50)
    row = regress("y ~ 1", {"y": y}, family="negative_binomial").summary().loc["dispersion"]
    assert row["mle"] == pytest.approx(7.0, abs=0.05)
    assert abs(row["mean"] - row["mle"]) < 0.3 * row["sd"]


def test_a_share_of_zeros_needs_a_prior_below_one():
    for prior in ("HalfNormal(1)", 1.5):
        with pytest.raises(InputError, match="probability below 1"):
            regress(
                "y ~ 1",
                {"y": [0, 1, 4]},
                family="zero_inflated_poisson",
                priors={"zero_inflation": prior},
            )


def test_priors_are_named_and_written_as_in_brms():
    table = {"period": np.arange(30) % 3, "g": np.arange(30) % 5, "y": np.arange(30.0) % 7}
    priors = {"sd": "student_t(3, 0, 2.5)", "period": "normal(0, 7)", "sigma": "normal(0, 2)"}
    fit = regress("y ~ C(period) + (1 | g)", table, priors=priors, prior_only=True)
    assert sorted(list(fit.priors.values())[1:]) == [
        *("HalfNormal(2)", "HalfStudentT(3, 2.5)", "Normal(0, 7)", "Normal(0, 7)")
    ]
    assert follows(2 * stats.t(3, 0, 2.5).cdf(fit.draws["sd(Intercept|g)"]) - 1, stats.uniform)
