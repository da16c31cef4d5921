"""Logistic regression: how surely does a short bill mark an Adélie penguin?

The model runs under NumPyro's own `MCMC`, with `Langevin` where `NUTS` would be. It also runs
from the command line, which passes the species as 0, 1 and 2 in alphabetical order:

    langevin-ppl sample models/logistic_regression.py:model --data models/data/penguins.csv
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC
from scipy.special import expit

from langevin_ppl import Langevin, diagnose, read_table

ADELIE = 0


def model(bill_length_mm, species):
    measured = np.isfinite(bill_length_mm)
    bill, is_adelie = bill_length_mm[measured], (species[measured] == ADELIE).astype(int)
    intercept = numpyro.sample("intercept", dist.Normal(0, 2.5))
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    with numpyro.plate("penguins", len(bill)):
        log_odds = intercept + slope * (bill - 44)
        numpyro.sample("is_adelie", dist.Bernoulli(logits=log_odds), obs=is_adelie)


def plot(bill, species, draws, path):
    from matplotlib.figure import Figure

    grid = np.linspace(32, 60, 100)
    chance = expit(draws["intercept"] + draws["slope"] * (grid[:, None] - 44))
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(grid, *np.quantile(chance, [0.05, 0.95], axis=1), alpha=0.3, label="90%")
    axes.plot(grid, chance.mean(axis=1), label="posterior mean")
    axes.plot(bill, species == ADELIE, "|", color="0.25", alpha=0.4, label="penguins")
    axes.set(xlabel="Bill length (mm)", ylabel="Probability of Adélie")
    axes.legend(frameon=False, loc="center right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    options = parser.parse_args()

    penguins = read_table(Path(__file__).parent / "data" / "penguins.csv")
    bill, species = penguins["bill_length_mm"].to_numpy(), penguins["species"].factorize(True)[0]
    mcmc = MCMC(
        Langevin(model),
        num_warmup=500,
        num_samples=2000,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), bill, species)
    print(diagnose(mcmc))

    draws = {site: np.asarray(values) for site, values in mcmc.get_samples().items()}
    boundary = 44 - draws["intercept"] / draws["slope"]
    print(f"\nThe odds are even at a bill of {boundary.mean():.1f} ± {boundary.std():.1f} mm.")
    plot(bill, species, draws, options.output / "logistic_regression.png")


if __name__ == "__main__":
    numpyro.enable_x64()
    main()
