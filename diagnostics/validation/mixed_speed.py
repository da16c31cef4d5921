"""Whole fits of mixed models: against Bambi, against lme4, and on up to a million rows.

Each fit has a fresh process. Its clock counts CPU seconds, starts after the imports, and includes
compilation and the diagnosis. Bambi runs with its defaults, after one fit that warms its
cache of compiled code. The ESS is the least bulk or tail ESS of the coefficients, SDs and
correlations. Bambi needs the `peers` extra, and lme4 an Rscript that has it.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mixed_tables import CASES, table

RACED = ("sleepstudy", "cbpp", "grouseticks")
ROWS_IN_A_GROUP = 20
LME4 = """suppressMessages(library(lme4))
cat(sum(system.time(lmer({}, InstEval))[c("user.self", "sys.self")]))"""


def ours(formula: str, family: str, data: pd.DataFrame) -> dict[str, Any]:
    import arviz_stats.base  # noqa: F401 (Bambi's imports include ArviZ too.)

    from langevin_ppl import regress

    start = time.process_time()
    fit = regress(formula, data, family=family, progress_bar=False)
    seconds, diagnosis = time.process_time() - start, fit.posterior.diagnosis
    from measure import peak_memory

    return {
        "seconds": seconds,
        "ess": diagnosis.ess,
        "trusted": diagnosis.ok,
        "GB": peak_memory() / 1e9,
    }


def bambi(formula: str, family: str, data: pd.DataFrame) -> dict[str, Any]:
    import arviz
    import bambi

    formula = re.sub(r"cbind\((\w+), (\w+) - \1\)", r"p(\1, \2)", formula)
    start = time.process_time()
    # One core, so that its CPU seconds are those of this process.
    options = {"chains": 4, "cores": 1, "progressbar": False, "random_seed": 0}
    summary = arviz.summary(bambi.Model(formula, data, family=family).fit(**options))
    seconds = time.process_time() - start
    common = summary[[not re.search(r"\|\w+\[", name) for name in summary.index]]
    return {"seconds": seconds, "ess": float(common[["ess_bulk", "ess_tail"]].min().min())}


def simulated(rows: int, family: str) -> pd.DataFrame:
    rng, count = np.random.default_rng(0), rows // ROWS_IN_A_GROUP
    g, x = rng.integers(0, count, rows), rng.normal(size=rows)
    eta = 0.5 * x + rng.normal(0, 0.7, count)[g]
    y = rng.normal(eta) if family == "gaussian" else (rng.logistic(eta) > 0).astype(int)
    return pd.DataFrame({"y": y, "x": x, "g": g})


def measured(
    python: str, who: str, formula: str, family: str, data: pd.DataFrame
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "table.csv"), index=False)
        command = [python, __file__, "--one", who, formula, family, str(path)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    run = json.loads(output.splitlines()[-1])
    print(who, formula, run, file=sys.stderr, flush=True)
    return run


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["bambi", "lme4", "size"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--bambi-python", default=sys.executable, metavar="FILE")
    parser.add_argument("--rscript", default=shutil.which("Rscript"), metavar="FILE")
    parser.add_argument("--rows", type=int, default=1_000_000, help="the larger size")
    parser.add_argument("--family", choices=["gaussian", "bernoulli"], default="gaussian")
    parser.add_argument("--formula", default="y ~ x + (1 | g)", help="for the sizes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here")
    parser.add_argument("--one", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.one:
        who, formula, family, path = options.one
        print(json.dumps({"ours": ours, "bambi": bambi}[who](formula, family, pd.read_csv(path))))
        return 0
    if "lme4" in options.only and not options.rscript:
        parser.error("No Rscript was found. Give --rscript, or leave lme4 out with --only.")
    from harness import check, conclude, print_table

    runs, checks = [], []

    def run(name: str, who: str, formula: str, family: str, data: pd.DataFrame) -> dict[str, Any]:
        python = options.bambi_python if who == "bambi" else sys.executable
        blank = {"seconds": np.nan, "ess": np.nan, "trusted": "–", "GB": np.nan}
        runs.append(
            {"table": name, "by": who, **blank, **measured(python, who, formula, family, data)}
        )
        return runs[-1]

    if "bambi" in options.only:
        measured(options.bambi_python, "bambi", *CASES["cbpp"], table("cbpp"))
        ratios = []
        for name in RACED:
            own, peer = (run(name, who, *CASES[name], table(name)) for who in ("ours", "bambi"))
            ratios.append(own["ess"] / own["seconds"] * peer["seconds"] / peer["ess"])
        ratio = statistics.median(ratios)
        checks.append(
            check("Effective draws a second over Bambi's, median", ratio, "5", ratio >= 5)
        )
    if "lme4" in options.only:
        own = run("InstEval", "ours", *CASES["InstEval"], table("InstEval"))
        command = [options.rscript, "-e", LME4.format(CASES["InstEval"].formula)]
        # Its threads of linear algebra would spin, and be counted as work.
        alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        seconds = float(subprocess.run(command, capture_output=True, check=True, env=alone).stdout)
        runs.append(
            {**own, "by": "lme4", "seconds": seconds, "ess": np.nan, "trusted": "–", "GB": np.nan}
        )
        ratio = own["seconds"] / seconds
        checks.append(check("InstEval: time over lme4's", ratio, "5", ratio <= 5))
        checks.append(check("InstEval: peak memory, GB", own["GB"], "2", own["GB"] < 2))
    if "size" in options.only:
        small, large = (
            run(
                f"{rows:,} rows",
                "ours",
                options.formula,
                options.family,
                simulated(rows, options.family),
            )
            for rows in (options.rows // 10, options.rows)
        )
        ratio = large["seconds"] / small["seconds"]
        checks.append(check("Time for ten times the rows and groups", ratio, "15", ratio <= 15))
        checks.append(check("Their peak memory, GB", large["GB"], "4", large["GB"] < 4))
    trusted = all(each["trusted"] for each in runs)
    checks.append(check("All trusted", trusted, "True", trusted))
    print_table(runs)
    return conclude(checks, runs, options.json)


if __name__ == "__main__":
    sys.exit(main())
