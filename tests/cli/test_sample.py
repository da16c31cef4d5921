import json
from pathlib import Path

import numpy as np
import pytest

from langevin_ppl import InputError, load
from langevin_ppl.cli.model_file import load_model

MODEL = """\
import numpy, numpyro, numpyro.distributions as dist
print("this must not reach the JSON")

def model(y=None):
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    numpyro.sample("y", dist.Normal(mu, 1), obs=y)

def grouped(count, /, group, y, scale=1.0):
    raise RuntimeError("not written yet")

def data():
    return {"y": numpy.array([1.0, 2.0, 3.0])}

as_list = {"y": [1.0]}

if __name__ == "__main__":
    raise SystemExit("the script must not start")
"""


@pytest.fixture(autouse=True)
def files(cli):
    Path("m.py").write_text(MODEL)
    Path("y.json").write_text('{"y": [1.0, 2, 3], "unused": [[1], []]}')
    Path("y.csv").write_text("remark;y\na;1,0\n7;2,0\n;3,0\n")


@pytest.mark.parametrize("command", ["sample", "optimize"])
def test_groups_counted_from_one_exit_2(cli, command):
    Path("groups.py").write_text(
        "import numpy, numpyro, numpyro.distributions as dist\n"
        "def model(g, y):\n"
        "    a = numpyro.sample('a', dist.Normal(numpy.zeros(3), 10))\n"
        "    numpyro.sample('y', dist.Normal(a[g]), obs=y)\n"
    )
    Path("groups.csv").write_text("g,y\n1,0.1\n2,5.1\n3,9.1\n")
    result = cli(command, "groups.py:model", "--data", "groups.csv")
    assert result.exit_code == 2
    assert "index 3 for an axis of size 3, at line 4 of groups.py" in " ".join(
        result.stderr.split()
    )


def test_the_posterior_is_right_from_json_and_from_csv(cli):
    outputs = ["--save", "fit.nc", "--report", "fit.html", "--compare"]
    result = cli("sample", "m.py:model", "--data", "y.json", "--json", *outputs)
    assert result.exit_code == 0
    record = json.loads(result.stdout)
    row = record["summary"]["mu"]
    assert abs(row["mean"] - 1.5) < 4 * row["mcse_mean"]
    assert abs(row["sd"] - 0.5) < 4 * row["mcse_sd"]
    assert record["comparison"]["table"]["mu"]["mle"] == pytest.approx(2)
    assert load("fit.nc").samples["mu"].dtype == np.float64
    assert "Point estimates against" in Path("fit.html").read_text(encoding="utf-8")
    for _ in ("write the checkpoint", "resume from it"):
        again = cli("sample", "m.py", "--data", "y.csv", "--json", "--checkpoint", "progress")
        assert json.loads(again.stdout)["summary"]["mu"] == row


def test_a_biased_run_exits_3_and_is_still_saved(cli):
    step = ["--sampler", "ula", "--step-size", "0.2"]
    result = cli("sample", "m.py", "--data", "m.py:data", *step, "--save", "fit.nc")
    assert result.exit_code == 3
    assert "Verdict: NOT OK" in result.stdout
    assert "Warning: " in result.stderr
    assert load("fit.nc").diagnosis.bias.status == "large"


def test_the_samplers_options_reach_it(cli, monkeypatch):
    given = {}

    def stop(model, **options):
        given.update(options)
        raise InputError("Far enough.")

    monkeypatch.setattr("langevin_ppl.sample_posterior", stop)
    cli("sample", "m.py", "--sampler", "Langevin", "--tolerance", "0.01", "--no-reparameterize")
    assert given["sampler"](lambda: None).method.tolerance == 0.01
    assert given["reparameterize"] is False
    cli("sample", "m.py")
    assert (given["sampler"], given["reparameterize"]) == (None, True)


def test_data_are_matched_by_name_and_keep_their_kind():
    Path("d.json").write_text('{"count": 2, "group": ["b", "a", "b"], "y": [[1, null]], "z": 0}')
    loaded = load_model("m.py:grouped", "d.json")
    assert loaded.args == (2,)
    np.testing.assert_equal(loaded.kwargs, {"group": [1, 0, 1], "y": [[1, np.nan]]})
    Path("d.csv").write_text("count,group,y\n1,b,0.5\n2,a,\n")
    loaded = load_model("m.py:grouped", "d.csv")
    assert loaded.args[0].dtype.kind == loaded.kwargs["group"].dtype.kind == "i"
    np.testing.assert_equal(loaded.kwargs, {"group": [1, 0], "y": [0.5, np.nan]})


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        (["absent.py:model"], "", "no file 'absent.py'"),
        (["m.py:modle"], "", "model, grouped, data"),
        (["m.py:numpyro"], "", "not a function"),
        (["d.json:model"], "def model(:\n", "Line 1 of 'd.json' failed with SyntaxError"),
        (["m.py:grouped"], "", "'count' has no value"),
        (["m.py", "--data", "absent.csv"], "", "Cannot read"),
        (["m.py", "--data", "d.json"], '{"Y": [1]}', "'y' has no value. The data have 'Y'"),
        (["m.py", "--data", "d.json"], '{"y": [1,]}', "not valid JSON"),
        (["m.py", "--data", "d.json"], "[1, 2]", "no names"),
        (["m.py", "--data", "d.json"], '{"y": [[1], []]}', "rectangular"),
        (["m.py", "--data", "d.json"], '{"y": [1, "two"]}', "'two'"),
        (["m.py", "--data", "d.json"], '{"y": ["1.5", "2.5"]}', "in quotes"),
        (["m.py", "--data", "d.json"], '{"y": [1, null]}', "'y'"),
        (["m.py:grouped", "--data", "d.json"], '{"count": 1, "group": 1, "y": 1}', "Line 9"),
        (["m.py", "--data", "m.py:as_list"], "", "'m.py' failed with TypeError"),
        (["m.py", "--sampler", "hmc"], "", "'hmc' is unknown"),
        (["m.py", "--step-size", "0.1"], "", "--sampler ula"),
        (["m.py", "--tolerance", "0.01"], "", "--sampler langevin or sgld"),
        (["m.py", "--save", "m.py"], "", "also reads"),
    ],
)
def test_bad_input_exits_2(cli, words, content, message):
    Path("d.json").write_text(content)
    result = cli("sample", *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
