"""Bayesian linear regression of penguins' mass on flipper length, against its exact posterior.

Under a Normal-inverse-gamma prior the posterior has a closed form, so the sampler can be checked.
The same model runs from the command line:

    langevin-ppl sample models/linear_regression.py:model --data models/data/penguins.csv
"""

import argparse
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from langevin_ppl import read_table, sample_posterior
from langevin_ppl.regression import exact_posterior

# σ² ~ InverseGamma(2, 200,000 g²), and w | σ ~ Normal(PRIOR_MEAN, σ² PRIOR_VARIANCE).
SHAPE, SCALE = 2.0, 200_000.0
PRIOR_MEAN, PRIOR_VARIANCE = np.array([4000.0, 0.0]), np.array([25.0, 0.1])


def design(flipper_length_mm):
    """The intercept is the mass at a flipper length of 200 mm."""
    return np.column_stack([np.ones(len(flipper_length_mm)), flipper_length_mm - 200])


def model(flipper_length_mm, body_mass_g):
    measured = np.isfinite(flipper_length_mm + body_mass_g)
    X, y = design(flipper_length_mm[measured]), body_mass_g[measured]
    variance = numpyro.sample("variance", dist.InverseGamma(SHAPE, SCALE))
    sigma = numpyro.deterministic("sigma", jnp.sqrt(variance))
    w = numpyro.sample("w", dist.Normal(PRIOR_MEAN, sigma * np.sqrt(PRIOR_VARIANCE)).to_event(1))
    with numpyro.plate("penguins", len(y)):
        numpyro.sample("mass", dist.Normal(jnp.dot(X, w), sigma), obs=y)


def plot(flipper, mass, exact, w, sigma, path):
    from matplotlib.figure import Figure

    grid = np.linspace(165, 238, 30)
    band = exact.predict(design(grid))
    simulated = np.random.default_rng(0).normal(design(grid) @ w.T, sigma)
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for kind, shade, what in (("predictive", 0.15, "a new penguin"), ("credible", 0.6, "the mean")):
        ends = band[f"{kind}_lower"], band[f"{kind}_upper"]
        axes.fill_between(grid, *ends, color="C0", alpha=shade, lw=0, label=f"exact 90% for {what}")
    lines = axes.plot(grid, np.quantile(simulated, [0.05, 0.95], axis=1).T, "--", color="C1")
    lines[0].set_label("sampled 90% for a new penguin")
    axes.plot(flipper, mass, ".", color="0.25", ms=4)
    axes.set(xlabel="Flipper length (mm)", ylabel="Body mass (g)")
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    options = parser.parse_args()

    penguins = read_table(Path(__file__).parent / "data" / "penguins.csv")
    flipper, mass = penguins[["flipper_length_mm", "body_mass_g"]].dropna().to_numpy().T
    posterior = sample_posterior(model, flipper, mass, target_ess=4000)
    print(posterior)

    exact = exact_posterior(
        design(flipper),
        mass,
        prior_mean=PRIOR_MEAN,
        prior_covariance=PRIOR_VARIANCE,
        shape=SHAPE,
        scale=SCALE,
    )
    sampled = posterior.summary("w")[["mean", "sd"]]
    both = pd.concat({"sampled": sampled, "exact": exact.summary().set_axis(sampled.index)}, axis=1)
    errors = (both["sampled", "mean"] - both["exact", "mean"]) / both["exact", "sd"]
    print(f"\n{both.round(2)}\nThe largest error of a mean is {errors.abs().max():.3f} SD.")
    w, sigma = (np.concatenate(posterior.samples[site]) for site in ("w", "sigma"))
    plot(flipper, mass, exact, w, sigma, options.output / "linear_regression.png")


if __name__ == "__main__":
    numpyro.enable_x64()
    main()
