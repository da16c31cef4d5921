import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from langevin_ppl import LogDensity
from langevin_ppl.cli.model_file import load_model

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "data", "pattern", "expected", "slack"),
    [
        ("linear", "data/penguins.csv", r"error of a mean is (\S+)", 0, 4 / 4000**0.5),
        # statsmodels' maximum likelihood puts even odds at 42.88 mm.
        ("logistic", "data/penguins.csv", r"a bill of (\S+)", 42.88, 0.3),
        ("robust", "robust_regression.py:data", r"Student-t noise it is (\S+)", 2, 0.15),
    ],
    ids=["linear", "logistic", "robust"],
)
def test_gallery(name, data, pattern, expected, slack, monkeypatch, tmp_path, capsys):
    path = ROOT / "models" / f"{name}_regression.py"
    loaded = load_model(f"{path}:model", str(ROOT / "models" / data))
    density = LogDensity(loaded.model, model_kwargs=loaded.kwargs)
    assert np.isfinite(density(np.zeros(density.dimension)))

    monkeypatch.setattr(sys, "argv", [str(path), "--output", str(tmp_path)])
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Verdict: OK" in printed
    assert float(re.search(pattern, printed)[1]) == pytest.approx(expected, abs=slack)
    assert (tmp_path / f"{name}_regression.png").exists()
