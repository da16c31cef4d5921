"""DualSVC beside scikit-learn's SVC (libsvm): CPU time, peak memory and agreement, by size.

Each fit runs with default settings in a fresh process, after a small fit that warms it up.
"""

import argparse
import json
import platform
import resource
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification, make_moons

DATA = {
    "20 features": lambda n: make_classification(n, 20, random_state=0),
    "moons": lambda n: make_moons(n, noise=0.25, random_state=0),
    "clean moons": lambda n: make_moons(n, noise=0.1, random_state=0),
    "random labels": lambda n: (
        np.random.default_rng(0).normal(size=(n, 3)),
        np.random.default_rng(1).random(n) < 0.2,
    ),
}
CASES = [
    ("rbf", "20 features", (500, 5_000, 20_000, 50_000)),
    ("rbf", "moons", (500, 5_000, 20_000, 50_000)),
    ("rbf", "clean moons", (20_000, 50_000)),
    ("rbf", "random labels", (5_000,)),
    ("linear", "20 features", (500, 5_000, 20_000, 50_000)),
    ("linear", "moons", (20_000,)),
]
# libsvm is stopped after this many CPU seconds, and the table then says so.
LIMITS = {"rbf": 20, "linear": 15}
TEST_ROWS = 2000


def fit_once(library, kernel, data, rows):
    if library == "ours":
        from langevin_ppl.svm import DualSVC as Classifier
    else:
        from sklearn.svm import SVC as Classifier

    X, y = DATA[data](rows + TEST_ROWS)
    Classifier(kernel=kernel).fit(X[:100], y[:100])
    if library == "libsvm":
        signal.setitimer(signal.ITIMER_PROF, LIMITS[kernel])
    start = time.process_time()
    model = Classifier(kernel=kernel).fit(X[:rows], y[:rows])
    seconds = time.process_time() - start
    signal.setitimer(signal.ITIMER_PROF, 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": seconds,
        "megabytes": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
        "predictions": model.predict(X[rows:]).tolist(),
        "gap": model.certificate_.relative_gap if library == "ours" else None,
    }


def in_fresh_process(*case):
    """Return the measurements, or None if the fit ran into its time limit."""
    command = [sys.executable, __file__, "--fit", json.dumps(case)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode == -signal.SIGPROF:
        return None
    done.check_returncode()
    return json.loads(done.stdout)


def table_row(kernel, data, rows):
    ours, peer = (in_fresh_process(library, kernel, data, rows) for library in ("ours", "libsvm"))
    if peer is None:
        limit = LIMITS[kernel]
        times, memory, same = [f"stopped at {limit}", f"< {ours['seconds'] / limit:.2g}"], "", ""
    else:
        times = [f"{peer['seconds']:.3g}", f"{ours['seconds'] / peer['seconds']:.2f}"]
        memory = f"{peer['megabytes']:.0f}"
        same = f"{np.mean(np.equal(ours['predictions'], peer['predictions'])):.2%}"
    cells = [kernel, data, f"{rows:,}", f"{ours['seconds']:.3g}", *times]
    cells += [f"{ours['megabytes']:.0f}", memory, f"{ours['gap']:.0e}", same]
    return f"| {' | '.join(cells)} |"


def main(output, quick):
    lines = [
        "| Kernel | Data | Rows | Ours (s) | libsvm (s) | Time, ours / libsvm | Ours (MB) "
        "| libsvm (MB) | Our gap | Same predictions |",
        "|---|---|" + "---:|" * 8,
    ]
    print(*lines, sep="\n")
    for kernel, data, sizes in [("rbf", "moons", (500,))] if quick else CASES:
        for rows in sizes:
            lines.append(table_row(kernel, data, rows))
            print(lines[-1], flush=True)
    versions = ", ".join(f"{name} {version(name)}" for name in ("cvxpy", "scikit-learn", "numpy"))
    lines.append(f"\n{platform.machine()}, Python {platform.python_version()}, {versions}.")
    print(lines[-1])
    output.mkdir(parents=True, exist_ok=True)
    (output / "svm_speed.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
    parser.add_argument("--quick", action="store_true", help="one small case")
    parser.add_argument("--fit", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fit:
        print(json.dumps(fit_once(*json.loads(arguments.fit))))
    else:
        main(arguments.output, arguments.quick)
