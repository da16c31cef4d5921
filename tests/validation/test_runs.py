"""Each study and gallery file, run in its quickest form."""

import inspect
import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from langevin_ppl.cli.model_file import load_model

MODELS = Path(__file__).parents[2] / "models"


@pytest.fixture
def run(study, tmp_path):
    """Runs a study, and returns its exit code and the runs in its JSON file."""

    def run(name, *arguments):
        path = tmp_path / "figures.json"
        code = study(name).main([*map(str, arguments), "--json", str(path)])
        return code, json.loads(path.read_text())["runs"]

    return run


def test_accuracy(run, posteriordb, capsys):
    code, runs = run("accuracy", posteriordb, "--seeds", 1)
    assert code == 0
    assert runs[0]["ess"] >= 0.95 * 4000
    assert runs[0]["per_gradient"] > runs[0]["per_gradient_overall"] > 0
    assert "| kidiq |" in capsys.readouterr().out


def test_a_folder_that_is_not_posteriordb_is_refused(run, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("accuracy", tmp_path)
    assert "no reference draws" in capsys.readouterr().err


def test_verdict(run):
    code, (only,) = run("verdict", "--only", "ula_step_0.5", "--seeds", 1)
    assert code == 0
    assert not only["ok"]
    assert only["sd_error"] == pytest.approx((4 / 3) ** 0.5 - 1, abs=4 / np.sqrt(2 * only["ess"]))


def test_calibration(run, tmp_path):
    code, (case,) = run("calibration", "--only", "mala-linear", "--seeds", 3, "--output", tmp_path)
    assert code == 0
    assert np.shape(case["ranks"]) == (3, 5)
    assert (tmp_path / "calibration.png").exists()


@pytest.mark.slow
def test_speed_records_a_time_limit_and_resumes(run, posteriordb, tmp_path):
    common = [posteriordb, "--seeds", 1, "--output", tmp_path, "--contenders"]
    run("speed", *common, "nuts", "--limit", 0.01)
    code, (ours, nuts, commands) = run("speed", *common, "langevin", "--limit", 600)
    assert code == 1, "most peers were not measured"
    assert nuts["ending"] == "time limit"
    assert [call["mean_error"] < 0.08 for call in ours["results"]] == [True, True]
    assert commands == {"heavy_imports": []}
    assert (tmp_path / "speed.png").exists()


@pytest.mark.parametrize(("name", "package"), [("nutpie", "nutpie"), ("mclmc", "blackjax")])
def test_a_peer_finds_the_posterior(study, posteriordb, name, package):
    pytest.importorskip(package)
    problem = study("posteriors").load(posteriordb)["kidiq"]
    sample = study("contenders").CONTENDERS[name](problem.model, warmup=1000, draws=500)
    result = study("measure").timed_call(sample, problem, problem.args, seed=0, limit=0)
    assert result["ess"] > 100
    assert study("speed_report").LIMITS.hold(result)


@pytest.mark.slow
def test_large(run, study, tmp_path):
    arguments = ["--quick", "--only", "groups-200", "--contenders", "nuts", "--output", tmp_path]
    code, (nuts,) = run("large", *arguments)
    assert code == 1, "Langevin was not measured"
    assert study("large").LIMITS.hold(nuts["results"][0])
    assert run("large", *arguments)[1] == [nuts], "the journal spares a second run"


def gallery(name, monkeypatch, tmp_path, capsys):
    path = MODELS / f"{name}.py"
    loaded = load_model(f"{path}:model", f"{path}:data")
    assert set(loaded.kwargs) == set(inspect.signature(loaded.model).parameters)
    monkeypatch.setattr(sys, "argv", [str(path), "--quick", "--output", str(tmp_path)])
    runpy.run_path(str(path), run_name="__main__")
    assert (tmp_path / f"{name}.png").exists()
    return capsys.readouterr().out


def test_hierarchical_gallery_file(study, monkeypatch, tmp_path, capsys):
    printed = gallery("hierarchical", monkeypatch, tmp_path, capsys)
    mean, sd, *_ = study("targets").TARGETS["centred_eight_schools"].moments["theta"]
    found = float(re.search(r"shrink to (\S+)", printed)[1])
    assert found == pytest.approx(mean[0], abs=4 * sd[0] / 1000**0.5)


def test_multilevel_gallery_file(monkeypatch, tmp_path, capsys):
    printed = gallery("multilevel", monkeypatch, tmp_path, capsys)
    assert "Verdict: OK" in printed
    alone, pooled = map(float, re.findall(r"true intercepts by (\S+)", printed))
    assert pooled < alone

    # Given the two SDs the scores are jointly Normal, so a grid gives their exact posterior.
    data = runpy.run_path(str(MODELS / "multilevel.py"))["data"]
    school, centred = data["school"], data["score"] - 50
    design = np.column_stack([np.full(len(school), 2), data["funding"][school], data["hours"]])
    taus, sigmas = np.arange(0.1, 10, 0.2), np.arange(7, 13, 0.1)
    log_density = -((taus[:, None] / 10) ** 2 + (sigmas / 20) ** 2) / 2
    for row, tau in zip(log_density, taus, strict=True):
        shared, axes = np.linalg.eigh(
            100 * design @ design.T + tau**2 * (school[:, None] == school)
        )
        variances = shared + sigmas[:, None] ** 2
        row -= (np.log(variances) + (centred @ axes) ** 2 / variances).sum(axis=1) / 2
    weights = np.exp(log_density - log_density.max())
    for name, grid, mass in (("tau", taus, weights.sum(1)), ("sigma", sigmas, weights.sum(0))):
        mean = np.average(grid, weights=mass)
        sd = np.average((grid - mean) ** 2, weights=mass) ** 0.5
        found = float(re.search(rf"^{name} +(\S+)", printed, re.M)[1])
        assert found == pytest.approx(mean, abs=4 * sd / 500**0.5)


def test_large_data_gallery_file(study, monkeypatch, tmp_path, capsys):
    printed = gallery("large_data_sgld", monkeypatch, tmp_path, capsys)
    assert float(re.search(r"all within (\S+)", printed)[1]) < 4
