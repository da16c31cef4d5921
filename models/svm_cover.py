"""Cover's theorem: the more dimensions, the likelier that random labels can be separated.

Of the 2ⁿ ways to label n points in general position in d dimensions, a hyperplane with an
intercept separates 2 Σₖ C(n − 1, k), with k from 0 to d. That is half of them at n = 2(d + 1).
"""

import argparse
from math import comb
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from langevin_ppl import InputError
from langevin_ppl.svm import DualSVC


def cover_probability(points, dimensions):
    return sum(comb(points - 1, k) for k in range(dimensions + 1)) / 2 ** (points - 1)


def is_separable(X, y):
    if len(set(y)) == 1:
        return True
    try:
        DualSVC(kernel="linear", C=np.inf).fit(X, y)
    except InputError:
        return False
    return True


def main(output, quick):
    rng = np.random.default_rng(0)
    trials, all_dimensions = (40, [3]) if quick else (100, [3, 15])
    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    ax = figure.subplots()
    print("dimensions  points  measured  formula")
    for d in all_dimensions:
        sizes = np.array([1.5, 2, 3] if quick else [1, 1.5, 1.75, 2, 2.25, 2.5, 3, 4]) * (d + 1)
        measured = []
        for n in sizes.astype(int).tolist():
            draws = [(rng.normal(size=(n, d)), rng.integers(2, size=n)) for _ in range(trials)]
            measured.append(np.mean([is_separable(X, y) for X, y in draws]))
            print(f"{d:10}  {n:6}  {measured[-1]:8.3f}  {cover_probability(n, d):7.3f}")
        every = range(d + 1, 4 * (d + 1) + 1)
        formula = [cover_probability(n, d) for n in every]
        (curve,) = ax.plot(np.array(every) / (d + 1), formula, label=f"formula, d = {d}")
        shares = np.array(measured)
        bars = 2 * np.sqrt(shares * (1 - shares) / trials)
        label = f"measured ± 2 SE, d = {d}"
        ax.errorbar(sizes / (d + 1), shares, bars, fmt="o", color=curve.get_color(), label=label)
    ax.set(title="Cover's theorem", xlabel="points / (d + 1)", ylabel="share separable")
    ax.legend()
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "svm_cover.png", dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    parser.add_argument("--quick", action="store_true", help="fewer points and trials")
    main(**vars(parser.parse_args()))
