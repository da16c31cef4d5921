"""Times of the SVM, SGD, the whole command and many small fits. Each returns rows of a table."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from numpyro.infer import NUTS
from numpyro.infer.reparam import LocScaleReparam
from sklearn import datasets
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import calibration
from benchmarks.jobs import Record
from benchmarks.samplers import Settings, make_mcmc
from benchmarks.targets.simulated import hierarchy
from langevin_ppl import optimize, sample_many
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.svm import DualSVC

FEATURES, GAP, BATCH = 20, 1e-4, 32
PENGUINS = [
    str(Path(__file__).parents[1] / "models" / "data" / "penguins.csv"),
    "body_mass_g ~ flipper_length_mm + species",
]
BAMBI = """
import sys, arviz, bambi, pandas
model = bambi.Model(sys.argv[2], pandas.read_csv(sys.argv[1]), dropna=True)
print(arviz.summary(model.fit(cores=2, progressbar=False, random_seed=0)))
"""


def in_turns(
    works: list[Callable], repeats: int, clock: Callable = time.process_time
) -> np.ndarray:
    """Median seconds, after a round that fills the caches. Other load slows all of them alike."""

    def seconds(work: Callable) -> float:
        start = clock()
        work()
        return clock() - start

    return np.median([[seconds(work) for work in works] for _ in range(1 + repeats)][1:], axis=0)


def searched(svc: SVC) -> GridSearchCV:
    grid = {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [0.001, 0.01, 0.1, 1]}
    return GridSearchCV(Pipeline([("scale", StandardScaler()), ("svc", svc)]), grid)


def svm_jobs() -> Iterator[tuple[str, tuple, Callable]]:
    """Each job's name, its data, and the estimator that it makes of a class of classifier."""
    for rows in (500, 5000, 20_000):
        data = datasets.make_classification(rows, FEATURES, random_state=0)
        for kernel in ("rbf", "linear"):
            yield f"{kernel}, {rows:,} rows", data, lambda kind, kernel=kernel: kind(kernel=kernel)
    moons = datasets.make_moons(20_000, noise=0.1, random_state=0)
    yield "Clean moons, 20,000 rows", moons, lambda kind: kind()
    labels = np.random.default_rng(1).random(5000) < 0.2
    noise = np.random.default_rng(0).normal(size=(5000, 3))
    yield "Random labels, 5,000 rows", (noise, labels), lambda kind: kind()
    cancer = datasets.load_breast_cancer(return_X_y=True)
    yield "A grid search on breast cancer, 81 fits", cancer, lambda kind: searched(kind())


def svm(repeats: int) -> Iterator[Record]:
    for name, (X, y), make in svm_jobs():
        models = [make(DualSVC), make(SVC)]
        ours, peer = in_turns([partial(model.fit, X, y) for model in models], repeats)
        same = np.mean(np.equal(*(model.predict(X[:2000]) for model in models)))
        yield {"Job": name, "Ours, s": ours, "libsvm, s": peer, "Ratio": ours / peer, "Agree": same}


def step_seconds(descend: Callable, steps: int, repeats: int) -> float:
    """A difference of two lengths leaves out what a run spends before and after its steps."""
    short, long = in_turns([partial(descend, num_steps=n) for n in (steps, 3 * steps)], repeats)
    return (long - short) / (2 * steps)


