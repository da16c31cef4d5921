"""Predictions, effects and scores say when their draws do not bear a summary."""

import numpy as np
import pytest
from numpyro.infer import HMC, init_to_feasible
from scipy import stats

from langevin_ppl import LangevinWarning, compare_models, load, regress, save, write_report
from langevin_ppl.regression.results.summaries import has_no_mean, tail_indices

G, X = np.arange(100) % 5, np.linspace(-1, 1, 100)
strict = pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")


def test_tails_are_told_apart():
    rng, shape = np.random.default_rng(0), (200, 3000)
    for light in (
        rng.normal(size=shape),
        rng.exponential(size=shape),
        rng.lognormal(0, 0.7, shape),
    ):
        assert tail_indices(light).max() < 0.5
    assert has_no_mean(tail_indices(rng.pareto(1, shape))).mean() > 0.95


@pytest.mark.slow
@strict
def test_new_groups_have_one_summary_and_no_mean_that_does_not_exist():
    y = np.random.default_rng(0).poisson(np.geomspace(1, 45, 5)[G] * np.exp(X / 2))
    fit = regress("y ~ x + (1 | g)", {"x": X, "g": G, "y": y}, family="poisson")
    new = {"g": list("abcdef"), "x": [0] * 6}
    with pytest.warns(LangevinWarning, match="mean and SD may not exist"):
        found = fit.predict(new, new_levels="sample")
    assert len(found.drop_duplicates()) == 1 and found["mean"].isna().all()
    draws = fit.predict_draws(new, new_levels="sample")
    assert np.mean(draws < found["credible_upper"][0]) == pytest.approx(0.95, abs=0.015)
    with pytest.warns(LangevinWarning, match="effect of 'x'.*may not exist"):
        effect = fit.effects("x", data=new, new_levels="sample").iloc[0]
    assert np.isnan(effect["sd"]) and 0 < effect["lower"] < effect["upper"]
    assert fit.predict()["mean"].notna().all() and fit.effects("x").notna().all(axis=None)


@pytest.mark.slow
def test_a_few_invalid_draws_leave_the_intervals_of_the_others():
    y = np.random.default_rng(0).gamma(20, 1 / (np.linspace(0.7, 1.5, 5)[G] + X / 5) / 20)
    fit = regress("y ~ x + (1 | g)", {"x": X, "g": G, "y": y}, family="gamma", link="inverse")
    new = {"g": ["new"], "x": [0], "y": [1.0]}
    with pytest.warns(LangevinWarning, match="% of the draws are outside"):
        found = fit.predict(new, new_levels="sample").iloc[0]
    means = fit.predict_draws(new, new_levels="sample").ravel()
    assert 0 < np.isnan(means).mean() < 0.2
    valid = ~np.isnan(means)
    law = stats.gamma(shape := fit.draws["shape"].ravel()[valid], scale=means[valid] / shape)
    for end, share in [("lower", 0.05), ("upper", 0.95)]:
        assert np.mean(means[valid] < found[f"credible_{end}"]) == pytest.approx(share, abs=0.015)
        assert law.cdf(found[f"predictive_{end}"]).mean() == pytest.approx(share, abs=0.015)
    assert found["density"] == pytest.approx(law.pdf(1.0).mean(), rel=0.05)
    with pytest.warns(LangevinWarning, match="% of the draws are outside"):
        effect = fit.effects("x", data=new, new_levels="sample").iloc[0]
    assert effect["lower"] < effect["upper"] < 0


@pytest.mark.slow
def test_a_run_that_was_cut_short_has_an_unreliable_score(fit, penguins, tmp_path):
    short = regress(fit.formula, penguins, max_steps=20)
    with pytest.warns(LangevinWarning, match="score of 'short' is unreliable"):
        assert compare_models({"short": short, "long": fit}).loc["short", "high_k"] > 0
    write_report(short, tmp_path / "short.html")
    assert "make this estimate unreliable" in (tmp_path / "short.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g)"])
def test_chains_that_never_move_fail_the_verdict(formula, tmp_path):
    def stuck(model):
        steps = {"step_size": 1e3, "num_steps": 1, "trajectory_length": None}
        return HMC(model, **steps, adapt_step_size=False, init_strategy=init_to_feasible)

    table = {"x": X, "g": G, "y": np.random.default_rng(0).normal(X)}
    with pytest.warns(LangevinWarning, match="stuck"):
        fit = regress(formula, table, sampler=stuck, max_steps=2000, held_out=table)
    save(fit, tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc")
    assert "NOT OK" in str(loaded) and not loaded.comparison.enough
    for result in (loaded, loaded.comparison):
        write_report(result, tmp_path / "fit.html")
        assert "stuck" in (tmp_path / "fit.html").read_text("utf-8")
