import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_script(path, *arguments):
        monkeypatch.setattr(sys, "argv", [path, "--output", str(tmp_path), *arguments])
        runpy.run_path(str(ROOT / path), run_name="__main__")
        assert [file.stem for file in tmp_path.iterdir()] == [Path(path).stem]
        return capsys.readouterr().out

    return run_script


def test_lifting(run):
    printed = run("models/svm_lifting.py")
    assert "not separable" in printed
    assert printed.count("0.203125") == 3  # the primal, the dual, and the dual through the kernel


def test_kkt_example(run):
    assert "active, multiplier 2\n" in run("models/svm_kkt.py")


def test_covers_theorem(run):
    *_, measured, formula = np.loadtxt(run("models/svm_cover.py", "--quick").splitlines()[1:]).T
    assert formula[1] == 0.5
    assert np.all(np.abs(measured - formula) <= 3 * np.sqrt(formula * (1 - formula) / 40))
