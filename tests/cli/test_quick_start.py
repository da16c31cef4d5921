"""What lets a command start quickly must never change its answer."""

import json
import os
import subprocess
import sys
from contextlib import closing

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from arviz_stats.base import array_stats

from langevin_ppl import LogDensity
from langevin_ppl.cli import arviz_worker
from langevin_ppl.density.compiling import programs_kept_in, quick_jit
from langevin_ppl.density.gradients import Energy
from langevin_ppl.density.shelf import NotDescribable, describe

DRAWS = np.random.default_rng(0).normal(size=(3, 4, 200))


def test_the_worker_gives_arviz_numbers_until_and_after_it_dies():
    expected = array_stats.ess(DRAWS, method="identity")
    with closing(arviz_worker.ArvizWorker()) as worker:
        np.testing.assert_allclose(worker.ess(DRAWS, method="identity"), expected, rtol=1e-12)
        assert worker._process.poll() is None
        worker._process.kill()
        np.testing.assert_array_equal(worker.ess(DRAWS, method="identity"), expected)
        with pytest.raises(ValueError, match="unknown"):
            worker.ess(DRAWS, method="unknown")


def test_a_worker_that_cannot_start_is_not_missed(monkeypatch, tmp_path):
    monkeypatch.setattr(arviz_worker, "_COMMAND", [str(tmp_path / "no python")])
    assert arviz_worker.ArvizWorker().quantile(np.arange(5.0), 0.5) == 2


def test_a_kept_program_is_loaded_only_for_the_same_model(tmp_path):
    def slope_at_zero(prior, y):
        def model():
            numpyro.sample("y", dist.Normal(numpyro.sample("x", prior)), obs=y)

        with programs_kept_in(tmp_path):
            gradient = Energy(LogDensity(model).function)(np.zeros((1, 1)))[1]
        return -gradient.item(), len(list(tmp_path.iterdir()))

    assert slope_at_zero(dist.Normal(1.0), np.ones(3)) == (4, 1)
    (entry,) = tmp_path.iterdir()
    written = entry.stat().st_mtime_ns
    assert slope_at_zero(dist.Normal(1.0), np.full(3, 2.0)) == (7, 1)
    assert entry.stat().st_mtime_ns == written
    assert slope_at_zero(dist.Normal(2.0), np.ones(3)) == (5, 2)
    assert slope_at_zero(dist.Laplace(2.0), np.ones(3)) == (4, 3)
    assert slope_at_zero(dist.Normal(1.0), np.ones(4)) == (5, 4)

    stored = bytearray(entry.read_bytes())
    stored[len(stored) // 2] ^= 1
    entry.write_bytes(stored)
    assert slope_at_zero(dist.Normal(1.0), np.ones(3)) == (4, 4)
    assert entry.read_bytes() != stored


def factor(matrix):
    return jnp.linalg.cholesky(matrix)


def test_what_cannot_be_told_apart_or_loaded_is_not_kept(tmp_path):
    for value in (lambda: 0, object(), np.ones(2000)):
        with pytest.raises(NotDescribable):
            describe((1, value))
    assert len({describe(value) for value in (1, 1.0, True, "1", (1,), np.float32(1))}) == 6
    with programs_kept_in(tmp_path):
        assert quick_jit(lambda x: 2 * x)(3.0) == 6
        assert quick_jit(factor)(np.array([[4.0]])) == 2
    assert not list(tmp_path.iterdir())


def test_a_second_regression_loads_its_programs_and_reads_the_new_data(tmp_path):
    variables = {"LANGEVIN_PPL_CACHE_DIR": str(tmp_path), "LANGEVIN_PPL_NO_CACHE": "0"}
    x, noise = np.random.default_rng(0).normal(size=(2, 200))

    def fit(y):
        pd.DataFrame({"x": x, "y": y}).to_csv(tmp_path / "data.csv", index=False)
        command = [sys.executable, "-m", "langevin_ppl", "regress", "data.csv", "y ~ x", "--json"]
        run = subprocess.run(command, env=os.environ | variables, cwd=tmp_path, capture_output=True)
        assert (run.returncode, run.stderr) == (0, b"")
        row = json.loads(run.stdout)["summary"]["x"]
        assert row["mle"] == pytest.approx(np.polyfit(x, y, 1)[0], rel=1e-6)
        assert abs(row["mean"] - row["mle"]) < 0.2 * row["sd"]
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "programs").iterdir()}

    kept = fit(2 * x + noise)
    assert len(kept) >= 4
    assert fit(100 - 50 * x + 7 * noise) == kept
