"""Every entry point works in a fresh process, whatever was imported before it.

ArviZ 1.x leaves JAX and NumPyro in `sys.modules` unloaded, so .ci/run repeats this with it.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import langevin_ppl

pytestmark = pytest.mark.slow
# One child for each module that exports a public name, so that each is the first to be imported.
EACH_FIRST = """
import os, sys, traceback
import arviz

def load(module, name):
    getattr(__import__(module, fromlist=[name]), name)
    if "langevin_ppl._compat" in sys.modules:
        for name, module in list(sys.modules.items()):
            parent, _, child = name.rpartition(".")
            if parent.split(".")[0] == "numpyro":
                assert hasattr(sys.modules[parent], child), name
        assert sys.modules["jax"].numpy.add(1, 1) == 2

for path in {paths}:
    if not os.fork():
        try:
            load(*path)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert not os.wait()[1], path
"""


@pytest.fixture
def run(tmp_path):
    def run(*lines):
        folders = [Path(langevin_ppl.__file__).parents[1], Path(__file__).parent]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        command = [sys.executable, "-c", "\n".join(lines)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    return run


def test_every_entry_point_after_arviz(run):
    run("import arviz, tour", "for stop in tour.STOPS: stop()")


@pytest.mark.full
def test_every_entry_point_before_arviz(run):
    run("import tour", "for stop in reversed(tour.STOPS): stop()")


@pytest.mark.parametrize(
    "first",
    [
        "import arviz, numpyro.distributions",
        "import arviz, jax.numpy, numpyro.infer",
        "tour.diagnosis(); import numpyro.distributions",
        "from langevin_ppl import fit_map; import arviz",
    ],
)
def test_a_constrained_site_after_the_users_own_imports(run, first):
    run("import tour", first, "tour.optima()")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork")
def test_any_public_name_may_be_imported_first(run):
    paths = {}
    for suffix in ["", ".models", ".optimize", ".regression", ".report"]:
        module = __import__(f"langevin_ppl{suffix}", fromlist=["__all__"])
        for name in module.__all__:
            floor = getattr(module, name).__module__.split(".")[1]
            paths.setdefault(floor, (module.__name__, name))
    assert len(paths) > 8
    run(EACH_FIRST.format(paths=list(paths.values())))
