"""Large data: a logistic regression on 500,000 rows, sampled from small batches.

A full gradient reads every row. SGLD reads a fresh batch at each step instead, and chooses the
batch and the step so that the noise hardly widens the posterior. The model needs only a plate
around its rows. The data are simulated, so the answer can be held against the truth.

    python models/large_data_sgld.py
    langevin-ppl sample models/large_data_sgld.py:model --data models/large_data_sgld.py:data \\
        --sampler sgld
"""

import argparse
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist

from langevin_ppl import sample_posterior

INTERCEPT = -1.0
SLOPES = np.linspace(-0.8, 0.8, 10)


def model(X, y=None):
    intercept = numpyro.sample("intercept", dist.Normal(0, 5))
    slopes = numpyro.sample("slopes", dist.Normal(0, 1).expand([X.shape[1]]).to_event(1))
    with numpyro.plate("rows", X.shape[0]):
        numpyro.sample("y", dist.Bernoulli(logits=intercept + X @ slopes), obs=y)


def data(rows=500_000):
    """Predictors that share a common factor, and outcomes of which about a third are 1."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, len(SLOPES))) + rng.normal(size=(rows, 1))
    return {"X": X, "y": rng.binomial(1, 1 / (1 + np.exp(-INTERCEPT - X @ SLOPES)))}


def plot(errors, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.axhline(0, color="0.6")
    axes.errorbar(range(len(SLOPES)), errors.mean(axis=0), yerr=2 * errors.std(axis=0), fmt="o")
    axes.set(xlabel="Slope", ylabel="Posterior minus truth, ± two SDs", xticks=range(len(SLOPES)))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    parser.add_argument("--quick", action="store_true", help="use 20,000 rows")
    options = parser.parse_args()

    table = data(20_000) if options.quick else data()
    posterior = sample_posterior(model, model_kwargs=table, sampler="sgld")
    print(posterior)
    print(f"\nEach step read {posterior.settings['batch_size']:,} of {len(table['y']):,} rows.")

    errors = posterior.samples["slopes"].reshape(-1, len(SLOPES)) - SLOPES
    distance = np.abs(errors.mean(axis=0) / errors.std(axis=0))
    print(f"The true slopes are all within {distance.max():.1f} posterior SDs of their means.")
    plot(errors, options.output / "large_data_sgld.png")


if __name__ == "__main__":
    # Sums over so many rows lose too many digits in float32.
    numpyro.enable_x64()
    main()
