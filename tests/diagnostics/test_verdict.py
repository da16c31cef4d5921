"""The verdict on draws whose faults are known."""

import dataclasses

import numpy as np
import pytest
from chains import ar1, said, told
from checking import codes
from scipy import special, stats

from langevin_ppl import Bias, Problem, diagnose
from langevin_ppl.diagnostics import diagnose_arrays

pytestmark = pytest.mark.filterwarnings("error")


def with_marginal(distribution, normal):
    grid = np.linspace(-6.5, 6.5, 2001)
    return np.interp(normal, grid, distribution.ppf(special.ndtr(grid)))


@pytest.mark.full
@pytest.mark.parametrize(("scalars", "runs", "allowed"), [(3, 100, 5), (60, 12, 1), (1000, 1, 0)])
def test_healthy_runs_at_an_ess_of_1000_rarely_raise_an_alarm(scalars, runs, allowed):
    diagnoses = [diagnose({"x": ar1(0.33, (4, 500, scalars), seed)}) for seed in range(runs)]
    assert sum(not each.ok for each in diagnoses) <= allowed


@pytest.mark.parametrize("fault", ["shifted", "wider", "slow"])
def test_one_bad_scalar_among_many_is_named(fault):
    draws = ar1(0.33, (4, 500, 100))
    if fault == "slow":
        draws[..., 41] = ar1(0.95, (4, 500))
    else:
        draws[0, :, 41] = draws[0, :, 41] + 0.7 if fault == "shifted" else 2 * draws[0, :, 41]
    assert "x[41]" in said(diagnose({"x": draws}))


def test_one_constant_chain_is_stuck():
    draws = ar1(0)
    draws[2] = 0.1
    diagnosis = diagnose({"x": draws, "y": ar1(0, seed=1)})
    assert "Chain 2 is stuck: the draws of x never" in said(diagnosis)
    assert np.isnan(diagnosis.table.loc["x", "ess_bulk"])


@pytest.mark.parametrize("values", [[0, 0, 0, 0], [1.5, 2.5, 3.5, 4.5]])
@pytest.mark.parametrize("others", [{}, {"y": ar1(0)}])
def test_all_constant_is_stuck(values, others):
    diagnosis = diagnose({"x": np.tile(np.reshape(values, (4, 1)), 1000), **others})
    assert "Every chain is stuck" in said(diagnosis)
    assert diagnosis.table.loc["x", ["ess_bulk", "mcse_mean"]].isna().all()


def test_a_frozen_run_is_stuck_even_if_only_derived_sites_are_judged():
    assert "stuck" in said(diagnose_arrays({"x": np.ones((4, 100))}, deterministic=["x"]))


def test_draws_lost_in_float32_rounding_are_stuck():
    assert "float64" in said(diagnose({"x": (1e8 + 4 * ar1(0)).astype(np.float32)}))


def test_a_small_spread_in_float64_is_not_taken_for_rounding():
    assert diagnose({"x": 1e8 + 4 * ar1(0)}).ok


def test_whole_numbers_are_never_taken_for_rounding():
    assert diagnose({"x": 10**7 + np.round(ar1(0)).astype(int)}).ok


@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (np.inf, "infinite"), (-np.inf, "infinite")]
)
def test_a_value_that_is_not_finite_is_named(value, word):
    draws = ar1(0, (4, 1000, 3))
    draws[1, 17, 2] = value
    diagnosis = diagnose({"beta": draws})
    (problem,) = diagnosis.problems
    assert all(part in problem for part in ["beta[2]", word, "draw 17 of chain 1"])
    assert diagnosis.table.loc["beta[2]"].isna().all()
    assert diagnosis.table.loc["beta[0]"].notna().all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_diagonal_of_a_correlation_matrix_is_no_problem(dtype):
    rows = ar1(0, (4, 1000, 3, 6)).astype(dtype)
    rows /= np.linalg.norm(rows, axis=-1, keepdims=True)
    correlation = rows @ rows.swapaxes(-1, -2)
    diagnosis = diagnose({"corr": correlation, "factor": np.linalg.cholesky(correlation)})
    assert diagnosis.ok
    assert "corr[0,0]" in diagnosis.notes[0]


def test_a_deterministic_site_may_be_constant():
    assert diagnose_arrays({"x": ar1(0), "c": np.full((4, 1000), 7.0)}, deterministic=["c"]).ok


def test_a_rare_event_that_one_chain_never_sees_is_not_stuck():
    event = np.zeros((4, 1000), dtype=bool)
    event[:3, [100, 700]] = True
    assert "stuck" not in said(diagnose({"x": ar1(0), "event": event}))


