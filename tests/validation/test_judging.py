"""The studies' rules, on made-up runs: what counts as a miss, a bound or a finished job."""

import math

import pytest


def timed(contender, ess=4000.0, seconds=1.0, mean_error=0.0, **changes):
    result = {"ess": ess, "seconds": seconds, "mean_error": mean_error, "sd_error": 0.0}
    result |= {"sampling_gradients": 1000 * seconds, "all_gradients": 10_000}
    result |= {"trusted": True, "peak_bytes": 3e8, "data_bytes": 1e8}
    job = {"problem": "kidiq", "contender": contender, "seed": 0, "pinned": False, "limit": 20}
    job |= {"settings": {"draws": 1000, "target_ess": 4000}, "calls": 2, "ending": "finished"}
    peer = contender not in ("langevin", "mcmc-langevin", "sgld")
    return job | {"peer": peer, "results": [result, result]} | changes


STOPPED = {"results": [], "ending": "time limit"}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (timed("nuts", seconds=2), (2000, False)),
        (timed("nuts", mean_error=0.09), (0, False)),
        (timed("nuts", mean_error=math.nan), (0, False)),
        (timed("nuts", ess=400, mean_error=0.15), (400, False)),
        (timed("nuts", ess=400, mean_error=0.25), (0, False)),
        (timed("nuts", **STOPPED), (200, True)),
        (timed("langevin", **STOPPED), (0, False)),
    ],
)
def test_speed_of_a_run(study, record, expected):
    assert study("speed_report").speed([record], "kidiq", record["contender"]) == expected


def test_a_doubted_run_has_no_speed(study):
    record = timed("langevin")
    record["results"][0]["trusted"] = False
    assert study("speed_report").speed([record], "kidiq", "langevin") == (0, False)


def test_a_peer_gets_its_better_form_and_draws_enough_for_our_ess(study):
    race = study("hierarchy_speed")
    records = [
        timed("langevin", problem="rats_centred"),
        timed("nuts", problem="rats_centred", ess=1000),
        timed("nuts", problem="rats_noncentred", ess=500),
        timed("nutpie", problem="rats_centred", mean_error=0.5),
        timed("nutpie", problem="rats_noncentred", ess=2000),
        timed("mclmc", problem="rats_centred", **STOPPED),
        timed("mclmc", problem="rats_noncentred", ess=100),
    ]
    forms = [race.better_form(records, "rats", peer) for peer in race.PEERS]
    assert forms == ["rats_centred", "rats_noncentred", "rats_noncentred"]
    (longer,) = race.lengthened(race.runs_of(records, "rats", "nuts"), 4000)
    assert longer["settings"]["draws"] == 4000
    found = race.ratios(records, [records[1] | STOPPED], "rats", 4000)
    assert found["Cold / NUTS"] == (4, False) and found["Cold / fastest peer"] == (2, False)
    assert found["Equal ESS / NUTS"] == (20, True)


@pytest.mark.parametrize(
    ("dense", "met"),
    [
        (timed("nuts-dense", seconds=4), ["yes", "yes"]),
        (timed("nuts-dense", seconds=2.5), ["NO", "yes"]),
        (timed("nuts-dense", **STOPPED), ["yes", "yes"]),
        (timed("nuts-dense", results=[], ending="failed"), ["NO", "NO"]),
    ],
)
def test_speed_targets(study, dense, met):
    report, peers = study("speed_report"), study("speed").PEERS
    records = [timed("langevin"), timed("mcmc-langevin"), dense]
    records += [timed(peer, seconds=12) for peer in ("nuts", "nutpie", "mclmc")]
    checks = report.judge(records, report.ratios(records, ["kidiq"], peers))
    assert [row["Met"] for row in checks] == ["yes", "yes", *met, "yes", "yes", "yes"]


def test_large_targets(study):
    large = study("large")

    def met(part, *records):
        part = large.PARTS[part]._replace(problem="kidiq")
        return [row["Met"] for row in large.judge(part, "sgld", list(records))]

    assert met("logistic", timed("sgld"), timed("nuts", seconds=101)) == ["yes", "yes"]
    assert met("logistic", timed("sgld"), timed("nuts", seconds=99)) == ["yes", "NO"]
    assert met("logistic", timed("sgld"), timed("nuts", mean_error=1)) == ["yes", "NO"]
    assert met("million", timed("sgld", ess=100, mean_error=0.11)) == ["NO", "yes"]
    assert met("million", timed("sgld", **STOPPED)) == ["NO"]


@pytest.mark.parametrize(
    ("record", "job", "settled"),
    [
        (timed("nuts"), timed("nuts"), True),
        (timed("nuts"), timed("nuts", seed=1), False),
        (timed("nuts"), timed("nuts", pinned=True), False),
        (timed("nuts", **STOPPED), timed("nuts", seed=1), True),
        (timed("nuts", **STOPPED), timed("nuts", limit=60), False),
        (timed("langevin", **STOPPED), timed("langevin"), False),
    ],
)
def test_which_jobs_a_journal_settles(study, record, job, settled):
    race = study("race")
    assert race.is_settled(job, {race.identity(record): record}) == settled


@pytest.mark.parametrize(("ok", "error", "code"), [(True, 0.2, 1), (False, 0.2, 0), (True, 0.0, 0)])
def test_only_a_trusted_wrong_run_fails_the_verdict_study(study, ok, error, code):
    run = {"ok": ok, "mean_error": 0.0, "sd_error": error, "ess": 4e3, "kind": "", "crashed": False}
    for errors in ({"tail_error": 0.0}, {"sd_error": 0.0, "tail_error": error / 8}):
        runs = [run | errors]
        assert study("harness").conclude(study("verdict").judge(runs), runs, None) == code


def test_a_control_that_passes_fails_the_calibration_study(study):
    judge = study("calibration").judge
    assert judge({"name": "biased-ula-linear", "p_values": [0.5]}, 0.01)["Met"] == "NO"
    assert judge({"name": "biased-ula-linear", "p_values": [0.5, 1e-9]}, 0.01)["Met"] == "yes"
    assert judge({"name": "mala-linear", "p_values": [0.5, math.nan]}, 0.01)["Met"] == "NO"
