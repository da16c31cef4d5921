"""What the studies share: their arguments, and textbook ULA on a standard Normal.

There, a step of η gives w' = (1 - η) w + √(2η) ξ: an AR(1) chain with ρ = 1 - η, so every
diagnostic has a known right answer.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from matplotlib.figure import Figure
from numpyro.infer import MCMC

from langevin_ppl import ULA


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    parser.add_argument("--quick", action="store_true", help="run fewer cases")
    return parser.parse_args()


def standard_normal():
    numpyro.sample("w", dist.Normal())


def run_ula(step_size, num_samples, *, num_warmup=0, starts=(0.0, 0.0, 0.0, 0.0)):
    mcmc = MCMC(
        ULA(standard_normal, step_size=step_size),
        num_warmup=num_warmup,
        num_samples=num_samples,
        num_chains=len(starts),
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), init_params={"w": np.array(starts)})
    return mcmc


def two_panels():
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    return figure, figure.subplots(1, 2)


def save_picture(figure, folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / name, dpi=110)
    print(f"\nWrote {folder / name}")
