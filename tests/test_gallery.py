"""The gallery's hierarchies and large data, run in their quickest form."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import targets
from langevin_ppl.cli.model_file import load_model

MODELS = Path(__file__).parents[1] / "models"
pytestmark = pytest.mark.usefixtures("float64")


def gallery(name, monkeypatch, tmp_path, capsys):
    path = MODELS / f"{name}.py"
    loaded = load_model(f"{path}:model", f"{path}:data")
    assert set(loaded.kwargs) == set(inspect.signature(loaded.model).parameters)
    monkeypatch.setattr(sys, "argv", [str(path), "--quick", "--output", str(tmp_path)])
    runpy.run_path(str(path), run_name="__main__")
    assert (tmp_path / f"{name}.png").exists()
    return capsys.readouterr().out


@pytest.mark.slow
def test_hierarchical_gallery_file(monkeypatch, tmp_path, capsys):
    printed = gallery("hierarchical", monkeypatch, tmp_path, capsys)
    theta = targets.load("shapes", "centred_eight_schools").answer()["theta"]
    found = float(re.search(r"shrink to (\S+)", printed)[1])
    assert found == pytest.approx(theta["mean"][0], abs=4 * theta["sd"][0] / 1000**0.5)


@pytest.mark.slow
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


@pytest.mark.slow
def test_large_data_gallery_file(monkeypatch, tmp_path, capsys):
    printed = gallery("large_data_sgld", monkeypatch, tmp_path, capsys)
    assert float(re.search(r"all within (\S+)", printed)[1]) < 4
