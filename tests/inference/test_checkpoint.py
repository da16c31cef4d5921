import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from checking import assert_moments
from checkpoints import pinned_runs

from langevin_ppl import SGLD, InputError, sample_posterior

Y = np.linspace(-1, 2, 300)
RELEASED = [1, 3]


def model(y):
    mean = numpyro.sample("mean", dist.Normal())
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.StudentT(5.0, mean), obs=y)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_draws(tmp_path):
    path, marker = tmp_path / "run.npz", tmp_path / "waiting"
    script = f"""
import pathlib, sys, time
sys.path[:0] = {[str(folder) for folder in Path(__file__).parents[:2]]!r}
from test_checkpoint import *
from langevin_ppl.inference.running import checkpoint
save = checkpoint.Checkpoint.save
def save_and_wait(self, run, now=False):
    save(self, run, now=True)
    if run.steps > 600:
        pathlib.Path({str(marker)!r}).touch()
        time.sleep(600)
checkpoint.Checkpoint.save = save_and_wait
sample_posterior(model, Y, target_ess=5000, checkpoint={str(path)!r})
"""
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        try:
            unbroken = sample_posterior(model, Y, target_ess=5000)
            while process.poll() is None and not marker.exists():
                time.sleep(0.1)
        finally:
            process.kill()
    assert marker.exists()
    resumed = sample_posterior(model, Y, target_ess=5000, checkpoint=path)
    np.testing.assert_array_equal(resumed.samples["mean"], unbroken.samples["mean"])
    assert resumed.gradient_evaluations == unbroken.gradient_evaluations


@pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
@pytest.mark.parametrize(
    "sampler", ["langevin", "ula", "mala", "sgld", partial(SGLD, step_size=1e-3)]
)
def test_a_finished_run_is_read_back(sampler, tmp_path):
    options = {"sampler": sampler, "num_samples": 300, "checkpoint": tmp_path / "run.npz"}
    first, second = (sample_posterior(model, Y, **options) for _ in range(2))
    np.testing.assert_array_equal(first.samples["mean"], second.samples["mean"])


def test_anything_else_is_refused_and_the_file_is_kept(tmp_path):
    path = tmp_path / "run.npz"
    sample_posterior(model, Y, checkpoint=path)
    content = path.read_bytes()

    def other_model(y):
        mean = numpyro.sample("mean", dist.Normal(0.0, 1.01))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.StudentT(5.0, mean), obs=y)

    for arguments, options, message in [
        ((model, Y + 1e-3), {}, "other data"),
        ((other_model, Y), {}, "another model"),
        ((model, Y), {"seed": 1}, "seed=0, not 1"),
        ((model, Y), {"sampler": "mala"}, "sampler=langevin, not mala"),
    ]:
        with pytest.raises(InputError, match=message):
            sample_posterior(*arguments, checkpoint=path, **options)
    assert path.read_bytes() == content
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match="damaged"):
        sample_posterior(model, Y, checkpoint=path)


def walled(k, start=1.0):
    def model():
        x = numpyro.sample("x", dist.Normal())
        numpyro.factor("wall", -k * jnp.maximum(x - start, 0) ** 2)

    return model


@pytest.mark.parametrize(("start", "surveyed"), [(1.0, False), (2.5, False), (6.0, True)])
def test_a_model_that_differs_in_a_tail_is_refused(start, surveyed, tmp_path):
    """Without the rings around its chains, a file is as earlier releases wrote it."""
    path = tmp_path / "run.npz"
    draws = sample_posterior(walled(0.0, start), checkpoint=path).samples["x"]
    arrays = dict(np.load(path))
    arrays["probed_position"][:], arrays["probed_terms"][:] = 0, [-np.log(2 * np.pi) / 2, 0]
    if not surveyed:
        del arrays["probed_rings"], arrays["probed_energies"], arrays["probed_gradients"]
    np.savez(path, **arrays)
    with pytest.raises(InputError, match="another model"):
        sample_posterior(walled(50.0, start), checkpoint=path)
    resumed = sample_posterior(walled(0.0, start), checkpoint=path)
    np.testing.assert_array_equal(resumed.samples["x"], draws)


@pytest.mark.parametrize("version", RELEASED)
@pytest.mark.parametrize("name", ["dense_warp", "low_rank"])
def test_a_released_checkpoint_refuses_a_change_beyond_its_probe(version, name, tmp_path):
    path = shutil.copy(pinned_runs.FOLDER / f"format_{version}_{name}.npz", tmp_path)
    (original,), options = pinned_runs.RUNS[name]
    probed = np.load(path)["probed_position"][-1]

    def changed():
        x = numpyro.handlers.trace(original).get_trace()["x"]["value"]
        numpyro.factor("wall", -(jnp.maximum(abs(x[-1] - float(probed)) - 1, 0) ** 2))

    with pytest.raises(InputError, match="another model"):
        sample_posterior(changed, checkpoint=path, **options)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::langevin_ppl.LangevinWarning")
