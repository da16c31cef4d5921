"""False alarms and misses of the verdict, on simulated chains whose marginals are known exactly.

Four stationary AR(1) chains are mapped onto each distribution, so any alarm on a light tail is
false, and a run is wrong only by Monte Carlo error.
"""

import argparse

import numpy as np
from scipy import signal, special, stats

from langevin_ppl import diagnose

RHO = 1 / 3  # Two draws are worth one.
CASES = [
    ("Normal", stats.norm(), 3, 1000, 400),
    ("Normal", stats.norm(), 100, 1000, 60),
    ("Normal", stats.norm(), 5000, 1000, 3),
    ("Normal", stats.norm(), 3, 4000, 400),
    ("Exponential", stats.expon(), 10, 1000, 200),
    ("Exponential", stats.expon(), 10, 4000, 100),
    ("Log-normal(0.5)", stats.lognorm(0.5), 1, 4000, 400),
    ("Gamma(0.5)", stats.gamma(0.5), 1, 4000, 400),
    ("Student t(5)", stats.t(5), 1, 4000, 400),
    ("Student t(3)", stats.t(3), 1, 4000, 400),
    ("Log-normal(1)", stats.lognorm(1), 1, 4000, 400),
]


def simulate(distribution, scalars, ess, rng):
    noise = rng.standard_normal((4, ess // 2, scalars))
    noise[:, 1:] *= np.sqrt(1 - RHO**2)
    grid = np.linspace(-6.5, 6.5, 1001)
    normal = signal.lfilter([1], [1, -RHO], noise, axis=1)
    return np.interp(normal, grid, distribution.ppf(special.ndtr(grid)))


def is_wrong(table, distribution):
    shift = (table["mean"] - distribution.mean()) / distribution.std()
    return not ((shift.abs() <= 0.1) & ((table["sd"] / distribution.std() - 1).abs() <= 0.1)).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fortieth of the runs")
    quick = parser.parse_args().quick
    print("| Marginal | Scalars | ESS | Runs | Not ok | Off by 0.1 SD or 10% | Off and ok |")
    print("|---|---|---|---|---|---|---|")
    for name, distribution, scalars, ess, runs in CASES:
        rng = np.random.default_rng(0)
        ok, wrong = np.zeros((2, runs // 40 if quick else runs), dtype=bool)
        for run in range(len(ok)):
            diagnosis = diagnose({"x": simulate(distribution, scalars, ess, rng)})
            ok[run], wrong[run] = diagnosis.ok, is_wrong(diagnosis.table, distribution)
        # The accuracy limits are promised only from an ESS of 4,000.
        errors = f"{wrong.sum()} | {(wrong & ok).sum()}" if ess >= 4000 else "- | -"
        print(
            f"| {name} | {scalars:,} | {ess:,} | {len(ok)} | {(~ok).sum()} | {errors} |", flush=True
        )


if __name__ == "__main__":
    main()
