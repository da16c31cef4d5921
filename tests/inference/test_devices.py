"""Rows or chains over several devices, and over two processes on this machine's loopback."""

import json
import socket
import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from langevin_ppl import InputError, LogDensity, fit_map, sample_posterior
from langevin_ppl.optimize import gradient_descent

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=400)
MODE = np.linalg.solve(X.T @ X + np.eye(2), X.T @ Y)


def model(X, y):
    w = numpyro.sample("w", dist.Normal(np.zeros(2)))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(X @ w), obs=y)


def draws(*data, **options):
    return sample_posterior(model, *data, num_samples=500, **options).samples["w"].tolist()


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
        "draws": draws(*data),
        "map": fit_map(model, *data).params["w"].tolist(),
        "descent": gradient_descent(LogDensity(model, *data)).params["w"].tolist(),
    }
    try:
        draws(*data, seed=index)
    except InputError as error:
        results["error"] = str(error)
    return results


def run_processes(*argument_lists):
    command = [sys.executable, __file__]
    processes = [
        subprocess.Popen(command + arguments, stdout=subprocess.PIPE, text=True)
        for arguments in argument_lists
    ]
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [json.loads(output.rpartition("RESULT")[2].splitlines()[0]) for output in outputs]


def test_rows_or_chains_over_devices(float64):
    (results,) = run_processes([])
    np.testing.assert_allclose(results["rows"], draws(X, Y), atol=1e-6)
    np.testing.assert_allclose(results["chains"], draws(X, Y), atol=1e-6)


def test_two_processes_with_half_the_rows_each(float64):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    for results in run_processes([port, "0"], [port, "1"]):
        np.testing.assert_allclose(results["draws"], draws(X, Y), atol=1e-6)
        np.testing.assert_allclose(results["map"], MODE, atol=1e-6)
        np.testing.assert_allclose(results["descent"], MODE, atol=1e-4)
        assert "same seed" in results["error"]


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    numbers = [int(argument) for argument in sys.argv[1:]]
    print("RESULT", json.dumps(as_one_of_two_processes(*numbers) if numbers else on_two_devices()))
