"""SGD's time per step as the data grow, and where its total cost overtakes gradient descent's.

The problem is ridge-logistic regression with 20 features in float32. Costs are those of reaching
a gap of 10⁻⁴ in the mean loss from w = 0; compilation and the measuring of L and μ, which both
methods share, are left out. Exits 1 if a step at the largest n takes over 3 times one at 10⁴.
"""

import argparse
import sys
import time

import jax
import numpy as np
import pandas as pd

from langevin_ppl.optimize import (
    Objective,
    curvature,
    gradient_descent,
    stochastic_gradient_descent,
)
from langevin_ppl.optimize.search.oracle import Oracle
from langevin_ppl.optimize.textbook.batching import Batcher
from langevin_ppl.optimize.textbook.descent import run_block
from langevin_ppl.optimize.textbook.loops import Limits
from langevin_ppl.optimize.textbook.run import first_within

FEATURES, L2, GAP, BATCH, SEEDS = 20, 0.01, 1e-4, 32, 3


def problem(n):
    random = np.random.default_rng(0)
    X = random.standard_normal((n, FEATURES), np.float32) * np.float32(
        np.linspace(0.5, 2, FEATURES)
    )
    y = np.sign(X @ np.full(FEATURES, 0.25, np.float32) + random.logistic(size=n)).astype(X.dtype)

    def loss(w, x, label):
        return jax.nn.softplus(-label * (x @ w))

    return Objective.from_loss(loss, X, y, initial=np.zeros(FEATURES), l2=L2)


def least_seconds(work, repeats):
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def sgd_step_seconds(objective, batch_size, repeats):
    """The loop that stochastic_gradient_descent runs, the drawing of rows included."""
    batcher = Batcher(objective, batch_size, None, 0)
    sizes = np.full(batcher.block, 1e-3)
    seconds = least_seconds(lambda: batcher.steps(None, np.zeros(FEATURES), sizes, sizes), repeats)
    return seconds / batcher.block


def gd_step_seconds(objective, repeats):
    oracle = Oracle(objective.function, objective.density)
    start, steps = oracle.at(np.zeros(FEATURES)), int(np.clip(2e6 / objective.num_rows, 2, 1000))
    limits, sizes = Limits(steps, -1, np.inf, False), np.array([1e-3])
    return least_seconds(lambda: run_block(oracle, None, start, sizes, limits), repeats) / steps


def measure(n, repeats):
    objective = problem(n)
    constants = curvature(objective)
    gd = gradient_descent(objective, curvature=constants, tolerance=GAP / 10)
    lowest = gd.objective - gd.history["gap"].iloc[-1]
    sgd_steps = []
    for seed in range(SEEDS):
        history = stochastic_gradient_descent(
            objective,
            batch_size=BATCH,
            step_size="decay",
            average=True,
            num_steps=50_000,
            num_records=50,
            curvature=constants,
            measure_gap=False,
            seed=seed,
        ).history
        sgd_steps.append(first_within(history.assign(gap=history["objective"] - lowest), GAP)[0])
    steps, gd_steps = np.median(sgd_steps), first_within(gd.history, GAP)[0]
    per_step, gd_per_step = (
        sgd_step_seconds(objective, BATCH, repeats),
        gd_step_seconds(objective, 3),
    )
    return {
        "SGD µs/step, batch 1": 1e6 * sgd_step_seconds(objective, 1, repeats),
        f"SGD µs/step, batch {BATCH}": 1e6 * per_step,
        "GD µs/step": 1e6 * gd_per_step,
        "SGD example gradients": steps * BATCH,
        "GD example gradients": gd_steps * n,
        "SGD ms": 1e3 * steps * per_step,
        "GD ms": 1e3 * gd_steps * gd_per_step,
    }


def crossing(table, cost):
    """The n at which SGD becomes the cheaper, interpolated on logarithmic scales."""
    lead = np.log(table[f"GD {cost}"] / table[f"SGD {cost}"]).to_numpy()
    n = np.exp(np.interp(0, np.maximum.accumulate(lead), np.log(table.index), np.nan, np.nan))
    return f"n ≈ {float(f'{n:.2g}'):,.0f}" if np.isfinite(n) else "an n outside this range"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one small size, as a smoke test")
    quick = parser.parse_args(arguments).quick
    sizes = [10**4] if quick else [10**3, 10**4, 10**5, 10**6]
    table = pd.DataFrame({n: measure(n, 2 if quick else 15) for n in sizes}).T
    print("| n | " + " | ".join(table) + " |\n" + "|--:" * (len(table.columns) + 1) + "|")
    for n, row in table.iterrows():
        print(f"| {n:,} | " + " | ".join(f"{x:,.{0 if x >= 100 else 1}f}" for x in row) + " |")
    growth = (table.iloc[-1] / table.loc[10**4]).iloc[:2]
    print(
        f"\nFrom n = 10,000 to {sizes[-1]:,} an SGD step takes {growth.iloc[0]:.2f} times as long "
        f"with batches of 1 and {growth.iloc[1]:.2f} times with batches of {BATCH}. SGD overtakes "
        f"GD at {crossing(table, 'example gradients')} in example gradients and at "
        f"{crossing(table, 'ms')} in time."
    )
    return 0 if (growth <= 3).all() else 1


if __name__ == "__main__":
    sys.exit(main())
