"""CmdStan's files other than a plain run of NUTS, in fixtures that follow their layout."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from langevin_ppl import InputError, diagnose, load

ROWS = 1000


def write(name, settings, sites, metric=None):
    """Arrays are written by columns, with indices from 1 and six digits."""
    columns = {
        ".".join([site, *(str(i + 1) for i in index[::-1])]): draws[:, *index[::-1]]
        for site, draws in sites.items()
        for index in np.ndindex(draws.shape[:0:-1])
    }
    header, *rows = pd.DataFrame(columns).to_csv(index=False, float_format="%.6g").splitlines()
    comments = [f"# {line}" for line in ["stan_version_major = 2", *settings]]
    adapted = [
        "# Diagonal elements of inverse mass matrix:",
        "# " + ", ".join(["1"] * (metric or 0)),
    ]
    lines = [*comments, header, *(adapted if metric is not None else []), *rows]
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def noise(*shape):
    return np.random.default_rng(len(shape)).normal(size=(ROWS, *shape))


@pytest.mark.parametrize(
    ("method", "own"),
    [
        ("pathfinder", ["lp_approx__", "lp__", "path__"]),
        ("laplace", ["log_p__", "log_q__"]),
        ("variational", ["lp__", "log_p__", "log_g__"]),
        ("optimize", ["lp__"]),
        ("generate_quantities", []),
    ],
)
def test_another_method_is_named(cli, method, own):
    sites = dict.fromkeys([*own, "theta"], noise())
    result = cli("diagnose", write("out.csv", [f"method = {method}"], sites))
    assert result.exit_code == 2
    assert f"Stan's {method} method, not MCMC" in " ".join(result.stderr.split())
    if len(own) > 1:
        with pytest.raises(InputError, match=method):
            diagnose(pd.DataFrame(sites))


def constrained():
    roots = np.tril(noise(3, 3))
    unit_rows = roots / np.linalg.norm(roots, axis=-1, keepdims=True)
    simplexes = np.random.default_rng(0).dirichlet(np.ones(3), (ROWS, 2))
    return {
        "simplex": (simplexes[:, 0], 2),
        "array of simplexes": (simplexes, 4),
        "column_stochastic_matrix": (simplexes.swapaxes(1, 2), 4),
        "sum_to_zero_vector": (noise(4) - noise(4).mean(1, keepdims=True), 3),
        "unit_vector": (unit_rows[:, 2], 3),
        "cholesky_factor_cov": (roots, 6),
        "cholesky_factor_corr": (unit_rows, 3),
        "cov_matrix": (roots @ roots.swapaxes(1, 2), 6),
        "corr_matrix": (unit_rows @ unit_rows.swapaxes(1, 2), 3),
        "matrix": (noise(2, 2), 4),
    }


@pytest.mark.parametrize("kind", constrained())
def test_a_parameter_after_a_constrained_one_is_a_parameter(cli, kind):
    draws, free = constrained()[kind]
    sites = {"lp__": noise(), "first": draws, "stuck": np.ones(ROWS), "derived": np.ones(ROWS)}
    file = write("out.csv", ["method = sample (Default)"], sites, metric=free + 1)
    assert cli("diagnose", file, "--save", "out.nc").exit_code == 3
    assert load("out.nc").deterministic == ("derived",)


@pytest.mark.parametrize("algorithm", ["fixed_param", "hmc (Default)"])
def test_fixed_param_keeps_every_row_and_is_not_stuck(cli, algorithm):
    settings = [
        "method = sample",
        "num_warmup = 500",
        "save_warmup = 1",
        f"algorithm = {algorithm}",
    ]
    simulated = np.random.default_rng(0).normal(size=(2, ROWS))
    own = {"lp__": np.zeros(ROWS), "accept_stat__": np.zeros(ROWS), "theta": np.ones(ROWS)}
    files = [write(f"{i}.csv", settings, own | {"y": y}) for i, y in enumerate(simulated)]
    record = json.loads(cli("diagnose", *files, "--json").stdout)
    assert record["ok"]
    assert "fixed_param" in record["notes"][0]
    assert record["summary"]["y"]["mean"] == pytest.approx(simulated.mean(), abs=1e-5)
    assert "varies" in cli("diagnose", write("still.csv", settings, own)).stderr


@pytest.mark.parametrize("name", ["draw", "iter", "chain", "diverging"])
def test_a_variable_may_have_any_name(cli, name):
    sites = {
        "lp__": noise(),
        name: noise(),
        "slow": np.random.default_rng(1).normal(size=ROWS).cumsum(),
    }
    record = json.loads(
        cli("diagnose", write("out.csv", ["method = sample"], sites), "--json").stdout
    )
    assert record["summary"][name]["mean"] == pytest.approx(noise().mean(), abs=0.1)
    assert record["summary"]["slow"]["ess_bulk"] < 20
