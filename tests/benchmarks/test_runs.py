"""Each command, run in its quickest form."""

import json
import os

import numpy as np
import pytest

from benchmarks import jobs, other_speeds, target
from benchmarks.__main__ import main
from benchmarks.samplers import Settings
from benchmarks.targets import large

pytestmark = pytest.mark.skipif(os.name != "posix", reason="A run's limit needs POSIX timers.")


@pytest.fixture
def run(tmp_path):
    """Runs a command, and returns its exit code and the records in its journal."""

    def run(line, *more):
        path = tmp_path / "journal.jsonl"
        command, *words = line.split()
        code = main([command, "--seeds", "1", "--journal", str(path), *words, *map(str, more)])
        return code, list(map(json.loads, path.read_text().splitlines()))

    return run


def test_accuracy(run, posteriordb, capsys):
    code, (only,) = run("accuracy kidiq --seeds 7:8")
    assert (code, only["seed"], only["trusted"], only["right"]) == (0, 7, True, True)
    assert only["ess"] >= 0.95 * 4000
    assert only["gradients"] > only["sampling_gradients"] > 1000
    assert 0 < only["chance"] < 1e-3
    assert "| kidiq |" in capsys.readouterr().out
    assert run("accuracy kidiq --seeds 7:8 --resume") == (0, [only])
    assert run("accuracy kidiq --seeds 7:8 --resume --target-ess 8000")[1][1]["ess"] > 7600


def test_what_cannot_be_found_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setenv("POSTERIORDB", str(tmp_path))
    with pytest.raises(SystemExit, match="Set POSTERIORDB"):
        run("accuracy kidiq")
    with pytest.raises(SystemExit, match="'kid' is no target"):
        run("calibration kid")


def test_a_biased_run_is_doubted_and_its_error_measured(run):
    code, (only,) = run("accuracy ula_step_0.5")
    assert (code, only["trusted"], only["right"]) == (0, False, False)
    assert only["sd_error"] == pytest.approx((4 / 3) ** 0.5 - 1, abs=4 / np.sqrt(2 * only["ess"]))


@pytest.mark.slow
def test_a_stored_answer_is_the_closed_form(run, tmp_path, monkeypatch):
    monkeypatch.setattr(target, "ANSWERS", tmp_path)
    assert run("accuracy lognormal --store --draws 1000")[0] == 0
    x = json.loads((tmp_path / "lognormal.json").read_text())["sites"]["x"]
    assert x["log"]
    assert (np.abs(x["mean"]) < 4 * np.array(x["mcse_mean"])).all()
    assert (np.abs(np.subtract(x["sd"], 0.5)) < 4 * np.array(x["mcse_sd"])).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        ("linear", "mala"),
        *(pytest.param("linear", x, marks=pytest.mark.full) for x in ("mcmc", "vmap")),
        *(pytest.param("selection", x, marks=pytest.mark.full) for x in ("gibbs", "jit-gibbs")),
    ],
)
def test_calibration(run, name, sampler):
    code, (batch,) = run(f"calibration {name} --samplers {sampler} --seeds 3")
    ranks = np.array([list(x["ranks"].values()) for x in batch["runs"]])
    assert code == 0
    assert ranks.shape == (3, 5 if name == "linear" else 8)
    assert ((ranks > 0) & (ranks < 1)).all()


@pytest.mark.full
def test_speed_records_a_time_limit_and_a_second_call(run, posteriordb, tmp_path):
    run("speed kidiq --samplers nuts --limit 0.01")
    line = "speed kidiq --samplers langevin --second-call --csv"
    code, (nuts, ours) = run(line, tmp_path / "speed.csv")
    assert (code, nuts["ending"]) == (0, "stopped")
    assert max(ours["mean_error"], ours["second"]["mean_error"]) < 0.08
    assert (tmp_path / "speed.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "package"), [("nuts", "numpyro"), ("nutpie", "nutpie"), ("mclmc", "blackjax")]
)
def test_a_peer_finds_the_posterior(run, posteriordb, name, package):
    pytest.importorskip(package)
    _, (only,) = run(f"accuracy kidiq --samplers {name} --draws 500")
    assert only["ess"] > 100
    assert only["agrees"]


@pytest.mark.full
def test_a_family_agrees_with_nuts_and_statsmodels(run):
    code, (only,) = run("accuracy bernoulli-logit")
    assert (code, only["right"]) == (0, True)
    assert only["estimate_error"] < 0.01


@pytest.mark.slow
def test_a_wide_table_has_the_estimates_of_least_squares(monkeypatch):
    monkeypatch.setitem(large.TABLES, "small", lambda: large.wide_table(20_000))
    job = {"study": "measure.once", "group": "large-tables", "target": "small", "seed": 0}
    record = jobs.here(job | {"sampler": "langevin", "settings": Settings()._asdict()})
    assert record["trusted"]
    assert record["estimate_error"] < 0.1


def test_the_svm_race(monkeypatch):
    small = [job for job in other_speeds.svm_jobs() if " 500 rows" in job[0]]
    monkeypatch.setattr(other_speeds, "svm_jobs", lambda: small)
    assert [row["Agree"] >= 0.995 for row in other_speeds.svm(1)] == [True, True]


@pytest.mark.full
def test_the_descents_reach_their_gap():
    row = other_speeds.descents(1000, 1)
    assert min(row["SGD gradients"], row["GD gradients"]) > 0
