"""The held-out study's answers and rules. Cases are numbered, so that a log gives none away."""

import json

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, init_to_median
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from scipy import signal, special, stats

CASES = 80
BEYOND_NUTS = ("jump", "multimodal", "plateau")


def centred(model):
    """The same posterior, with a non-centred hierarchy centred again."""

    def wrapped(*args):
        def recentre(name, fn, obs):
            shift = dist.transforms.AffineTransform(seen["mu"]["value"], seen["tau"]["value"])
            moved = numpyro.sample("moved", dist.TransformedDistribution(fn, shift))
            return None, shift.inv(moved)

        with handlers.trace() as seen:
            handlers.reparam(model, {"z": recentre})(*args)

    return wrapped


def nuts_draws(problem):
    model = problem.model
    # NUTS itself misses a tail of a hierarchy that is written in the form that does not suit it.
    if problem.kind == "curved":
        model = centred(model)
    if problem.kind == "funnel":
        model = handlers.reparam(model, dict.fromkeys(["effect", "second"], LocScaleReparam(0)))
    kernel = NUTS(model, dense_mass=True, target_accept_prob=0.95, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=2000, num_samples=20_000, progress_bar=False)
    mcmc.run(jax.random.key(0), *problem.args)
    return {site: np.asarray(x) for site, x in mcmc.get_samples(group_by_chain=True).items()}


def resampled_prior_draws(problem):
    def draw(key):
        trace = handlers.trace(handlers.seed(problem.model, key)).get_trace(*problem.args)
        latent = {name: site["value"] for name, site in trace.items() if not site["is_observed"]}
        prior = sum(trace[name]["fn"].log_prob(x).sum() for name, x in latent.items())
        return latent, log_density(problem.model, problem.args, {}, latent)[0] - prior

    keys = jax.random.split(jax.random.key(0), 4_000_000)
    latent, log_weights = jax.lax.map(draw, keys, batch_size=10_000)
    weights = special.softmax(np.nan_to_num(log_weights, nan=-np.inf))
    # So few, against the ESS, that they are as good as independent.
    count = min(int(0.1 / (weights**2).sum()), 40_000)
    chosen = np.random.default_rng(0).choice(len(weights), count, p=weights)
    return {site: np.asarray(x)[None, chosen] for site, x in latent.items()}


@pytest.mark.reference
@pytest.mark.parametrize("case", range(CASES))
def test_an_answer_matches_draws_from_the_numpyro_model(study, case):
    problem = list(study("held_out_targets").HELD_OUT.values())[case]()
    samples = (resampled_prior_draws if problem.kind in BEYOND_NUTS else nuts_draws)(problem)
    jax.clear_caches()
    draws, z = problem.judged(samples), problem.standardised(samples)
    _, _, low, high = problem.truth()
    errors = [z, (z**2 - 1) / 2, (draws < low) - 0.05, (draws > high) - 0.05]
    standard_errors = study("chance").standard_errors(draws)
    assert standard_errors[0].max() < 0.04, "the draws are too few to check anything"
    # Some 2,700 statistics are compared in all.
    assert (np.abs(np.mean(errors, axis=(1, 2))) < 4.5 * standard_errors).all()
    sd_error_of_exact_draws = errors[1].std(axis=(0, 1)).max() / np.sqrt(4000)
    assert 2 * stats.norm.sf(0.1 / sd_error_of_exact_draws) < 1 / 200


def test_every_case_is_checked(study):
    targets = study("held_out_targets")
    assert len(targets.HELD_OUT) == CASES
    assert list(targets.HELD_OUT)[-30:] == list(targets.LATEST)


@pytest.mark.parametrize("method", ["by_importance", "by_quadrature", "by_stretched_grid"])
def test_integration_finds_closed_forms(study, method):
    truth = study("held_out_truth")

    def terms(rate, share):
        yield from (truth.gamma(rate, 3, 2), np.log(share * (1 - share) ** 4))

    sites = {"rate": truth.POSITIVE.over(-6, 4, 300), "share": truth.UNIT.over(-9, 5, 300)}
    cells = [50] if method == "by_stretched_grid" else []
    found = getattr(truth, method)(terms, *cells, **sites).answers()
    for name, exact in [("rate", stats.loggamma(3, -np.log(2))), ("share", stats.beta(2, 5))]:
        expected = [exact.mean(), exact.std(), *exact.ppf([0.05, 0.95])]
        np.testing.assert_allclose(np.ravel(found[name]), expected, atol=0.02 * exact.std())


@pytest.mark.parametrize(
    ("axis", "message"), [((-3, 3, 200), "end of the axis"), ((-8, 8, 16), "every other point")]
)
def test_a_poor_grid_is_refused(study, axis, message):
    truth = study("held_out_truth")
    with pytest.raises(ValueError, match=message):
        truth.by_quadrature(lambda x: [-(x**2) / 2], x=truth.REAL.over(*axis))


def test_the_chance_of_a_miss_is_how_often_unbiased_chains_miss(study):
    limits, rng = study("harness").VERDICT_LIMITS, np.random.default_rng(0)
    answer = study("truth").exact_answer(stats.norm(), 2)
    problem = study("problem").Problem(print, {"x": answer})
    chains = signal.lfilter([0.8], [1, -0.6], rng.normal(size=(400, 4, 650, 2)), axis=2)[:, :, 50:]
    missed = [
        max(problem.errors({"x": x})) > 0.1 or problem.tail_error({"x": x}) > 0.02 for x in chains
    ]
    expected = np.mean([study("chance").chance_of_miss(x, limits) for x in chains[:40]])
    assert 0.02 < expected < 0.1
    assert abs(np.mean(missed) - expected) < 3 * np.sqrt(expected / len(chains))
    assert study("chance").chance_of_miss(np.ones((4, 100, 1)), limits) == 0


def made_up(count, **changes):
    run = {"ok": True, "mean_error": 0.0, "sd_error": 0.0, "tail_error": 0.0, "ess": 4e3}
    return count * [run | {"kind": "well-behaved", "crashed": False, "chance": 0.0} | changes]


@pytest.mark.parametrize(
    ("others", "met"),
    [
        (made_up(1, tail_error=0.03), ["NO", "yes"]),
        (made_up(1, tail_error=0.03) + made_up(20, chance=0.01), ["yes", "yes"]),
        (made_up(2, tail_error=0.03) + made_up(20, chance=0.01), ["NO", "yes"]),
        (made_up(1, tail_error=0.03) + made_up(20, chance=0.5, ok=False, kind=""), ["NO", "yes"]),
        (made_up(4, ok=False) + made_up(9, ok=False, sd_error=0.2), ["yes", "yes"]),
        (made_up(5, ok=False), ["yes", "NO"]),
    ],
)
def test_held_out_targets(study, others, met):
    checks = study("verdict").judge_held_out(made_up(95) + others)
    assert [row["Met"] for row in checks] == [*met, "yes"]


def test_the_option_runs_the_held_out_targets_alone(study, monkeypatch, tmp_path):
    verdict, path = study("verdict"), tmp_path / "figures.json"
    monkeypatch.setattr(verdict, "HELD_OUT", {"stand_in": lambda: verdict.TARGETS["normal"]})
    verdict.main(["--held-out", "--seeds", "1", "--first-seed", "7", "--json", str(path)])
    (run,) = json.loads(path.read_text())["runs"]
    assert (run["name"], run["seed"], run["ok"], run["codes"]) == ("stand_in", 7, True, [])
    assert 0 < run["chance"] < 1e-3
    assert run["gradients"] > 1000
