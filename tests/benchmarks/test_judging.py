"""The benchmarks' rules, on made-up runs: what counts as a miss, a bound or a cost."""

import math
from functools import partial

import numpy as np
import pytest
from scipy import signal, stats

from benchmarks import accuracy, calibration, scoring, speed
from benchmarks.samplers import Settings
from benchmarks.target import Target, errors

NORMAL = {"x": {"mean": [0, 0], "sd": [1, 1], "q5": [-1.645] * 2, "q95": [1.645] * 2}}


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_errors_are_in_true_sds_and_broken_draws_fail(bad):
    answer = {"x": {"mean": [0, 10], "sd": [1, 2]}}
    draws = np.array([[[-1, 9], [0, 12], [1, 15.0]]])
    np.testing.assert_allclose(errors(draws, answer).max(axis=1), [1, 0.5, 0, 0])
    draws[0, 0, 0] = bad
    found = scoring.score({"x": draws}, answer)
    assert (found["mean_error"], found["sd_error"], found["ess"]) == (np.inf, np.inf, 0)
    assert not found["right"] and not found["agrees"]


@pytest.mark.parametrize(
    ("draws", "shift", "expected"),
    [(5000, 0, (True, True)), (5000, 0.15, (False, False)), (50, 0.15, (False, True))],
)
def test_only_a_short_run_is_excused_an_error(draws, shift, expected):
    x = np.random.default_rng(0).normal(size=(4, draws, 2))
    found = scoring.score({"x": x - x.mean((0, 1)) + shift}, NORMAL)
    assert (found["right"], found["agrees"]) == expected


def test_the_chance_of_a_miss_is_how_often_unbiased_chains_miss():
    noise = np.random.default_rng(0).normal(size=(400, 4, 650, 2))
    chains = signal.lfilter([0.8], [1, -0.6], noise, axis=2)[:, :, 50:]
    missed = [(errors(x, NORMAL) > scoring.LIMITS).any() for x in chains]
    expected = np.mean([scoring.score({"x": x}, NORMAL)["chance"] for x in chains[:40]])
    assert 0.02 < expected < 0.1
    assert abs(np.mean(missed) - expected) < 3 * np.sqrt(expected / len(chains))
    assert scoring.score({"x": np.ones((4, 100, 2))}, NORMAL)["chance"] == 0


def test_an_answer_for_other_data_is_refused():
    with pytest.raises(ValueError, match="other data"):
        Target(print, (np.ones(3),), name="ring").answer()


def made_up(count, **changes):
    run = {"ending": "finished", "trusted": True, "right": True, "chance": 0.0}
    return count * [run | {"kind": "well-behaved"} | changes]


@pytest.mark.parametrize(
    ("others", "fault"),
    [
        (made_up(1, right=False), "trusted runs are wrong"),
        (made_up(1, right=False) + made_up(20, chance=0.01), None),
        (made_up(2, right=False) + made_up(20, chance=0.01), "trusted runs are wrong"),
        (made_up(1, right=False) + made_up(20, chance=0.5, trusted=False, kind=""), "are wrong"),
        (made_up(4, trusted=False) + made_up(9, trusted=False, right=False), None),
        (made_up(5, trusted=False), "were doubted"),
        ([{"ending": "raised ValueError"}], "failed"),
    ],
)
def test_what_fails_the_accuracy_command(others, fault):
    found = accuracy.faults(made_up(95) + others)
    assert [fault in text for text in found] == [True] * bool(fault)


def stopped(sampler, target="rats"):
    job = {"target": target, "sampler": sampler, "limit": 20, "settings": Settings()._asdict()}
    return job | {"ending": "stopped"}


def timed(sampler, target="rats", **changes):
    run = {"ending": "finished", "ess": 4000.0, "seconds": 1.0, "wall": 1.0, "gigabytes": 0.3}
    run |= {"adjusted": True} if sampler == "langevin" else {}
    return stopped(sampler, target) | run | {"agrees": True} | changes


@pytest.mark.parametrize(
    ("run", "rate", "cost"),
    [
        (timed("langevin", seconds=2.0), 2000, 2),
        (timed("langevin", trusted=False), 0, math.inf),
        (timed("langevin", agrees=False), 0, math.inf),
        (stopped("langevin"), 0, math.inf),
        # Two seconds of warm-up, and ten times the three that gave a tenth of the ESS.
        (timed("nuts", ess=400.0, seconds=5.0, sampling_seconds=3.0), 80, 32),
        (timed("nuts", agrees=False, sampling_seconds=0.5), 0, 1),
        (stopped("nuts"), 200, 20),
    ],
)
def test_speed_and_cost_of_a_run(run, rate, cost):
    found = speed.figures(run)
    assert (found["ESS/s"], found["Cost, s"]) == (rate, cost)


def test_a_peer_gets_its_better_form_and_draws_enough_for_our_ess():
    records = [
        timed("langevin"),
        timed("mcmc-nuts", ess=1000.0),
        timed("mcmc-nuts", "rats_noncentred", ess=500.0),
        timed("nutpie", agrees=False),
        timed("nutpie", "rats_noncentred", ess=2000.0),
        stopped("mcmc-nuts, equal ESS"),
        stopped("dense-nuts") | {"ending": "raised ValueError"},
        timed("floor", seconds=0.25),
        timed("langevin", "rats_formula", seconds=0.5),
        timed("langevin", "rats_tenfold", seconds=12.0),
    ]
    assert speed.lengthened(records[1])["draws"] == 4000
    row, _ = speed.ratio_table(speed.summarise(records), ["rats"])
    assert {key: x for key, x in row.items() if "ESS" not in key and x != "–"} == {
        "Target": "rats",
        "Cold / NUTS": "4",
        "Cold / fastest peer": "2",
        "Time / floor": "4",
        "Time / `regress`": "2",
        "Tenfold data, time": "12",
    }
    assert row["Equal ESS / NUTS"] == "≥ 20"


def test_the_uniformity_test_keeps_its_level_and_sees_a_posterior_that_is_too_wide():
    normal = partial(np.random.default_rng(0).normal, size=(200, 1000))
    rejected = np.mean(calibration.uniformity(stats.norm.cdf(normal())) < 0.05)
    assert abs(rejected - 0.05) < 4 * np.sqrt(0.05 * 0.95 / 1000)
    assert np.mean(calibration.uniformity(stats.norm.cdf(normal(), scale=1.5)) < 3e-4) > 0.95


def test_a_control_must_fail_and_no_run_may_blow_up():
    def passes(ranks):
        runs = [{"trusted": None, "ranks": {"x": x}} for x in ranks]
        return [calibration.judge(sampler, runs)["Passes"] for sampler in ("mala", "control")]

    even = np.linspace(0.005, 0.995, 100)
    assert passes(even) == [True, False]
    assert passes(even**2) == [False, True]
    assert passes([*even, math.nan]) == [False, False]
