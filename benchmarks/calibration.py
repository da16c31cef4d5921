"""Do posteriors cover the truth as often as they claim, and do the model checks name faults?

Each seed draws parameters from the prior and data from the model, and ranks the truth among the
draws. Every run counts, trusted or not. A right sampler gives uniform ranks. `mcmc`, `vmap` and
`gibbs` are `MCMC(Langevin)`: plain, over data sets, and as a block. `mcmc` and `gibbs` compile for
every seed, and `jit-gibbs` once. `control` is ULA at too long a step: if it passes, the test is
too weak. Exits 1 if a check fails.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

import jax
import numpy as np
from numpyro import handlers, infer
from scipy import special, stats

import langevin_ppl
from benchmarks.jobs import Journal, Record, grouped, print_table
from benchmarks.samplers import Settings, make_mcmc
from benchmarks.targets import faults, simulated

GROUPS = {"models": list(simulated.MODELS), "mixed": ["slopes"], "checks": list(faults.CASES)}
GROUPS["formulas"] = list(simulated.FORMULAS)
SEEDS = {"models": 200, "mixed": 120, "formulas": 120, "checks": 40}
BATCH = 10
# Ranks are uniform only among nearly independent draws.
THINNING = 20
# With some 100 tests in all, right samplers fail one about once in 50.
LEAST_P = 0.0002


def rank(draws: np.ndarray, truth: float, rng: np.random.Generator) -> float:
    """Spread, with ties, so that it is uniform on (0, 1)."""
    place = np.sum(draws < truth) + rng.random() * (1 + np.sum(draws == truth))
    return float(place / (draws.size + 1)) if np.isfinite(draws).all() else np.nan


def uniformity(ranks: np.ndarray) -> np.ndarray:
    """A p-value for each column, by Neyman's smooth test with four Legendre polynomials.

    They answer to a shift, a wrong width, a skew and wrong tails.
    """
    orders = np.arange(1, 5)[:, None, None]
    scores = np.sqrt(2 * orders + 1) * special.eval_sh_legendre(orders, ranks)
    return stats.chi2.sf(len(ranks) * (scores.mean(axis=1) ** 2).sum(axis=0), len(orders))


def kernel_for(name: str, sampler: str) -> infer.mcmc.MCMCKernel:
    model = simulated.MODELS[name].model
    if "gibbs" not in sampler:
        return langevin_ppl.Langevin(model)
    from numpyro.infer.gibbs import DiscreteGibbs, Gibbs

    other = (DiscreteGibbs(model), ["z"]) if name == "selection" else (infer.NUTS(model), ["sigma"])
    return Gibbs([other, (langevin_ppl.Langevin(model), None)])


@cache
def batch_sampler(name: str, sampler: str, settings: Settings) -> Callable:
    """From seeds and their data to each run's draws, and its verdict if it gives one."""
    case = simulated.MODELS[name]
    if "gibbs" in sampler:
        # Gibbs cannot vectorise chains, so one runs for as long as all would.
        settings = settings._replace(chains=1, draws=settings.chains * settings.draws)

    def through_mcmc(seed, y):
        mcmc = make_mcmc(kernel_for(name, sampler), settings, "vectorized", jit_model_args=True)
        mcmc.run(jax.random.key(seed), y)
        return mcmc.get_samples(group_by_chain=True), None

    def many(seeds, data):
        # From a random start the step is unstable, and a control that blows up shows nothing.
        control = partial(
            langevin_ppl.ULA, step_size=case.long_step, init_strategy=infer.init_to_median
        )
        options = {"sampler": control if sampler == "control" else sampler, "progress_bar": False}
        options |= {"num_chains": settings.chains, "num_samples": settings.draws}
        fits = langevin_ppl.sample_many(case.model, zip(data), seed=int(seeds[0]), **options)
        return [(fit.samples, bool(fit.diagnosis.ok)) for fit in fits]

    batched = jax.jit(jax.vmap(through_mcmc))

    def together(seeds, data):
        found = jax.device_get(batched(seeds, data))
        return [jax.tree.map(lambda x, at=at: x[at], found) for at in range(len(seeds))]

    if sampler == "vmap":
        return together
    each = {"mcmc": through_mcmc, "gibbs": through_mcmc, "jit-gibbs": jax.jit(through_mcmc)}
    return partial(map, each[sampler]) if sampler in each else many