def test_one_chain_gives_what_it_can():
    diagnosis = diagnose({"x": ar1(0.5, (1, 5000))})
    (problem,) = diagnosis.problems
    assert "one chain" in problem
    assert diagnosis.burn_in == 0
    assert diagnosis.table.loc["x", "ess_bulk"] == pytest.approx(5000 / 3, rel=0.25)


@pytest.mark.parametrize("count", [1, 3, 7, 8, 19])
def test_a_few_draws_give_what_they_can(count):
    draws = ar1(0, (4, count))
    diagnosis = diagnose({"x": draws})
    assert "Too few draws" in said(diagnosis)
    assert diagnosis.table.loc["x", "mean"] == pytest.approx(draws.mean())
    assert np.isnan(diagnosis.table.loc["x", "ess_bulk"]) == (count < 8)
    assert "Burn-in: unknown" in str(diagnosis)


def test_a_missed_target_is_a_problem():
    assert diagnose_arrays({"x": ar1(0.5)}, target_ess=1000).ok
    assert "target of 4,000" in said(diagnose_arrays({"x": ar1(0.5)}, target_ess=4000))
    assert "400 are needed" in said(diagnose({"x": ar1(0.9)}))


@pytest.mark.parametrize("distribution", [stats.cauchy(), stats.halfcauchy(), stats.t(1.5)])
def test_a_tail_without_a_variance_is_flagged(distribution):
    draws = with_marginal(distribution, ar1(0))
    assert "may not exist" in said(diagnose({"x": draws}))
    derived = diagnose_arrays({"z": ar1(0), "x": draws}, deterministic=["x"])
    assert derived.ok
    assert "may not exist" in derived.notes[0]


def test_a_wrong_sd_from_a_heavy_tail_is_almost_never_passed():
    # A rare run misses the whole tail and looks light-tailed, so no rule can reach zero.
    verdicts_on_wrong_runs = []
    for distribution in (stats.t(2.5), stats.t(3), stats.lognorm(1), stats.invgamma(3.5)):
        runs = with_marginal(distribution, ar1(0, (100, 4400))).reshape(100, 4, 1100)
        wrong = runs[np.abs(runs.std(axis=(1, 2)) / distribution.std() - 1) > 0.1]
        verdicts_on_wrong_runs += [diagnose({"x": draws}).ok for draws in wrong]
    assert len(verdicts_on_wrong_runs) > 60
    assert sum(verdicts_on_wrong_runs) <= 0.01 * 400


@pytest.mark.parametrize("rho", [0, 0.6])
def test_ordinary_skew_and_tails_rarely_raise_an_alarm(rho):
    alarms = [
        not diagnose({"x": with_marginal(distribution, ar1(rho, seed=seed))}).ok
        for distribution in (stats.expon(), stats.lognorm(0.5), stats.t(6), stats.beta(0.5, 0.5))
        for seed in range(20)
    ]
    assert np.mean(alarms) <= 0.05


def test_the_samplers_findings_come_first():
    diagnosis = diagnose_arrays({"x": ar1(0.9)}, problems=[Problem("divergence", (), "A.", "B.")])
    assert diagnosis.problems[0] == "A. B."
    assert diagnosis.draw_problems == diagnosis.problems[1:] != ()


@pytest.mark.parametrize("status", ["exact", "small", "large", "unclear", "not checked"])
def test_a_failed_bias_check_is_never_ok(status):
    diagnosis = diagnose_arrays({"x": ar1(0)}, bias=Bias(status, "Bias."))
    assert diagnosis.problems == ("Bias.",) * (status in ("large", "unclear"))


def test_the_sentences_follow_the_findings():
    diagnosis = diagnose({"x": ar1(0.5, (1, 5000))})
    cleared = dataclasses.replace(diagnosis, findings=())
    assert (cleared.ok, cleared.problems) == (True, ())
    added = dataclasses.replace(diagnosis, findings=[*diagnosis.findings, told("Mine.")])
    assert codes(added) == ["one_chain", "unknown"] and added.problems[1] == "Mine."


CHAIN, TIME = np.arange(4)[:, None], np.arange(1000)


