"""Gradient descent against SGD on ridge regression as n grows, with their bounds drawn in.

GD needs κ log(1/ε) steps of n example gradients each. SGD needs about κσ²/με more steps, but
neither their number nor their cost depends on n, so it wins once n is large enough.
"""

import jax
import numpy as np
from study import arguments, save_picture, two_panels

from langevin_ppl.optimize import Objective, gradient_descent, stochastic_gradient_descent

SCALES = np.array([1.0, 1.2, 1.5, 2.0])
GAP, BATCH = 0.002, 8


def ridge(rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, len(SCALES))) * SCALES
    y = X @ np.full(len(SCALES), 0.3) + random.normal(size=rows)
    return Objective.from_loss(
        lambda w, x, y: (x @ w - y) ** 2 / 2, X, y, initial=np.zeros(len(SCALES)), l2=0.1
    )


def main():
    options = arguments(__doc__)
    sizes = [100, 100_000] if options.quick else [100, 1000, 10_000, 100_000, 1_000_000]
    print("| Rows | GD: example gradients | Bound | SGD: example gradients | Order of its bound |")
    print("|---|---|---|---|---|")
    costs = []
    for rows in sizes:
        with jax.enable_x64(True):
            objective = ridge(rows)
            gd = gradient_descent(objective, tolerance=GAP)
            sgd = stochastic_gradient_descent(
                objective, batch_size=BATCH, tolerance=GAP, curvature=gd.curvature, num_records=60
            )
        costs.append(
            [x for run in (gd, sgd) for x in run.guarantees.iloc[-1][["achieved", "bound"]]]
        )
        print(f"| {rows} | " + " | ".join(f"{x:.0f}" for x in costs[-1]) + " |")

    figure, (course, growth) = two_panels()
    for name, run, colour, totals in zip(
        ("GD", "SGD"), (gd, sgd), ("C0", "C1"), np.split(np.array(costs), 2, axis=1), strict=True
    ):
        history = run.history.iloc[1:].set_index("example_gradients")
        course.loglog(history["gap"], ".-", color=colour, label=name)
        course.loglog(history["gap_bound"], "--", color=colour, label=f"{name} bound")
        growth.loglog(sizes, totals[:, 0], "o-", color=colour, label=name)
        growth.loglog(sizes, totals[:, 1], "--", color=colour, label=f"{name} complexity")
    course.axhline(GAP, color="k", linestyle=":", label="ε")
    course.set(xlabel="example gradients", ylabel="gap", title=f"One run each at n = {sizes[-1]:,}")
    growth.set(xlabel="n", ylabel="example gradients", title=f"Cost of a gap of ε = {GAP}")
    course.legend()
    growth.legend()
    save_picture(figure, options.output, "gd_against_sgd.png")


if __name__ == "__main__":
    main()
