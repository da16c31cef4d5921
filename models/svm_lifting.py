"""Lifting: points that no threshold separates on a line are separated by a line in the plane.

The kernel trick reaches the same answer without ever computing the lifted points.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from langevin_ppl import InputError
from langevin_ppl.svm import DualSVC, lift, plot_boundary, rbf_features


def lifted_kernel(A, B):
    """The product of (x, x²) and (z, z²), from x and z alone."""
    return A @ B.T + (A @ B.T) ** 2


def main(output):
    x = np.array([-3, -2.5, -2, -1, -0.4, 0.3, 1, 2.2, 2.6, 3])[:, None]
    y = np.where(np.abs(x[:, 0]) < 1.5, "inner", "outer")
    try:
        DualSVC(kernel="linear", C=np.inf).fit(x, y)
    except InputError as error:
        print(f"On the line: {error}\n")

    lifted = DualSVC(kernel="linear", C=np.inf).fit(lift(x), y)
    print(f"Lifted to (x, x²): {lifted.certificate_}\n")
    trick = DualSVC(kernel=lifted_kernel, C=np.inf).fit(x, y)
    print(f"Dual value with the kernel alone: {trick.certificate_.dual:.10g}")

    # The RBF kernel lifts into infinitely many dimensions, of which the first few soon suffice.
    degrees = np.arange(0, 31, 2)
    exact = np.exp(-0.25 * (x - x.T) ** 2)
    maps = [rbf_features(x, gamma=0.25, degree=degree) for degree in degrees]
    errors = [np.abs(features @ features.T - exact).max() for features in maps]
    print(f"Error of the RBF series at degree {degrees[-1]}: {errors[-1]:.0e}")

    figure = Figure(figsize=(13, 3.8), layout="constrained")
    line, plane, series = figure.subplots(1, 3)
    for label in lifted.classes_:
        line.plot(x[y == label], 0 * x[y == label], "o")
    line.set(title="No threshold separates them", xlabel="x", yticks=[])
    plot_boundary(lifted, lift(x), y, feature_names=["x", "x²"], ax=plane)
    plane.set(title="After x → (x, x²), a line does")
    series.semilogy(degrees, errors, "o-")
    series.set(title="A series for the RBF kernel", xlabel="degree", ylabel="largest error")
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "svm_lifting.png", dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    main(parser.parse_args().output)