def descents(rows: int, repeats: int) -> Record:
    """Ridge-logistic regression in float32, from w = 0 to a gap of 10⁻⁴ in the mean loss."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, FEATURES), np.float32) * np.linspace(0.5, 2, FEATURES, dtype="f")
    y = np.sign(X.sum(axis=1) / 4 + rng.logistic(size=rows)).astype(X.dtype)
    objective = optimize.Objective.from_loss(
        lambda w, x, label: jax.nn.softplus(-label * (x @ w)),
        X,
        y,
        initial=np.zeros(FEATURES),
        l2=0.01,
    )
    constants = optimize.curvature(objective)
    gd = optimize.gradient_descent(objective, curvature=constants, tolerance=GAP / 10)
    lowest = gd.objective - gd.history["gap"].iloc[-1]
    options = {"curvature": constants, "measure_gap": False}
    sgd = partial(
        optimize.stochastic_gradient_descent, objective, step_size="decay", average=True, **options
    )

    def steps(run: optimize.DescentRun) -> float:
        return float(run.history.index[run.history["objective"] - lowest <= GAP].min())

    runs = [sgd(batch_size=BATCH, num_steps=50_000, num_records=50, seed=seed) for seed in range(3)]
    batches = np.median(list(map(steps, runs)))
    single, batched = (
        step_seconds(partial(sgd, batch_size=x, num_records=2), 50_000, repeats) for x in (1, BATCH)
    )
    # A step this short is far from the end after any of these lengths.
    creep = partial(optimize.gradient_descent, objective, step_size=1e-4, **options)
    whole = step_seconds(creep, int(np.clip(1e7 / rows, 10, 2000)), repeats)
    return {
        "Rows": rows,
        "SGD µs a step, batch 1": 1e6 * single,
        f"SGD µs a step, batch {BATCH}": 1e6 * batched,
        "SGD gradients": batches * BATCH,
        "GD gradients": steps(gd) * rows,
        "SGD ms": 1e3 * batches * batched,
        "GD ms": 1e3 * steps(gd) * whole,
    }


def sgd(repeats: int) -> Iterator[Record]:
    table = pd.DataFrame([descents(10**power, repeats) for power in range(3, 7)])
    yield from table.to_dict("records")
    for cost in ("gradients", "ms"):
        lead = np.maximum.accumulate(np.log(table[f"GD {cost}"] / table[f"SGD {cost}"]))
        rows = np.exp(np.interp(0, lead, np.log(table["Rows"]), np.nan, np.nan))
        yield {"Rows": rows, "SGD overtakes GD in": cost}


def command(repeats: int) -> Iterator[Record]:
    """From starting Python on a CSV file to a summary, in wall seconds with warm caches."""
    commands = {"Ours, s": ["-m", "langevin_ppl", "regress"]}
    commands |= {"Bambi, s": ["-c", BAMBI]} if find_spec("bambi") else {}
    works = [
        partial(subprocess.check_output, [sys.executable, *x, *PENGUINS]) for x in commands.values()
    ]
    yield dict(zip(commands, in_turns(works, repeats, time.perf_counter), strict=True))


def many(_: int, count: int = 200) -> Iterator[Record]:
    """Small hierarchies, once and with compilation. NUTS gets their non-centred form."""
    truths = [jax.device_get(calibration.simulate(hierarchy, seed)) for seed in range(count)]
    data = np.array([truth.pop("y") for truth in truths])

    def ours() -> list:
        fits = sample_many(hierarchy, zip(data), workers=1)
        return [(fit.samples, fit.diagnosis.ok) for fit in fits]

    def one(seed: jax.Array, y: jax.Array) -> dict:
        model = handlers.reparam(hierarchy, {"theta": LocScaleReparam(0)})
        mcmc = make_mcmc(NUTS(model), Settings(), "vectorized")
        mcmc.run(jax.random.key(seed), y)
        return mcmc.get_samples(group_by_chain=True)

    def nuts() -> list:
        found = jax.device_get(jax.jit(jax.vmap(one))(np.arange(count), data))
        return [({site: found[site][at] for site in truths[0]}, None) for at in range(count)]

    for name, work in {"sample_many": ours, "NUTS under jit(vmap)": nuts}.items():
        start, runs = time.process_time(), work()
        seconds, ess = time.process_time() - start, sum(smallest_ess(x) for x, _ in runs)
        ranks = list(calibration.ranked(hierarchy, range(count), data, truths, runs))
        row = {"Sampler": name, "CPU s": seconds, "ESS a second": ess / seconds}
        yield row | calibration.judge(name, ranks)
