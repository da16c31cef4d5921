import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from langevin_ppl import load
from langevin_ppl.cli import app

STUDIES = Path(__file__).parents[2] / "diagnostics"
MODEL = """
import numpyro, numpyro.distributions as dist

def model(y):
    numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Gamma(2.0, 1.0))), obs=y)
"""


@pytest.fixture
def optimize(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("counts.py").write_text(MODEL)

    def run(counts, *words):
        Path("data.csv").write_text("\n".join(["y", *map(str, counts)]))
        return CliRunner().invoke(app, ["optimize", "counts.py", "--data", "data.csv", *words])

    return run


@pytest.mark.parametrize(("words", "rate"), [((), 2.5), (("--mle",), 3), (("--jacobian",), 2.75)])
def test_the_command_prints_the_estimate(optimize, words, rate):
    result = optimize([2, 3, 4], "--json", "--save", "fit.nc", *words)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["params"]["rate"] == pytest.approx(rate)
    assert load("fit.nc").params["rate"] == pytest.approx(rate)


def test_the_command_exits_3_on_doubt_and_2_on_bad_input(optimize):
    result = optimize([0, 0, 0], "--mle")
    assert result.exit_code == 3
    assert "rate → 0" in result.stdout
    for words in (["--method", "adam"], ["--mle", "--jacobian"], ["--save", "data.csv"]):
        assert optimize([2, 3, 4], *words).exit_code == 2


@pytest.fixture
def table(monkeypatch, capsys):
    """Run a script, and return the cells of the Markdown table that it prints."""

    def run(script, *words):
        monkeypatch.syspath_prepend(STUDIES)
        monkeypatch.setattr(sys, "argv", [script, "--quick", *map(str, words)])
        runpy.run_path(str(STUDIES / script))["main"]()
        rows = [row for row in capsys.readouterr().out.splitlines() if row.startswith("|")]
        return [row.replace(",", "").strip("| ").split(" | ") for row in rows[2:]]

    return run


@pytest.mark.full
def test_the_map_is_enough_on_many_rows_only(table, tmp_path):
    assert [row[-1] for row in table("map_against_posterior.py", "--output", tmp_path)] == [
        "yes",
        "no",
    ]
    assert (tmp_path / "map_against_posterior.png").exists()


@pytest.mark.full
def test_sgd_overtakes_gd_as_the_rows_grow(table, tmp_path):
    few, many = ([*map(float, row)] for row in table("gd_against_sgd.py", "--output", tmp_path))
    assert few[1] <= few[2] and few[1] < few[3]
    assert many[3] < many[1] <= many[2]


@pytest.mark.full
def test_descents_end_at_the_map_and_langevin_spreads(table, tmp_path):
    rows = np.array([row[1:] for row in table("three_paths.py", "--output", tmp_path)], float)
    mode, gd, sgd, mean, chain_mean, sd, chain_sd = rows
    np.testing.assert_allclose(gd, mode, atol=1e-3)
    np.testing.assert_allclose(sgd, mode, atol=0.1)
    # Steps of 0.04 in a posterior of variance 0.8 leave 500 effective draws of 20,000.
    assert (abs(chain_mean - mean) < 4 * sd / 500**0.5).all()
    np.testing.assert_allclose(chain_sd, sd, rtol=4 / 1000**0.5)
