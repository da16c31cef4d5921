"""The study scripts run, and print figures that agree with the theory beside them."""

import runpy
import sys
from pathlib import Path

import pytest

STUDIES = Path(__file__).parents[2] / "diagnostics"


@pytest.fixture
def study(tmp_path, monkeypatch, capsys):
    def rows(name):
        monkeypatch.syspath_prepend(STUDIES)
        monkeypatch.setattr(sys, "argv", [name, "--quick", "--output", str(tmp_path)])
        runpy.run_path(str(STUDIES / f"{name}.py"), run_name="__main__")
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
        return [[cell.strip(" %") for cell in line.split("|")[1:-1]] for line in lines[2:]]

    return rows


@pytest.mark.full
def test_burn_in(study):
    near, far = study("burn_in")
    for _, burn_in, one_sd, *_, trimmed_mean in (near, far):
        assert int(one_sd) < int(burn_in) < int(one_sd) + 80
        assert abs(float(trimmed_mean)) < 0.15


def test_autocorrelation(study):
    ((_, *cells),) = study("autocorrelation")
    assert list(map(float, cells[::2])) == pytest.approx(list(map(float, cells[1::2])), rel=0.2)


def test_step_size_bias(study):
    ((_, _, estimated, theory, r_hat, verdict),) = study("step_size_bias")
    assert 1 / 1.5 < float(estimated) / float(theory) < 1.5
    assert float(r_hat) < 1.01
    assert verdict == "not ok"


@pytest.mark.slow
def test_false_alarms(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["false_alarms", "--quick"])
    runpy.run_path(str(STUDIES / "false_alarms.py"), run_name="__main__")
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    alarms = {name.strip("| "): int(count) for name, _, _, _, count, *_ in rows[2:]}
    assert alarms["Normal"] <= 1
    assert alarms["Log-normal(1)"] >= 9
