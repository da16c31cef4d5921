"""The results that each release saved, in a folder beside this file. Never write one again.

At a release, run this file with its version. `shown.json` keeps what that release said of each.
"""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import numpyro
import pandas as pd

from langevin_ppl import ULA, RegressionFit, load, regress, sample_posterior, save

FOLDER = Path(__file__).parent
NEW_ROWS = pd.DataFrame({"x": [1.0, -0.5, 0.0], "f": list("pqp"), "g": ["a", "f", "new"]})


def normal():
    numpyro.sample("x", numpyro.distributions.Normal().expand([2]))


def results():
    rng = np.random.default_rng(0)
    g, x = np.arange(120) % 6, rng.normal(size=120)
    eta = rng.normal(0, 0.7, 6)[g] + rng.normal(0.5, 0.3, 6)[g] * x
    table = pd.DataFrame({"x": x, "f": rng.choice(list("pq"), 120), "g": np.array([*"abcdef"])[g]})
    table = table.assign(y=rng.normal(eta, 0.5), hit=rng.normal(eta) > 0)
    return {
        "mixed": regress("y ~ x + f + (x | g)", table, target_ess=400),
        "mixed_probit": regress("hit ~ x + (1 | g)", table, family="logistic", link="probit"),
        "doubted": sample_posterior(normal, sampler=partial(ULA, step_size=1.2), num_samples=200),
    }


def shown(result):
    """What a user reads from a result, as plain values."""
    is_fit = isinstance(result, RegressionFit)
    diagnosis = (result.posterior if is_fit else result).diagnosis
    words = {
        "problems": list(diagnosis.problems),
        "draw_problems": list(diagnosis.draw_problems),
        "findings": [[each.code, *each.sites, each.remedy] for each in diagnosis.findings],
    }
    tables = {"diagnosis": diagnosis.table[["mean", "sd", "ess_bulk", "r_hat"]]}
    if is_fit:
        words |= {name: getattr(result, name) for name in ("formula", "family", "link", "priors")}
        tables |= {
            "summary": result.summary()[["mean", "sd", "lower", "upper", "map", "mle"]],
            "groups": result.group_effects()[["mean", "sd", "lower", "upper"]],
            "predictions": result.predict(NEW_ROWS, new_levels="zero")[["mean"]],
        }
    words |= {f"rows of {name}": list(map(str, table.index)) for name, table in tables.items()}
    return words, {name: table.to_numpy(float).tolist() for name, table in tables.items()}


if __name__ == "__main__":
    (folder := FOLDER / sys.argv[1]).mkdir()
    with warnings.catch_warnings(action="ignore"):
        for name, result in results().items():
            save(result, folder / f"{name}.nc")
    said = {path.stem: shown(load(path)) for path in sorted(folder.glob("*.nc"))}
    (folder / "shown.json").write_text(json.dumps(said) + "\n", "utf-8")
