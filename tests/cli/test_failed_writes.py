"""An output that cannot be written is named, and costs neither the old file nor the others."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from caps import files_capped_at, run_capped

from langevin_ppl import load, save

OLD_FIT = Path(__file__).parents[1] / "regression" / "fit_format_1.nc"
PENGUINS = Path(__file__).parents[2] / "models" / "data" / "penguins.csv"
SVM = ["svm", "t.csv", "--target", "kind", "--feature", "a", "--feature", "b"]
MODEL = """
import numpyro, numpyro.distributions as dist
def model(): numpyro.sample("x", dist.Normal(0, 1))
"""


@pytest.fixture(autouse=True)
def _inputs(cli):
    a, b = np.random.default_rng(0).normal(size=(2, 400))
    table = pd.DataFrame({"a": a, "b": b})
    table.assign(chain=np.arange(400) // 200).to_csv("draws.csv", index=False)
    table.assign(kind=np.where(a > b, "up", "down")).to_csv("t.csv", index=False)
    Path("m.py").write_text(MODEL)


@pytest.mark.parametrize(
    ("words", "name", "printed"),
    [
        (["diagnose", "draws.csv", "--save"], "out.nc", "Verdict"),
        (["diagnose", "draws.csv", "--report"], "out.html", "Verdict"),
        (["optimize", "m.py", "--save"], "out.nc", "MAP: converged"),
        (["sample", "m.py", "--save"], "out.nc", "Verdict"),
        (["predict", OLD_FIT, PENGUINS, "--output"], "out.csv", ""),
        ([*SVM, "--predict", "t.csv", "--output"], "out.csv", "Certified"),
        ([*SVM, "--plot"], "out.png", "Certified"),
        ([*SVM, "--plot"], "out.svg", "Certified"),
        ([*SVM, "--plot"], "out.pdf", "Certified"),
    ],
)
def test_every_output_on_a_full_disk(cli, words, name, printed):
    Path(name).write_text("old")
    before = sorted(os.listdir())
    with files_capped_at(5000):
        result = cli(*words, name)
    assert result.exit_code == 2
    assert f"Error: Cannot write '{name}': File too large" in result.stderr
    assert printed in result.stdout
    assert Path(name).read_text() == "old"
    assert sorted(set(os.listdir()) - {"__pycache__"}) == before


def test_a_read_only_output_is_refused_before_the_work(cli):
    Path("fit.nc").touch(0o400)
    result = cli("regress", "absent.csv", "y ~ x", "--save", "fit.nc")
    assert result.exit_code == 2
    assert "'fit.nc': it is read-only" in result.stderr


def test_a_saved_fit_stays_private():
    Path("fit.nc").touch(0o600)
    save(load(OLD_FIT), "fit.nc")
    assert Path("fit.nc").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_the_process_survives_a_failed_save():
    before = sorted(os.listdir())
    run = run_capped("regress", "t.csv", "a ~ b", "--save", "fit.nc", file_size=10_240)
    assert run.returncode == 2
    assert run.stderr.startswith("Error: Cannot write 'fit.nc'")
    assert run.stderr.count("\n") == 1
    assert "Computation: OK" in run.stdout
    assert sorted(os.listdir()) == before


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_standard_output_does_not_cost_the_save():
    with open("/dev/full", "w") as full:
        runs = [
            run_capped("diagnose", "draws.csv", "--save", "out.nc", stdout=full),
            run_capped("predict", OLD_FIT, PENGUINS, stdout=full),
        ]
    for run in runs:
        assert run.returncode == 2
        assert "Cannot write standard output: No space" in run.stderr
        assert "Exception" not in run.stderr
    assert load("out.nc").samples["a"].shape == (2, 200)


@pytest.mark.slow
def test_a_closed_pipe_is_quiet_and_does_not_cost_the_save():
    reader, writer = os.pipe()
    os.close(reader)
    run = run_capped("diagnose", "draws.csv", "--save", "out.nc", stdout=writer)
    os.close(writer)
    assert run.stderr == "Saved out.nc\n"
    assert load("out.nc").samples["a"].shape == (2, 200)
