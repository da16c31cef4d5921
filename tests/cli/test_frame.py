"""What all commands share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from langevin_ppl import __version__
from langevin_ppl.cli import output

COMMANDS = ["regress", "predict", "sample", "optimize", "descend", "diagnose", "svm"]
COMPILE = """
from langevin_ppl.cli.runtime import start_jax
start_jax()
import jax, numpy
result = jax.jit(lambda x: x / 3)(numpy.ones(()))
assert result.dtype == "float64" and result.item() == 1 / 3
"""


def test_help_lists_every_command_and_loads_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "langevin_ppl", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert all(f"\n  {name} " in run.stdout for name in COMMANDS)
    loaded = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert not loaded & {"jax", "arviz", "pandas", "cvxpy", "numpy", "matplotlib"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_refuses_no_arguments(cli, name):
    assert cli(name, "--help").exit_code == 0
    assert cli(name).exit_code == 2


@pytest.mark.parametrize(
    "words",
    [
        ["regress", "t.csv", "y ~ x"],
        ["sample", "m.py", "--data", "t.csv"],
        ["optimize", "m.py", "--data", "t.csv"],
        ["diagnose", "t.csv"],
        ["svm", "t.csv", "--target", "y"],
    ],
    ids=lambda words: words[0],
)
def test_a_table_option_reaches_the_reader(cli, words):
    Path("m.py").write_text("def model(y): ...")
    Path("t.csv").write_text("x,y\n1,2\n")
    result = cli(*words, "--header-row", 9)
    assert result.exit_code == 2
    assert "header_row=9 is an empty row" in result.stderr


def test_version(cli):
    assert cli("--version").stdout == f"langevin-ppl {__version__}\n"


def test_json_is_strict(capsys):
    frame = pd.DataFrame({"a": [1.5, np.inf]}, index=["x", "y"])
    output.print_json({"frame": frame, "array": np.array([[np.nan, 2]]), "flag": np.True_})
    assert json.loads(capsys.readouterr().out, parse_constant=pytest.fail) == {
        "frame": {"x": {"a": 1.5}, "y": {"a": None}},
        "array": [[None, 2]],
        "flag": True,
    }


def test_text_cannot_steer_the_terminal(capsys):
    output.print_text("[bold]a\x1b[2J\rb")
    assert capsys.readouterr().out == "[bold]a\\x1b[2J\\x0db\n"


@pytest.mark.slow
def test_the_compilation_cache_never_gets_in_the_way(tmp_path):
    def compile_with(folder, off="0"):
        variables = {"LANGEVIN_PPL_CACHE_DIR": str(folder), "LANGEVIN_PPL_NO_CACHE": off}
        environment = os.environ | variables | {"JAX_COMPILATION_CACHE_DIR": ""}
        run = subprocess.run([sys.executable, "-c", COMPILE], env=environment, capture_output=True)
        assert (run.returncode, run.stderr) == (0, b"")
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    assert not compile_with(tmp_path, off="1")
    entries = compile_with(tmp_path)
    assert entries
    for entry in entries:
        entry.write_bytes(b"corrupt")
    compile_with(tmp_path)
    # No folder can be made under a file, whoever runs the test.
    compile_with(entries[0] / "folder")
