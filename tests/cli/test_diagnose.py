import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from chains import ar1, posterior_of

from langevin_ppl import Bias, load, save
from langevin_ppl.diagnostics.adapter import container

DRAWS = ar1(0.2, (4, 500, 3))


def write_cmdstan(chain, *, divergent=0):
    """A file laid out as CmdStan writes it, with 5 saved warm-up rows."""
    rows = [
        f"-1.5,{int(draw < divergent)},{mu},{a},{b},7"
        for draw, (mu, a, b) in enumerate(DRAWS[chain])
    ]
    lines = [
        "# model = example_model",
        "# method = sample (Default)",
        "#     num_warmup = 10",
        "#     save_warmup = true",
        "#     thin = 2",
        "lp__,divergent__,mu,theta.1,theta.2,fixed",
        *["-99,1,1000,1000,1000,7"] * 5,
        "# Adaptation terminated",
        "# Diagonal elements of inverse mass matrix:",
        "# 1.02, 0.98, 1.01",
        *rows,
        "# ",
        "#  Elapsed Time: 0.01 seconds (Warm-up)",
    ]
    Path(f"chain_{chain}.csv").write_text("\n".join(lines) + "\n")
    return f"chain_{chain}.csv"


def means(result):
    return {name: row["mean"] for name, row in json.loads(result.stdout)["summary"].items()}


def test_cmdstan_files_are_chains_without_their_warm_up(cli):
    result = cli("diagnose", *map(write_cmdstan, range(4)), "--json")
    assert (result.exit_code, result.stderr) == (0, "")
    expected = zip(["mu", "theta[0]", "theta[1]"], DRAWS.mean(axis=(0, 1)), strict=True)
    assert means(result) == pytest.approx({**dict(expected), "fixed": 7})


def test_cmdstan_divergences_fail_the_verdict(cli):
    result = cli("diagnose", write_cmdstan(0), write_cmdstan(1, divergent=3))
    assert result.exit_code == 3
    assert "3 of 1,000 transitions diverged" in result.stdout
    files = write_cmdstan(0), write_cmdstan(1, divergent=3)
    record = json.loads(cli("diagnose", *files, "--json").stdout)
    finding = record["findings"][0]
    assert (finding["code"], finding["sites"]) == ("divergence", [])
    assert f"{finding['message']} {finding['remedy']}" == record["problems"][0]


@pytest.mark.parametrize(("cut", "message"), [(80, "not a number"), (None, "finished chains")])
def test_an_unfinished_cmdstan_file_is_refused(cli, cut, message):
    first, second = write_cmdstan(0), Path(write_cmdstan(1))
    text = second.read_text()
    second.write_text(text[:-cut] if cut else "\n".join(text.splitlines()[:200]))
    result = cli("diagnose", first, second)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ",", "index": False}])
def test_a_plain_table(cli, options):
    frame = pd.DataFrame({"Chain": np.repeat(list("abcd"), 500), "größe": DRAWS[..., 0].ravel()})
    frame.to_csv("draws.csv", **options)
    result = cli("diagnose", "draws.csv", "--json", "--save", "out.nc", "--report", "out.html")
    assert result.exit_code == 0
    assert means(result) == pytest.approx({"größe": DRAWS[..., 0].mean()})
    assert load("out.nc").ok
    assert "Verdict: OK" in Path("out.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore")
def test_a_file_from_arviz(cli):
    axes = ("chain", "draw")
    posterior = xr.Dataset({"a": (axes, DRAWS[..., 0]), "b": (axes, DRAWS[..., 1].cumsum(1))})
    container({"posterior": posterior}).to_netcdf("run.nc")
    assert cli("diagnose", "run.nc").exit_code == 3
    result = cli("diagnose", "run.nc", "--var", "a", "--json")
    assert (result.exit_code, list(means(result))) == (0, ["a"])


def test_a_saved_result_keeps_its_bias(cli):
    options = {"bias": Bias("large", "The step is too long.")}
    save(posterior_of({"x": DRAWS}, diagnosis_options=options), "fit.nc")
    result = cli("diagnose", "fit.nc", "--var", "x")
    assert result.exit_code == 3
    assert "The step is too long." in result.stdout


def test_draws_cut_with_another_program_are_judged_anew(cli):
    save(posterior_of({"x": DRAWS}), "fit.nc")
    with xr.open_datatree("fit.nc", engine="h5netcdf") as tree:
        tree["posterior"] = tree["posterior"].isel(draw=slice(30))
        tree.to_netcdf("cut.nc", engine="h5netcdf")
    assert cli("diagnose", "fit.nc").exit_code == 0
    assert "too few effective draws" in cli("diagnose", "cut.nc").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.csv"], "absent.csv"),
        (["empty.csv"], "empty.csv"),
        (["chain_0.csv", "chain_0.csv"], "twice"),
        (["chain_0.csv", "--save", "chain_0.csv"], "also reads"),
        (["chain_0.csv", "--report", "absent/out.html"], "no folder"),
        (["chain_0.csv", "--var", "nu"], "'mu'"),
        (["cut.nc"], "truncated"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(cli, words, message):
    before = Path(write_cmdstan(0)).read_bytes()
    Path("empty.csv").touch()
    Path("cut.nc").write_bytes(b"\x89HDF\r\n\x1a\n\0\0")
    result = cli("diagnose", *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert Path("chain_0.csv").read_bytes() == before
