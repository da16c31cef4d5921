"""DualSVC against libsvm on the three jobs that suit libsvm best, in CPU seconds.

The two take turns in one process, so that other load on the machine slows both alike.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from langevin_ppl.svm import DualSVC

GRID = {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [0.001, 0.01, 0.1, 1]}


def searched(svc):
    return GridSearchCV(Pipeline([("scale", StandardScaler()), ("svc", svc)]), GRID)


def jobs(share):
    """Each job's name, its data, and the estimator that it makes of a classifier."""
    rows = round(5000 * share)
    noise = np.random.default_rng(0).normal(size=(rows, 3))
    labels = np.random.default_rng(1).random(rows) < 0.2
    moons = make_moons(4 * rows, noise=0.1, random_state=0)
    yield f"Clean moons, {4 * rows:,} rows", moons, lambda svc: svc
    yield f"Random labels, {rows:,} rows", (noise, labels), lambda svc: svc
    if share == 1:
        yield "Grid search on breast cancer, 81 fits", load_breast_cancer(return_X_y=True), searched


def table_row(name, data, wrap, repeats):
    seconds, predictions = np.empty((repeats + 1, 2)), {}
    for turn in range(repeats + 1):
        for side, classifier in enumerate((DualSVC, SVC)):
            start = time.process_time()
            model = wrap(classifier()).fit(*data)
            seconds[turn, side] = time.process_time() - start
            predictions[side] = model.predict(data[0][:2000])
    # The first turn pays for imports and for CVXPY's compilation.
    first, later = seconds[0], seconds[1:]
    ours, peer = np.median(later, axis=0)
    ratios = later[:, 0] / later[:, 1]
    return (
        f"| {name} | {ours:.3g} | {peer:.3g} | {np.median(ratios):.2f} ({ratios.min():.2f} to "
        f"{ratios.max():.2f}) | {first[0] / first[1]:.2f} "
        f"| {np.mean(predictions[0] == predictions[1]):.2%} |"
    )


def main(output, quick):
    lines = [
        "| Job | Ours (s) | libsvm (s) | Ratio: median (range) | First turn | Same predictions |",
        "|---|" + "---:|" * 5,
        *(table_row(*job, repeats=1 if quick else 5) for job in jobs(0.1 if quick else 1)),
    ]
    if hasattr(os, "getloadavg"):
        lines.append(f"\nLoad average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    print(*lines, sep="\n")
    output.mkdir(parents=True, exist_ok=True)
    (output / "svm_race.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    parser.add_argument("--quick", action="store_true", help="two small jobs")
    arguments = parser.parse_args()
    main(arguments.output, arguments.quick)
