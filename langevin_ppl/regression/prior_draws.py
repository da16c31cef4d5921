"""A fit of the priors alone. They can be drawn from directly, so no sampler is needed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from langevin_ppl.density.seeds import require_seed
from langevin_ppl.diagnostics import Bias, diagnose_arrays
from langevin_ppl.errors import InputError, require_count, require_positive
from langevin_ppl.inference.results.comparison import Comparison
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.memory import require_memory
from langevin_ppl.regression.formula.groupings import Grouping
from langevin_ppl.regression.formula.smooth_design import Smooth
from langevin_ppl.regression.model.covariances import Covariance
from langevin_ppl.regression.model.program import Specification
from langevin_ppl.regression.model.whitening import CoefficientPrior
from langevin_ppl.regression.multilevel.fitting import Fitted, as_written
from langevin_ppl.regression.points import Optima

_FEWEST_DRAWS = 100


def fit_priors(
    specification: Specification,
    groupings: Sequence[Grouping | Smooth],
    covariances: Sequence[Covariance],
    options: Mapping[str, Any],
) -> Fitted:
    """Independent draws, as many as the `target_ess` among the options of `sample_posterior`."""
    chains, seed = require_count("num_chains", options["num_chains"]), require_seed(options["seed"])
    target = require_positive("target_ess", options["target_ess"])
    shape = (chains, max(math.ceil(target / chains), _FEWEST_DRAWS))
    pairs = list(zip(groupings, covariances, strict=True))
    size = len(specification.names) + sum(x.num_levels * len(y.effects) for x, y in pairs)
    require_memory(24 * math.prod(shape) * size, f"{math.prod(shape):,} draws", "Ask for fewer.")
    try:
        samples = _draw(specification, covariances, shape, seed)
    except NotImplementedError:
        raise InputError(
            "With prior_only, every prior must be one that can be drawn from, and an improper one "
            "cannot. Replace it with a wide proper one."
        ) from None
    rng, effects = np.random.default_rng(seed), []
    flat = {site: x.ravel() for site, x in samples.items()}
    for grouping, each in pairs:
        fixed = {name: np.full(math.prod(shape), value) for name, value in each.fixed.items()}
        noise = rng.normal(size=(math.prod(shape), grouping.num_levels, len(each.effects)))
        drawn = noise @ each.roots(flat | fixed).swapaxes(1, 2)
        effects.append(drawn.reshape(*shape, *drawn.shape[1:]))
    posterior = _as_posterior(samples, specification.names, seed)
    posterior, by_name = as_written(posterior, list(covariances), effects)
    table, conclusion = posterior.diagnosis.table, "No MAP or MLE is sought from the priors alone."
    none = pd.DataFrame(np.nan, table.index, ["map", "mle"])
    evidence = pd.DataFrame(columns=["estimate", "standard_error"], dtype=float)
    comparison = Comparison(table[["mean", "sd"]], (), None, False, conclusion, (), posterior)
    return Fitted(posterior, Optima([], none, evidence, [], []), comparison, by_name)


def _draw(
    specification: Specification,
    covariances: Sequence[Covariance],
    shape: tuple[int, int],
    seed: int,
) -> dict[str, np.ndarray]:
    """Each prior draws itself. `Predictive` takes a model, which with groups needs a pilot fit."""

    def keys() -> Iterator[jax.Array]:
        key = jax.random.key(seed)
        while True:
            key, own = jax.random.split(key)
            yield own

    setup, key = specification.setup(), keys()
    priors = {"coefficients": CoefficientPrior(setup.priors, setup.axes, 1.0)}
    priors |= {name: setup.auxiliary(name) for name in setup.family.auxiliary}
    samples = {}

    def draw(named: Mapping[str, Any]) -> None:
        for name, prior in named.items():
            if isinstance(prior, dist.Distribution):  # Else it is fixed.
                samples[name] = np.asarray(prior.sample(next(key), shape), float)

    draw(priors)
    for each in covariances:
        draw({name: each.sd_prior(at, each.scales) for at, name in enumerate(each.sd_names)})
        matrices: dict[int, np.ndarray] = {}
        for name, index, column, row in each.pairs():
            block = each.blocks[index]
            if index not in matrices:
                prior = dist.LKJ(block.stop - block.start, each.concentrations[index])
                matrices[index] = np.asarray(prior.sample(next(key), shape))
            samples[name] = matrices[index][..., row - block.start, column - block.start]
    return samples


def _as_posterior(samples: dict[str, np.ndarray], names: Sequence[str], seed: int) -> Posterior:
    """The checks of a Markov chain could only fail independent draws by chance."""
    bias = Bias("exact", "The draws are independent, and straight from the priors.")
    diagnosis = diagnose_arrays(samples, bias=bias, labels={"coefficients": names})
    findings = tuple(each for each in diagnosis.findings if each.code == "not_finite")
    wild = [
        site for each in diagnosis.findings if each.code == "heavy_tails" for site in each.sites
    ]
    notes = [f"The prior of {name} has a heavy tail: read its quantiles." for name in wild]
    diagnosis = replace(diagnosis, findings=findings, notes=notes, burn_in=diagnosis.burn_in or 0)
    return Posterior(samples, diagnosis, 0, settings={"sampler": "prior", "seed": seed})
