import json
import zipfile

import numpy as np
import pytest

from benchmarks.targets.posteriordb import DATA, DRAWS


def write_archive(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(path.stem, json.dumps(content, default=np.ndarray.tolist))


@pytest.fixture
def posteriordb(tmp_path, monkeypatch):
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
    folder = tmp_path / "posteriordb"
    write_archive(folder / DATA / "kidiq.json.zip", {"kid_score": y, "mom_iq": X[:, 1]})
    write_archive(folder / DRAWS / "kidiq-kidscore_momiq.json.zip", chains)
    monkeypatch.setenv("POSTERIORDB", str(folder))
