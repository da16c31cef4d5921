"""A multilevel model with a group index and predictors, written as a textbook would write it.

Simulated pupils sit in 40 schools of very different sizes. Each school has its own intercept,
which depends on its funding, and all share one slope for hours of study. Warm-up finds this
structure and reparameterises it school by school, so there is no non-centred form to write.

    python models/multilevel.py
    langevin-ppl sample models/multilevel.py:model --data models/multilevel.py:data
"""

import argparse
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist

from langevin_ppl import sample_posterior

SCHOOLS = 40
rng = np.random.default_rng(0)
pupils = np.ceil(rng.lognormal(1.8, 1.0, SCHOOLS)).astype(int)
funding, school = rng.normal(size=SCHOOLS), np.repeat(np.arange(SCHOOLS), pupils)
true_intercepts, hours = rng.normal(50 + 3 * funding, 4), rng.normal(size=len(school))
data = {
    "funding": funding,
    "school": school,
    "hours": hours,
    "score": rng.normal(true_intercepts[school] + 2 * hours, 10),
}


def model(funding, school, hours, score=None):
    average = numpyro.sample("average", dist.Normal(50, 20))
    per_funding = numpyro.sample("per_funding", dist.Normal(0, 10))
    per_hour = numpyro.sample("per_hour", dist.Normal(0, 10))
    tau = numpyro.sample("tau", dist.HalfNormal(10))
    sigma = numpyro.sample("sigma", dist.HalfNormal(20))
    with numpyro.plate("schools", len(funding)):
        intercept = numpyro.sample("intercept", dist.Normal(average + per_funding * funding, tau))
    with numpyro.plate("pupils", len(school)):
        numpyro.sample("score", dist.Normal(intercept[school] + per_hour * hours, sigma), obs=score)


def plot(alone, pooled, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes, by_size = figure.subplots(), np.argsort(pupils)
    places = np.argsort(by_size)
    axes.vlines(places, alone, pooled, color="0.8", zorder=0)
    axes.scatter(places, alone, color="0.6", label="Each school alone")
    axes.scatter(places, pooled, label="Partially pooled")
    axes.set_xticks(range(0, SCHOOLS, 3), pupils[by_size][::3])
    axes.set(xlabel="Schools, by their number of pupils", ylabel="Intercept, in points")
    figure.legend(loc="outside upper center", ncols=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    parser.add_argument("--quick", action="store_true", help="take fewer draws")
    options = parser.parse_args()

    posterior = sample_posterior(
        model, model_kwargs=data, target_ess=500 if options.quick else 2000
    )
    print(posterior)
    pooled = posterior.samples["intercept"].mean(axis=(0, 1))
    alone = (
        np.bincount(school, data["score"] - posterior.samples["per_hour"].mean() * hours) / pupils
    )
    for name, estimate in (("Each school alone", alone), ("Partial pooling", pooled)):
        error = np.sqrt(np.mean((estimate - true_intercepts) ** 2))
        print(f"{name} misses the true intercepts by {error:.1f} points.")
    plot(alone, pooled, options.output / "multilevel.png")


if __name__ == "__main__":
    numpyro.enable_x64()
    main()
