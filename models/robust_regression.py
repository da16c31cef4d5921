"""Robust regression: Student-t noise keeps a few wild values from dragging the line.

The data are simulated from y = 1 + 2 x, and then the last six values are spoilt. The same model
runs from the command line, on these data or on any table with the columns x and y:

    langevin-ppl sample models/robust_regression.py:model --data models/robust_regression.py:data
"""

import argparse
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist

from langevin_ppl import sample_posterior


def data():
    x = np.linspace(0, 10, 80)
    y = 1 + 2 * x + np.random.default_rng(0).normal(size=80)
    y[-6:] -= 18
    return {"x": x, "y": y}


def model(x, y, robust=True):
    intercept = numpyro.sample("intercept", dist.Normal(0, 20))
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    sigma = numpyro.sample("sigma", dist.HalfNormal(10))
    line = intercept + slope * x
    if robust:
        noise = dist.StudentT(numpyro.sample("nu", dist.Gamma(2, 0.1)), line, sigma)
    else:
        noise = dist.Normal(line, sigma)
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", noise, obs=y)


def plot(x, y, posteriors, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, posterior in posteriors.items():
        intercept, slope = (posterior.samples[site].ravel() for site in ("intercept", "slope"))
        ends = np.quantile(intercept + slope * x[:, None], [0.05, 0.95], axis=1)
        axes.fill_between(x, *ends, alpha=0.5, label=f"{name} noise, 90% for the line")
    axes.plot(x, y, ".", color="0.25")
    axes.set(xlabel="x", ylabel="y")
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    options = parser.parse_args()

    x, y = data().values()
    posteriors = {
        "Student-t": sample_posterior(model, x, y),
        "Normal": sample_posterior(model, x, y, model_kwargs={"robust": False}),
    }
    print(f"{posteriors['Student-t']}\n\nThe true slope is 2.")
    for name, posterior in posteriors.items():
        slope = posterior.samples["slope"]
        print(f"With {name} noise it is {slope.mean():.2f} ± {slope.std():.2f}.")
    plot(x, y, posteriors, options.output / "robust_regression.png")


if __name__ == "__main__":
    numpyro.enable_x64()
    main()
