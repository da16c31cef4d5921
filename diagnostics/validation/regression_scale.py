"""Time and peak memory of a Gaussian `regress` on 100,000 and 1,000,000 rows by 20 columns.

Each size runs in a fresh process, with compilation counted. Memory is the peak above the same
process after its imports, and includes the user's data frame and the compiler.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from harness import check, conclude, count, print_table
from measure import peak_memory

NUM_COLUMNS = 20


def run(num_rows: int) -> dict[str, float]:
    from langevin_ppl import regress

    imported = peak_memory()
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.normal(10 * j, 1 + j, num_rows) for j in range(NUM_COLUMNS - 1)}
    y = sum(columns.values()) + rng.normal(size=num_rows)
    table = pd.DataFrame({**columns, "y": y}, copy=False)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        fit = regress("y ~ .", table, progress_bar=False)
        seconds.append(time.perf_counter() - start)
        summary, ok = fit.summary().drop(["Intercept", "sigma"]), fit.posterior.diagnosis.ok
        del fit
    design = num_rows * NUM_COLUMNS * 8 / 1e6
    return {
        "rows": num_rows,
        "first call, s": seconds[0],
        "second call, s": seconds[1],
        "design, MB": design,
        "peak above imports, MB": (peak_memory() - imported) / 1e6,
        "right": bool(ok and ((summary["mean"] - 1).abs() < 5 * summary["sd"]).all()),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=count, default=1_000_000, help="the larger size")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here")
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        small, large = runs = list(pool.map(run, (options.rows // 10, options.rows)))
    print_table(runs)
    memory = large["peak above imports, MB"] / large["design, MB"]
    checks = [check("Peak memory over the design matrix", memory, "under 4", memory < 4)]
    for call in ("first call", "second call"):
        ratio = large[f"{call}, s"] / small[f"{call}, s"]
        checks.append(check(f"Time for ten times the rows, {call}", ratio, "10", ratio <= 10))
    right = small["right"] and large["right"]
    checks.append(check("Trusted, and the true slopes recovered", right, "True", right))
    return conclude(checks, runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
