import json
import zipfile
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import pytest

STUDIES = Path(__file__).parents[2] / "diagnostics" / "validation"


@pytest.fixture
def study(monkeypatch):
    """Imports a study by name. The studies turn float64 on, which must not outlast the test."""
    monkeypatch.syspath_prepend(STUDIES)
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield import_module
    jax.config.update("jax_enable_x64", before)


def write_archive(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(path.stem, json.dumps(content, default=np.ndarray.tolist))


@pytest.fixture
def posteriordb(study, tmp_path):
    """A folder in posteriordb's layout: a made-up kidiq, and exact draws from its posterior."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(100), rng.normal(100, 15, 100)])
    y = rng.normal(X @ [26, 0.6], 18)
    fit, (squares,), *_ = np.linalg.lstsq(X, y)
    # Exact under a flat prior on sigma, then resampled for the half-Cauchy.
    sigma = np.sqrt(squares / rng.chisquare(len(y) - 3, 200_000))
    prior = 1 / (2.5**2 + sigma**2)
    sigma = rng.choice(sigma, 20_000, p=prior / prior.sum())
    beta = fit + sigma[:, None] * rng.multivariate_normal([0, 0], np.linalg.inv(X.T @ X), 20_000)
    draws = np.column_stack([beta, sigma]).T
    chains = [
        dict(zip(["beta[1]", "beta[2]", "sigma"], half, strict=True))
        for half in np.hsplit(draws, 2)
    ]
    layout, folder = study("posteriors"), tmp_path / "posteriordb"
    write_archive(folder / layout.DATA / "kidiq.json.zip", {"kid_score": y, "mom_iq": X[:, 1]})
    write_archive(folder / layout.DRAWS / "kidiq-kidscore_momiq.json.zip", chains)
    return str(folder)
