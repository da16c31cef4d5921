"""The runs whose checkpoints are pinned beside this file. Never change a model or an option.

At a release with a new format, run this file to add checkpoints of it. Each is a run
that was interrupted after its first block, and `*.draws.npy` has the draws returned then.
"""

import json
import sys
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from langevin_ppl import SGLD, sample_posterior

FOLDER = Path(__file__).parent
Y = np.linspace(-1, 2, 300, dtype=np.float32)
EFFECTS, ERRORS = np.float32([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])


def spread_set_by_one():
    variance = numpyro.sample("variance", dist.InverseGamma(16.0, 16.0))
    numpyro.sample("x", dist.Normal(5.0, jnp.sqrt(variance)).expand([3]))


def many_dimensions():
    numpyro.sample("x", dist.Normal(5.0, 2.0).expand([257]))


def rows(y):
    x = numpyro.sample("x", dist.Normal())
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(x), obs=y)


def centred_schools():
    x = numpyro.sample("x", dist.Normal(0.0, 5.0))
    tau = numpyro.sample("tau", dist.HalfCauchy(5.0))
    with numpyro.plate("schools", 8):
        theta = numpyro.sample("theta", dist.Normal(x, tau))
        numpyro.sample("y", dist.Normal(theta, ERRORS), obs=EFFECTS)


RUNS = {
    "plain": ((rows, Y), {"num_samples": 6000, "thinning": 8}),
    "hierarchy": ((centred_schools,), {"num_samples": 6000, "thinning": 8}),
    "dense_warp": ((spread_set_by_one,), {"num_samples": 6000, "thinning": 8}),
    "low_rank": ((many_dimensions,), {"num_samples": 32768, "thinning": 64, "num_chains": 2}),
    "sgld": (
        (rows, Y),
        {"num_samples": 6000, "thinning": 8, "sampler": lambda m: SGLD(m, tolerance=0.03)},
    ),
}


def run(name, checkpoint, **changes):
    arguments, options = RUNS[name]
    return sample_posterior(*arguments, checkpoint=checkpoint, **options | changes)


def pin(name):
    def interrupt(frame, event, argument):
        if frame.f_code.co_name == "show":
            raise KeyboardInterrupt

    scratch = FOLDER / "scratch.npz"
    sys.settrace(interrupt)
    with warnings.catch_warnings(action="ignore"):
        posterior = run(name, scratch)
    sys.settrace(None)
    version = json.loads(str(np.load(scratch)["header"]))["format_version"]
    path = scratch.rename(FOLDER / f"format_{version}_{name}.npz")
    np.save(path.with_suffix(".draws.npy"), posterior.positions)


if __name__ == "__main__":
    for name in sys.argv[1:] or RUNS:
        pin(name)