@partial(jax.jit, static_argnums=0)
def simulate(model: Callable, seed: int) -> dict[str, jax.Array]:
    trace = handlers.trace(handlers.seed(model, jax.random.fold_in(jax.random.key(1), seed)))
    return {k: x["value"] for k, x in trace.get_trace().items() if x["type"] == "sample"}


@partial(jax.jit, static_argnums=0)
def quantities(model: Callable, y: np.ndarray, draws: dict) -> dict[str, jax.Array]:
    """Up to three scalars of each site, and the log likelihood, which sees all of them together."""
    found = {"log likelihood": infer.log_likelihood(model, draws, y)["y"].sum(axis=1)}
    for site, x in draws.items():
        found |= {f"{site}[{k}]": x[:, k] for k in range(3)} if x.ndim > 1 else {site: x}
    return found


def models(job: Record, seeds: range) -> Iterator[Record]:
    model = simulated.MODELS[job["target"]].model
    truths = [jax.device_get(simulate(model, seed)) for seed in seeds]
    data = np.array([truth.pop("y") for truth in truths], float)
    runs = batch_sampler(job["target"], job["sampler"], Settings(**job["settings"]))(
        np.array(seeds), data
    )
    yield from ranked(model, seeds, data, truths, runs)


def ranked(model: Callable, *each: Iterable) -> Iterator[Record]:
    for seed, y, truth, (samples, trusted) in zip(*each, strict=True):
        kept = {
            k: np.concatenate(np.asarray(samples[k])[:, THINNING - 1 :: THINNING]) for k in truth
        }
        joined = {site: np.concatenate([x[None], kept[site]]) for site, x in truth.items()}
        found, rng = jax.device_get(quantities(model, y, joined)), np.random.default_rng(seed)
        yield {"trusted": trusted, "ranks": {k: rank(x[1:], x[0], rng) for k, x in found.items()}}


def mixed(job: Record, seeds: range) -> Iterator[Record]:
    for seed in seeds:
        rng = np.random.default_rng(seed)
        # With few groups their effects are sampled, and with more they are integrated out.
        truth, table, new = simulated.varying_slopes(rng, 15 if seed % 2 else 6)
        options = {"priors": simulated.PRIORS, "seed": seed, "target_ess": 400}
        fit = langevin_ppl.regress(simulated.SLOPES, table, **options, progress_bar=False)
        draws = fit.to_arviz().posterior
        ranks = {}
        for name, value in truth.items():
            own = draws[name].to_numpy().reshape(draws.sizes["chain"] * draws.sizes["draw"], -1)
            ranks[name] = rank(own[np.linspace(0, len(own) - 1, 99).astype(int), 0], value, rng)
        found = fit.predict(new, new_levels="sample")
        covered = {
            kind: new[name].between(found[f"{kind}_lower"], found[f"{kind}_upper"]).mean()
            for kind, name in (("credible", "mean"), ("predictive", "y"))
        }
        yield {"trusted": bool(fit.posterior.diagnosis.ok), "ranks": ranks, "covered": covered}


def formulas(job: Record, seeds: range) -> Iterator[Record]:
    for seed in seeds:
        rng = np.random.default_rng(seed)
        text, options, truth, table = simulated.FORMULAS[job["target"]](rng, rng.normal(size=40))
        options |= {"seed": seed, "target_ess": 400, "progress_bar": False}
        fit = langevin_ppl.regress(text, table, **options)
        draws = {x: np.ravel(y) for x, y in fit.draws.items()}
        draws["curve"] = fit.predict_draws(kind="link")[..., 0].ravel()
        kept = np.linspace(0, draws["x"].size - 1, 99).astype(int)
        ranks = {name: rank(draws[name][kept], value, rng) for name, value in truth.items()}
        yield {"trusted": bool(fit.posterior.diagnosis.ok), "ranks": ranks}


