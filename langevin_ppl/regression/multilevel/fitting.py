"""The part of `regress` that is different with group terms."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

from langevin_ppl.density.batching import one_blas_thread
from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.inference.results.comparison import Comparison
from langevin_ppl.inference.results.posterior import Lengths, Posterior
from langevin_ppl.inference.sampling import reads_batches
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.smooth_design import smooths_of
from langevin_ppl.regression.model import horseshoe
from langevin_ppl.regression.model.covariances import Covariance, Penalty
from langevin_ppl.regression.model.priors import Priors
from langevin_ppl.regression.model.program import Observations, Specification
from langevin_ppl.regression.model.resistant import resistant_rival
from langevin_ppl.regression.multilevel.checks import (
    doubts_about,
    require_identified,
    require_noise,
)
from langevin_ppl.regression.multilevel.coordinates import coordinates_from
from langevin_ppl.regression.multilevel.layout import Multilevel
from langevin_ppl.regression.multilevel.pilot import fit_pilot, heavier
from langevin_ppl.regression.multilevel.points import (
    compare_group_points,
    find_group_points,
    mixture_of,
)
from langevin_ppl.regression.multilevel.program import Program
from langevin_ppl.regression.multilevel.sampling import (
    advised,
    checked_plan,
    effects_of,
    for_reader,
    sample_parameters,
)
from langevin_ppl.regression.multilevel.scores import scorer_for
from langevin_ppl.regression.points import Optima
from langevin_ppl.regression.results.by_term import redescribed
from langevin_ppl.regression.results.predictive import Mixture
from langevin_ppl.regression.sandwich import learning_rate, widened

# An estimate of so many scales is beyond what a half-Normal prior would hardly ever produce.
_SURPRISING = 3
_TRIAL_ESS = 100


@dataclass(frozen=True, eq=False)
class Fitted:
    """`effects` has each grouping's draws, `[chain, draw, level, effect]`."""

    posterior: Posterior
    points: Optima
    comparison: Comparison
    effects: dict[str, np.ndarray]


def program_for(model: Multilevel) -> Program:
    """Where there may be two modes, its coordinates are about the heavier."""
    setup = model.fixed.setup()
    scorer = scorer_for(setup, model.fixed.data)
    pilot = fit_pilot(model, scorer)
    if rival := resistant_rival(model.fixed):
        other = replace(model, fixed=rival.specification)
        own_scorer = scorer_for(own_setup := other.fixed.setup(), other.fixed.data)
        pilot = heavier(pilot, own := fit_pilot(other, own_scorer), other.fixed.rough.noise)
        if pilot.equations is own.equations:
            model, setup, scorer = other, own_setup, own_scorer
    return Program(model, setup, scorer, pilot, coordinates_from(model, pilot))


def fit_multilevel(
    specification: Specification,
    defaults: Priors,
    design: Design,
    covariances: list[Covariance],
    held_out: Observations | None,
    options: Mapping[str, Any],
) -> Fitted:
    """`options` are those of `sample_posterior`."""
    if reads_batches(options["sampler"]):
        raise InputError(
            "SGLD cannot fit group terms or smooths, whose effects are whitened with all the rows. "
            "Leave sampler out."
        )
    rows, is_working = specification.data, specification.family.is_working
    pairs = zip(covariances, rows.groups, strict=True)
    centred = replace(rows, groups=tuple(each.centred(x) for each, x in pairs))
    specification = replace(specification, data=centred)
    model = Multilevel(specification, [*design.groupings, *smooths_of(design)], covariances)
    require_identified(model, design.formula.response)
    plan = checked_plan(model, options)

    def neutral() -> Program:
        priors = replace(defaults, auxiliary=specification.priors.fixed)
        plain = [replace(each, chosen=each.fixed) for each in covariances]
        return program_for(Multilevel(replace(model.fixed, priors=priors), model.groupings, plain))

    has_chosen = specification.priors.chosen or any(each.chosen for each in covariances)
    with one_blas_thread():
        program = program_for(model)
        require_noise(model, program.pilot.noise, design.formula.response)
        if is_working:
            rate = learning_rate(_trial(program, plan.seed, options), rows)
            program = program_for(model := replace(model, fixed=replace(specification, rate=rate)))
        posterior, effects = _read(program, plan.seed, sample_parameters(program, options))
        if is_working:
            mixture = mixture_of(model, posterior, effects)
            posterior, effects = widened(posterior, effects, mixture, rows, rate)
        points, found = find_group_points(program, neutral if has_chosen else None)
    comparison = compare_group_points(
        model, posterior, effects, (points, found), held_out, plan.seed
    )
    points = replace(points, doubts=[*doubts_about(model), *points.doubts])
    return Fitted(posterior, points, comparison, effects)


def _trial(program: Program, seed: int, options: Mapping[str, Any]) -> Mixture:
    """A short run, of which only averages over the rows are used."""
    options = {**options, "target_ess": _TRIAL_ESS, "checkpoint": None}
    with warnings.catch_warnings(action="ignore", category=LangevinWarning):
        sampled = sample_parameters(program, options)
    return mixture_of(program.model, *_read(program, seed, sampled))


@np.errstate(all="ignore")
def as_written(
    posterior: Posterior, covariances: list[Covariance], draws: list[np.ndarray]
) -> tuple[Posterior, dict[str, np.ndarray]]:
    """The SDs, correlations and effects of the columns as written, from those of centred ones."""
    changed: dict[str, np.ndarray] = {}
    effects = {}
    for each, own in zip(covariances, draws, strict=True):
        effects[each.grouping] = each.as_written(own)
        if each.moved_names:
            roots = each.roots({x: posterior.samples[x].ravel() for x in each.names})
            values = each.reported(roots)
            changed |= {name: values[name].reshape(own.shape[:2]) for name in each.moved_names}
    return redescribed(posterior, posterior.samples | changed, changed), effects


def _read(
    program: Program, seed: int, sampled: Posterior
) -> tuple[Posterior, dict[str, np.ndarray]]:
    """The posterior as the formula names it, which a longer run's is too, and the effects."""
    sites = [site for site in program.parameter_sites if site not in horseshoe.SITES]
    posterior = for_reader(advised(program, sampled), sites)
    draws = effects_of(program, sampled, seed)
    posterior, effects = as_written(posterior, list(program.model.covariances), draws)
    longer = _Extension(program, seed, sampled._continuation)
    return replace(posterior, _continuation=longer), effects


@dataclass(frozen=True, eq=False)
class _Extension:
    program: Program
    seed: int
    go_on: Callable[[Lengths, tqdm], Posterior] | None

    def __call__(self, lengths: Lengths, bar: tqdm) -> Posterior:
        assert self.go_on is not None
        with jax.enable_x64(True), one_blas_thread():
            return _read(self.program, self.seed, self.go_on(lengths, bar))[0]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # The program holds compiled code, so a pickled fit cannot go on.
        return type(None), ()


def with_sd_priors(priors: Priors, covariances: list[Covariance], evidence: pd.DataFrame) -> Priors:
    """The priors, with those of the SDs that might conflict with the `evidence` as chosen."""
    chosen = dict(priors.chosen)
    for each in covariances:
        for at, name in enumerate(each.sd_names):
            is_large = evidence["estimate"].get(name, 0) > _SURPRISING * each.scales[at]
            is_large &= not isinstance(each, Penalty)
            if name in each.chosen or (is_large and name not in each.moved_names):
                chosen[name] = (each.sd_prior(at, each.scales), 0)
    return replace(priors, chosen=chosen)
