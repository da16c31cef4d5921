"""Rows or chains over several devices, and over two processes on this machine's loopback."""

import json
import os
import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_moments
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from langevin_ppl import ULA, InputError, LogDensity, fit_map, sample_posterior
from langevin_ppl.optimize import gradient_descent

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=400)
MODE = np.linalg.solve(X.T @ X + np.eye(2), X.T @ Y)
SD = np.sqrt(np.diag(np.linalg.inv(X.T @ X + np.eye(2))))


def model(X, y, scale=1.0):
    w = numpyro.sample("w", dist.Normal(np.zeros(2), scale))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(X @ w), obs=y)


def draws(*data, **options):
    return sample_posterior(model, *data, num_samples=5000, **options).samples["w"].tolist()


def on_two_devices():
    jax.config.update("jax_num_cpu_devices", 2)
    rows = NamedSharding(jax.make_mesh((2,), ("rows",)), PartitionSpec("rows"))
    return {
        "rows": draws(*jax.device_put((X, Y), rows)),
        "chains": draws(X, Y, chain_devices=jax.devices()),
    }


def as_one_of_two_processes(port, index):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        coordinator_address=address,
        coordinator_bind_address=address,
        num_processes=2,
        process_id=index,
        local_device_ids=[0],
        cluster_detection_method="deactivate",
    )
    rows = NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows"))
    data = [jax.make_array_from_process_local_data(rows, np.split(x, 2)[index]) for x in (X, Y)]
    results = {
        "draws": draws(*data, checkpoint=Path(sys.argv[1]).with_name("run.npz")),
        "map": fit_map(model, *data).params["w"].tolist(),
        "descent": gradient_descent(LogDensity(model, *data)).params["w"].tolist(),
    }
    disagreements = {
        "seed": lambda: draws(*data, seed=index),
        "sampler (here": lambda: draws(*data, sampler=["langevin", "mala"][index]),
        "sampler": lambda: draws(*data, sampler=["langevin", "nuts"][index]),
        "options for the sampler": lambda: draws(*data, sampler=partial(ULA, step_size=1 + index)),
        "unsharded data": lambda: draws(*data, np.full(2, 1.0 + index)),
        "unsharded data.": lambda: fit_map(model, *data, np.full(2, 1.0 + index)),
        "model": lambda: LogDensity(numpyro.handlers.scale(model, 2.0 + index), *data),
        "seed (here": lambda: fit_map(model, *data, seed=index),
    }
    for name, call in disagreements.items():
        with pytest.raises(InputError, match=f"do not have the same {re.escape(name)}"):
            call()
    results["refused"] = len(disagreements)
    return results


def run_processes(folder, *argument_lists):
    paths = [folder / f"{index}.json" for index in range(len(argument_lists))]
    folders = map(str, Path(__file__).parents[1:3])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    processes = [
        subprocess.Popen([sys.executable, __file__, path, *arguments], env=environment)
        for path, arguments in zip(paths, argument_lists, strict=True)
    ]
    try:
        assert [process.wait(timeout=200) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return [json.loads(path.read_text()) for path in paths]


@pytest.mark.slow
def test_rows_or_chains_over_devices(tmp_path):
    (results,) = run_processes(tmp_path, [])
    assert_moments(results["rows"], MODE, SD)
    assert_moments(results["chains"], MODE, SD)


@pytest.mark.full
def test_two_processes_with_half_the_rows_each(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    first, second = run_processes(tmp_path, [port, "0"], [port, "1"])
    assert first["draws"] == second["draws"]
    assert_moments(first["draws"], MODE, SD)
    for results in (first, second):
        np.testing.assert_allclose(results["map"], MODE, atol=1e-6)
        np.testing.assert_allclose(results["descent"], MODE, atol=1e-4)
        assert results["refused"] == 8


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    numbers = [int(argument) for argument in sys.argv[2:]]
    results = as_one_of_two_processes(*numbers) if numbers else on_two_devices()
    Path(sys.argv[1]).write_text(json.dumps(results))
