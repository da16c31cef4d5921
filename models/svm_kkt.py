"""The KKT conditions on the smallest example: minimise x₁² + x₂² under two linear constraints.

At the optimum (1, 1), the gradient (2, 2) is 2 times the normal of the active constraint. The other
constraint has room to spare, so its multiplier is 0, as is that of a point outside an SVM's margin.
"""

import argparse
from pathlib import Path

import cvxpy as cp
import numpy as np
from matplotlib.figure import Figure

from langevin_ppl.svm import check_kkt


def main(output):
    x1, x2 = cp.Variable(name="x1"), cp.Variable(name="x2")
    problem = cp.Problem(cp.Minimize(x1**2 + x2**2), [x1 + x2 >= 2, x1 - x2 <= 1])
    report = check_kkt(problem)
    print(report)

    figure = Figure(figsize=(5, 5), layout="constrained")
    ax = figure.subplots()
    ticks = np.linspace(-1, 3, 201)
    across, up = np.meshgrid(ticks, ticks)
    ax.contour(across, up, across**2 + up**2, levels=[0.5, 2, 4.5, 8], colors="0.7")
    ax.fill_between(ticks, np.maximum(2 - ticks, ticks - 1), 3, alpha=0.15, label="feasible")
    lines = {"x₁ + x₂ ≥ 2": 2 - ticks, "x₁ − x₂ ≤ 1": ticks - 1}
    for (name, line), multiplier in zip(lines.items(), report.multipliers, strict=True):
        ax.plot(ticks, line, label=f"{name}, multiplier {multiplier:.2f}")
    ax.plot(report.point["x1"], report.point["x2"], "ko", label="optimum")
    ax.set(title="Minimise x₁² + x₂²", xlabel="x₁", ylabel="x₂", ylim=(-1, 3), aspect="equal")
    ax.legend(loc="upper right")
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "svm_kkt.png", dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    main(parser.parse_args().output)