def checks(job: Record, seeds: range) -> Iterator[Record]:
    case = faults.CASES[job["target"]]
    for found in (faults.faults_found(case, seed) for seed in seeds):
        yield {"named": case.fault in found if case.fault else bool(found), "findings": found}


def batch(job: Record) -> Iterator[Record]:
    jax.config.update("jax_enable_x64", True)
    study = {"models": models, "mixed": mixed, "formulas": formulas, "checks": checks}[job["group"]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", langevin_ppl.LangevinWarning)
        runs = list(study(job, range(job["seed"], job["seed"] + job["count"])))
    yield {"runs": runs} | judge(job["sampler"], runs)


def judge(sampler: str, runs: list[Record]) -> Record:
    """NaN ranks fail both ways: a control that blows up shows nothing about the test's power."""
    row: Record = {"Runs": len(runs)}
    if "named" in runs[0]:
        return row | {"Named": sum(run["named"] for run in runs)}
    if runs[0]["trusted"] is not None:
        row["Trusted"] = sum(run["trusted"] for run in runs)
    tests = list(runs[0]["ranks"])
    p = list(uniformity(np.array([[run["ranks"][key] for key in tests] for run in runs])))
    for kind in runs[0].get("covered", ()):
        shares = [run["covered"][kind] for run in runs]
        tests.append(f"90% {kind}")
        row[tests[-1]] = f"{np.mean(shares):.1%}"
        p.append(stats.ttest_1samp(shares, 0.9).pvalue)
    least = float(np.min(p))
    passes = least < LEAST_P if sampler == "control" else least >= LEAST_P
    return row | {"Least p": least, "For": tests[np.argmin(p)], "Passes": passes}


def judge_checks(rows: list[Record]) -> bool:
    """Each fault is named nine times in ten, and under 5% of correct models raise an alarm."""
    faulty, correct = (
        [x for x in rows if x["Target"] in y] for y in (faults.FAULTY, faults.CORRECT)
    )
    alarms, fits = (sum(row[key] for row in correct) for key in ("Named", "Runs"))
    if faulty or correct:
        named, tries = (sum(row[key] for row in faulty) for key in ("Named", "Runs"))
        print(f"\nThe fault is named in {named} of {tries} fits; {alarms} of {fits} others alarm.")
    return all(x["Named"] >= 0.9 * x["Runs"] for x in faulty) and alarms < 0.05 * max(fits, 1)


def main(options: argparse.Namespace) -> int:
    journal = Journal(options, ["Runs", "Trusted", "Named", "Least p", "For"])
    chosen = {x: g for g, names in GROUPS.items() for x in names if {g, x} & set(options.names)}
    if unknown := set(options.names) - {*GROUPS, *chosen}:
        raise SystemExit(f"{min(unknown)!r} is no target or group. `--list` names them.")
    given = {key: value for key in Settings._fields if (value := getattr(options, key))}
    common = {"study": "calibration.batch", "settings": {"warmup": 500, "draws": 500} | given}
    for name, group in chosen.items():
        seeds = options.seeds or range(SEEDS[group])
        usual = simulated.MODELS[name].samplers if group == "models" else ["langevin"]
        for sampler in (x for x in usual if x in (options.samplers or usual)):
            for first in seeds[::BATCH]:
                job = {"group": group, "target": name, "sampler": sampler, "seed": first}
                journal.run(common | job | {"count": min(BATCH, seeds.stop - first)})
                if sampler in ("mcmc", "gibbs"):
                    # `MCMC` compiles at every run, which would exhaust the memory maps.
                    jax.clear_caches()

    records = journal.of(chosen)
    finished = [record for record in records if record["ending"] == "finished"]
    rows = [
        {"Target": name, "Sampler": sampler} | judge(sampler, [x for y in found for x in y["runs"]])
        for (name, sampler), found in grouped(finished, "target", "sampler").items()
    ]
    print_table(rows)
    passes = judge_checks(rows) and all(row.get("Passes", True) for row in rows)
    return int(not (passes and 0 < len(finished) == len(records)))