@pytest.mark.parametrize(
    ("code", "draws", "has_site"),
    [
        ("not_finite", np.where(TIME == 7, np.nan, ar1(0)), True),
        ("stuck", np.where(CHAIN == 1, 0.5, ar1(0)), True),
        ("too_few_draws", ar1(0, (4, 5)), False),
        ("one_chain", ar1(0, (1, 1000)), False),
        ("burn_in", ar1(0) + 100 * 0.9**TIME, False),
        ("not_settled", ar1(0) + 0.7 * CHAIN, True),
        ("separate_modes", ar1(0) + 3 * CHAIN, True),
        ("high_r_hat", ar1(0) + 0.2 * CHAIN, True),
        ("low_ess", ar1(0.9), True),
        ("heavy_tails", with_marginal(stats.cauchy(), ar1(0)), True),
        ("uncertain_moments", with_marginal(stats.lognorm(1), ar1(0)), True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_has_its_code_its_site_and_a_remedy(code, draws, has_site):
    fine = ar1(0, draws.shape, seed=1)
    diagnosis = diagnose({"fine": fine, "odd[1]": np.stack([fine, draws, draws], axis=-1)})
    (finding,) = [each for each in diagnosis.findings if each.code == code]
    assert finding.sites == ("odd[1]",) * has_site
    assert finding.from_draws
    assert f"{finding.message} {finding.remedy}" in diagnosis.problems


def test_a_long_table_prints_its_worst_rows_and_escapes_html():
    samples = {"x": ar1(0, (4, 200, 40)), "<b>slow": ar1(0.95, (4, 200))}
    diagnosis = diagnose(samples)
    assert "\n<b>slow" in str(diagnosis)
    assert "30 least certain of 41" in str(diagnosis)
    assert "<b>" not in diagnosis._repr_html_()


def test_latent_sites_print_first_and_no_site_crowds_out_the_rest():
    samples = {
        "fitted": ar1(0.9, (4, 200, 100)),
        "effect": ar1(0.8, (4, 200, 100), seed=1),
        "beta": ar1(0, (4, 200, 8), seed=2),
    }
    text = str(diagnose_arrays(samples, deterministic=["fitted"]))
    rows = [line.partition("[")[0] for line in text.split("\n\n")[1].splitlines()[1:]]
    assert rows == ["effect"] * 17 + ["beta"] * 8 + ["fitted"] * 5


@pytest.mark.parametrize("seed", range(60))
def test_any_array_gets_a_verdict_and_an_ok_has_numbers_behind_it(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.choice([1, 2, 4]), rng.choice([2, 9, 20, 21, 75, 600]))
    normal, early = ar1(0, shape, seed), np.arange(shape[1]) < rng.integers(1, shape[1])
    kinds = [
        normal,
        normal > 2.5,
        normal * early,
        normal * ~early,
        normal * 1e307,
        normal * 5e-324,
        np.exp(30 * normal),
        normal + 1e9 * early,
        np.maximum(normal, 1),
        (50 * normal).astype(np.int8),
        normal.astype(np.float16),
        np.broadcast_to(np.arange(shape[1]) % 2, shape),
    ]
    for kind in rng.choice(len(kinds), 4, replace=False):
        diagnosis = diagnose({"x": kinds[kind], "y": ar1(0, shape, seed + 1)})
        assert "Verdict" in str(diagnosis)
        assert diagnosis.thinning >= 1
        assert not diagnosis.ok or np.isfinite(diagnosis.table.iloc[:, :-1]).all(axis=None), kind


def test_copies_of_one_chain_are_named():
    draws = np.random.default_rng(0).normal(size=(3, 1000))
    assert codes(diagnose_arrays({"x": draws[[0, 0, 0, 0]]})) == ["identical_chains"]
    assert "Chains 1 and 3 are" in diagnose_arrays({"x": draws[[0, 1, 2, 1]]}).problems[0]


def test_a_rare_value_is_not_a_heavy_tail():
    draws = np.ones((4, 1000), int)
    draws[0, 10] = draws[2, 700] = 0
    diagnosis = diagnose_arrays({"x": draws})
    assert diagnosis.ok
    assert "rare value: x is 1 in all but 2 of 4,000" in diagnosis.notes[0]


def test_a_heavy_tail_is_a_note_only_if_the_unconstrained_scale_is_well_known():
    rng = np.random.default_rng(0)
    light, heavy = 3 * rng.normal(size=(4, 1000)), rng.standard_cauchy((4, 1000))
    for known in ({"by_logarithm": True}, {"unconstrained": {"x": light}}):
        diagnosis = diagnose_arrays({"x": np.exp(light)}, **known)
        assert diagnosis.ok and "Report the median and quantiles" in diagnosis.notes[0]
    diagnosis = diagnose_arrays({"x": np.tanh(heavy / 50)}, unconstrained={"x": heavy})
    assert codes(diagnosis) == ["heavy_tails"] and diagnosis.findings[0].sites == ("x",)


@pytest.mark.parametrize(("second", "relabelled"), [([3, -3], True), ([3, 9], False)])
def test_separate_modes_are_told_from_slow_mixing(second, relabelled):
    noise = np.random.default_rng(0).normal(size=(4, 1000, 2))
    diagnosis = diagnose_arrays({"mu": noise / 3 + np.array([[-3, 3], second] * 2)[:, None]})
    assert codes(diagnosis) == ["separate_modes"]
    assert ("relabellings" in diagnosis.problems[0]) == relabelled
    assert "separate_modes" not in codes(diagnose_arrays({"mu": noise.cumsum(1)}))