def test_coarse_rounding_is_not_taken_for_a_change(tmp_path):
    def counts(x, y):
        w = numpyro.sample("w", dist.Normal(0, 10).expand([2]))
        numpyro.sample("y", dist.Poisson(jnp.exp(w[0] + w[1] * x)), obs=y)

    x = np.linspace(20, 30, 2000)
    data = x, np.random.default_rng(0).poisson(np.exp(5 + 0.2 * x))
    options = {"num_samples": 200, "checkpoint": tmp_path / "run.npz"}
    first, second = (sample_posterior(counts, *data, **options) for _ in range(2))
    np.testing.assert_array_equal(first.samples["w"], second.samples["w"])


PINNED = sorted(pinned_runs.FOLDER.glob("*.npz"))


def schools_mean_and_sd():
    """Given `tau`, `x` is normal, so one quadrature gives its moments."""
    tau = 5 * np.tan(np.pi / 2 * (np.arange(4000)[:, None] + 0.5) / 4000)  # Prior quantiles.
    weights = 1 / (pinned_runs.ERRORS**2 + tau**2)
    precision = weights.sum(1) + 1 / 25
    mean = weights @ pinned_runs.EFFECTS / precision
    misfit = weights @ pinned_runs.EFFECTS**2 - precision * mean**2
    evidence = np.sqrt(weights.prod(1) / precision) * np.exp(-misfit / 2)
    first, second = np.average([mean, mean**2 + 1 / precision], 1, evidence)
    return first, np.sqrt(second - first**2)


EXACT = {
    "plain": (pinned_runs.Y.sum() / 301, 301**-0.5),
    "hierarchy": schools_mean_and_sd(),
    "dense_warp": (5.0, np.sqrt(16 / 15)),
    "low_rank": (5.0, 2.0),
    "sgld": (pinned_runs.Y.sum() / 301, 301**-0.5),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::langevin_ppl.LangevinWarning")
@pytest.mark.parametrize("pinned", PINNED, ids=lambda path: path.stem)
def test_a_released_checkpoint_resumes_with_its_draws(pinned, tmp_path):
    name, path = pinned.stem.split("_", 2)[2], shutil.copy(pinned, tmp_path)
    earlier = np.load(pinned.with_suffix(".draws.npy"))
    posterior = pinned_runs.run(name, path)
    assert posterior.positions.shape[1] > 10 * earlier.shape[1]
    np.testing.assert_array_equal(posterior.positions[:, : earlier.shape[1]], earlier)
    assert_moments(posterior.samples["x"], *EXACT[name])
    np.testing.assert_array_equal(pinned_runs.run(name, path).positions, posterior.positions)


def test_each_released_format_is_pinned():
    expected = {f"format_{v}_{name}" for v in RELEASED for name in EXACT}
    assert {path.stem for path in PINNED} == expected - {"format_1_plain", "format_1_hierarchy"}


def edited(name, path, edit):
    arrays = dict(np.load(pinned_runs.FOLDER / f"format_{RELEASED[-1]}_{name}.npz"))
    header = json.loads(str(arrays.pop("header")))
    edit(header)
    np.savez(path, header=json.dumps(header), **arrays)
    return path


def test_what_a_file_lacks_has_its_default(tmp_path):
    def drop(header):
        del header["identity"]["control_variates"], header["run"]["extensions"]
        del header["run"]["tuning"]["reparameterization"]

    path = edited("sgld", tmp_path / "run.npz", drop)
    with pytest.raises(InputError, match="control_variates=True, not False"):
        pinned_runs.run("sgld", path, sampler=partial(SGLD, control_variates=False))
    assert pinned_runs.run("sgld", path).diagnosis.ok


def test_a_newer_format_says_so(tmp_path):
    path = edited("sgld", tmp_path / "run.npz", lambda header: header.update(format_version=99))
    with pytest.raises(InputError, match="newer langevin_ppl"):
        pinned_runs.run("sgld", path)


@pytest.mark.parametrize("version", RELEASED)
def test_a_released_checkpoint_still_refuses_other_settings(version, tmp_path):
    path = shutil.copy(pinned_runs.FOLDER / f"format_{version}_sgld.npz", tmp_path)
    with pytest.raises(InputError, match=r"tolerance=0\.03, not 0\.04"):
        pinned_runs.run("sgld", path, sampler="sgld")
