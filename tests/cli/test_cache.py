"""The compilation cache must never change a command's answer."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest


@pytest.mark.slow
def test_a_second_regression_loads_its_programs_and_reads_the_new_data(tmp_path):
    variables = {"LANGEVIN_PPL_CACHE_DIR": str(tmp_path), "LANGEVIN_PPL_NO_CACHE": "0"}
    environment = os.environ | variables | {"JAX_COMPILATION_CACHE_DIR": ""}
    x, noise = np.random.default_rng(0).normal(size=(2, 200))

    def fit(y):
        pd.DataFrame({"x": x, "y": y}).to_csv(tmp_path / "data.csv", index=False)
        command = [sys.executable, "-m", "langevin_ppl", "regress", "data.csv", "y ~ x", "--json"]
        run = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)
        assert (run.returncode, run.stderr) == (0, b"")
        row = json.loads(run.stdout)["summary"]["x"]
        assert row["mle"] == pytest.approx(np.polyfit(x, y, 1)[0], rel=1e-6)
        assert abs(row["mean"] - row["mle"]) < 0.2 * row["sd"]
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "jax").glob("*-cache")}

    kept = fit(2 * x + noise)
    assert len(kept) >= 4
    assert fit(100 - 50 * x + 7 * noise) == kept


@pytest.mark.slow
def test_the_cache_stays_within_its_limit(tmp_path):
    (folder := tmp_path / "jax").mkdir()
    (folder / "unlimited-cache").write_bytes(bytes(50_000))
    code = (
        "import jax; from langevin_ppl.cli import runtime; runtime._CACHE_BYTES = 10_000; "
        "runtime.start_jax(); [jax.jit(lambda x: x + n)(1.0) for n in range(12)]"
    )
    variables = {"LANGEVIN_PPL_CACHE_DIR": str(tmp_path), "LANGEVIN_PPL_NO_CACHE": "0"}
    environment = os.environ | variables | {"JAX_COMPILATION_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    sizes = [path.stat().st_size for path in folder.glob("*-cache")]
    assert 0 < len(sizes) < 12
    assert sum(sizes) <= 10_000
