"""Partial pooling: did coaching raise test scores at eight schools?

Each school ran its own experiment and reported an effect with a standard error (Rubin, 1981).
School A's 28 points look impressive, but how much of that is luck? Letting the schools share a
population pulls every estimate towards the others, by as much as the data call for.

    python models/hierarchical.py
    langevin-ppl sample models/hierarchical.py:model --data models/hierarchical.py:data
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist

from langevin_ppl import LangevinWarning, sample_posterior

SCHOOLS = list("ABCDEFGH")
data = {
    "effect": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    "standard_error": np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
}


def model(standard_error, effect=None):
    """As tau shrinks, theta is squeezed into a narrow funnel, which reparameterisation undoes."""
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", len(standard_error)):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("effect", dist.Normal(theta, standard_error), obs=effect)


def plot(theta, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(SCHOOLS))
    axes.errorbar(data["effect"], rows - 0.15, xerr=data["standard_error"], fmt="o", color="0.6")
    axes.errorbar(theta.mean(axis=0), rows + 0.15, xerr=theta.std(axis=0), fmt="o")
    axes.set_yticks(rows, SCHOOLS)
    axes.invert_yaxis()
    axes.set(xlabel="Effect of coaching in points, ± one SD", ylabel="School")
    figure.legend(["Each school alone", "Partially pooled"], loc="outside upper center", ncols=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    parser.add_argument("--quick", action="store_true", help="make only the default run")
    options = parser.parse_args()

    if not options.quick:
        # No one step size suits both the mouth and the neck of a funnel. Expect a verdict that
        # says so.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LangevinWarning)
            funnel = sample_posterior(
                model, model_kwargs=data, sampler="langevin", reparameterize=False
            )
        verdict = "trusted" if funnel.diagnosis.ok else "not trusted"
        cost = f"{funnel.gradient_evaluations:,} gradients"
        print(f"Without reparameterisation, it took {cost} and is {verdict}.")
        print(*(f"- {problem}" for problem in funnel.diagnosis.problems), "", sep="\n")

    posterior = sample_posterior(model, model_kwargs=data)
    print(f"By default:\n{posterior}")

    theta = posterior.samples["theta"].reshape(-1, len(SCHOOLS))
    best = np.mean(theta.argmax(axis=1) == 0)
    print(f"\nSchool A's 28 points shrink to {theta[:, 0].mean():.1f} ± {theta[:, 0].std():.1f}.")
    print(f"The probability that its coaching is the best of the eight is {best:.0%}.")
    plot(theta, options.output / "hierarchical.png")


if __name__ == "__main__":
    numpyro.enable_x64()
    main()
