"""Run adjusted trajectories to a target ESS, and judge them, at little cost for each effect.

Only the draws of the sites are kept. Every effect is screened, and the slowest join the other
parameters in the full verdict.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from langevin_ppl.density import LogDensity
from langevin_ppl.density.replay import replay
from langevin_ppl.diagnostics import Bias
from langevin_ppl.diagnostics.checks import divergences
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.inference.assembly import Evidence, assemble_verdict
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.running.plan import Plan
from langevin_ppl.progress import show
from langevin_ppl.regression.formula.design import blocks
from langevin_ppl.regression.formula.groupings import runs
from langevin_ppl.regression.model.compiled import compiled
from langevin_ppl.regression.multilevel.program import Program
from langevin_ppl.regression.multilevel.trajectories import Chains, autocorrelations
from langevin_ppl.samplers.advice import Advisor

_EXACT = Bias("exact", "The sampler is Metropolis-adjusted, so its step causes no bias.", 0.0, 0.0)
_SLOWEST = "group effects"
_JUDGED_EFFECTS, _FEWEST_DRAWS = 40, 100
# Past this many kept draws for each effective one asked for, every other one is dropped.
_MOST_DRAWS_PER_EFFECTIVE, _AMPLE_NUMBERS = 4, 20_000_000
_STEPS_PER_EFFECTIVE_DRAW, _FIRST_DRAWS_PER_EFFECTIVE = 15, 1.6
_FEW_NUMBERS = 5000
_MOST_HALVINGS, _MOST_EXTENSIONS = 3, 2


def storage_type(num_effects: int) -> type:
    """Many effects are kept in single precision, which is far finer than their uncertainty."""
    return np.float32 if num_effects > 1000 else np.float64


class AdjustedRun:
    """One run. The `bulk` sites are those of the effects, and the `top` ones all the others."""

    def __init__(self, program: Program, plan: Plan, bar: tqdm) -> None:
        density, bulk = LogDensity(program, jacobian=True, check=False), program.effect_sites
        self.density, self.plan, self.bar = density, plan, bar
        self.shapes = density.sites.unconstrained_shapes
        self.top = [name for name in density.sites.latent if name not in bulk]
        self.bulk = [name for name in density.sites.latent if name in bulk]
        self.split = sum(math.prod(self.shapes[name]) for name in self.top)

        def energy_and_sites(position: Any) -> tuple[Any, Any]:
            terms, values = replay(program, density.layout.unflatten(position), (), None)
            sites = [jnp.ravel(values[name]) for name in (*self.top, *self.bulk)]
            return -sum(terms), jnp.concatenate(sites)

        def packed(position: Any) -> Any:
            (energy, sites), gradient = jax.value_and_grad(energy_and_sites, has_aux=True)(position)
            return jnp.concatenate([energy[None], gradient, sites])

        # Many rows go one chain after another, which keeps them in the cache.
        each = partial(jax.lax.map, packed) if program.numbers > _FEW_NUMBERS else jax.vmap(packed)
        numbers = _STEPS_PER_EFFECTIVE_DRAW * plan.target_ess * program.numbers
        function = compiled(each, np.zeros((plan.num_chains, density.dimension)), numbers=numbers)
        self.chains = Chains(density, function, plan.num_chains, plan.seed)
        coordinates = np.arange(density.dimension)
        self.places = np.concatenate([coordinates[density.layout.slices[x]] for x in self.top])
        self.halvings = 0
        self._restart()

    def sample(self) -> tuple[Posterior, dict[str, np.ndarray]]:
        """The posterior, with the effects that were judged, and all the effects by site."""
        chains, plan = self.chains, self.plan
        with np.errstate(all="ignore"):
            chains.warm_up(self.places, lambda: self.bar.update(1))
            self._restart()
            goal = max(
                math.ceil(_FIRST_DRAWS_PER_EFFECTIVE * plan.target_ess / plan.num_chains),
                _FEWEST_DRAWS,
            )
            extensions = 0
            try:
                while True:
                    self._advance_to(goal)
                    ess = smallest_ess(samples := self._judged())
                    steps = self._steps()
                    if (wanted := plan.next_goal(steps, ess)) > steps:
                        goal = math.ceil(self.taken * wanted / steps)
                        continue
                    posterior = self._posterior(samples, ess)
                    may_mend = all(x.from_draws for x in posterior.diagnosis.findings)
                    may_go_on = ess >= plan.target_ess and 2 * steps <= plan.budget
                    if (
                        posterior.diagnosis.ok
                        or not (may_mend and may_go_on)
                        or extensions >= _MOST_EXTENSIONS
                    ):
                        break
                    goal, extensions = 2 * self.taken, extensions + 1
            except KeyboardInterrupt:
                if not self.kept:
                    raise
                posterior = self._posterior(self._judged(), 0.0, interrupted=True)
        effects = self._field(0)
        places = runs([self.shapes[name][0] for name in self.bulk])
        return posterior, {x: effects[..., at] for x, at in zip(self.bulk, places, strict=True)}

    def _restart(self) -> None:
        self.kept: list[tuple[np.ndarray, ...]] = []
        self.taken, self.stride, self.diverged = 0, 1, 0
        self.spent = self.chains.gradient_evaluations

    def _steps(self) -> int:
        return (self.chains.gradient_evaluations - self.spent) // self.plan.num_chains

    def _advance_to(self, goal: int) -> None:
        """Within the budget. A divergence halves the step and drops the draws, a few times."""
        chains, plan, size = self.chains, self.plan, self.density.dimension
        most = max(_MOST_DRAWS_PER_EFFECTIVE * plan.target_ess, _AMPLE_NUMBERS / size)
        while self.taken < goal and (self._steps() < plan.budget or not self.kept):
            diverged = chains.advance()[1]
            if diverged.any() and self.halvings < _MOST_HALVINGS:
                chains.step, self.halvings = chains.step / 2, self.halvings + 1
                self._restart()
                continue
            self.taken, self.diverged = self.taken + 1, self.diverged + int(diverged.sum())
            if self.taken % self.stride == 0:
                position, energy, _, sites = chains.state
                effects: Any = sites[:, self.split :].astype(storage_type(size - self.split))
                top = sites[:, : self.split].copy(), position[:, self.places]
                self.kept.append((effects, *top, -energy, diverged))
            if len(self.kept) > max(most / plan.num_chains, 4 * _FEWEST_DRAWS):
                self.kept, self.stride = self.kept[1::2], 2 * self.stride
            show(self.bar, "sampling", self.taken, goal)

    def _field(self, index: int, part: Any = ...) -> np.ndarray:
        """`[chain, draw, ...]`."""
        return np.stack([draw[index][:, part] for draw in self.kept], axis=1)

    def _by_site(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        places = runs([math.prod(self.shapes[name]) for name in self.top])
        pairs = zip(self.top, places, strict=True)
        return {x: flat[..., at].reshape(flat.shape[:2] + self.shapes[x]) for x, at in pairs}

    def _judged(self) -> dict[str, np.ndarray]:
        count = self.density.dimension - self.split
        self.slowest = np.arange(count)
        if count > _JUDGED_EFFECTS:
            parts = blocks(count, len(self.kept) * self.plan.num_chains // 4)
            slowness = [autocorrelations(self._field(0, x).swapaxes(0, 1)) for x in parts]
            self.slowest = np.sort(np.argsort(np.concatenate(slowness))[-_JUDGED_EFFECTS:])
        effects = {_SLOWEST: self._field(0, self.slowest).astype(float)} if count else {}
        return self._by_site(self._field(1)) | effects

    def _posterior(
        self, samples: dict[str, np.ndarray], ess: float, *, interrupted: bool = False
    ) -> Posterior:
        density, plan, steps = self.density, self.plan, self._steps()
        names = [label for site in self.bulk for label in density.sites.labels[site]]
        labels = density.sites.labels | {_SLOWEST: tuple(names[at] for at in self.slowest)}
        ending = "" if interrupted else plan.ending(steps, ess, spent=steps >= plan.budget)
        advise = Advisor(density=None, sampler="hmc", ending=ending)
        flags = np.arange(self.taken * plan.num_chains) < self.diverged
        problems = [replace(x, remedy=_AFTER_DIVERGENCE) for x in divergences(flags)]
        diagnosis = assemble_verdict(
            samples,
            replace(density.sites, latent=tuple(samples), labels=labels),
            Evidence(_EXACT, problems, advise),
            target_ess=plan.promised_ess,
            interrupted=interrupted,
            # The effects are as heavy-tailed as their SD, which is judged by its coordinate.
            unconstrained=self._by_site(self._field(2))
            | {_SLOWEST: np.zeros((*samples[self.top[0]].shape[:2], 0))},
        )
        settings = {
            "sampler": "hmc",
            **plan.settings(),
            "thinning": self.stride,
            "steps_per_chain": steps,
            "step_size": self.chains.step**2 / 2,
            "step_reductions": self.halvings,
            "sampling_gradient_evaluations": steps * plan.num_chains,
            "precision": str(density.dtype),
        }
        stats = {"lp": self._field(3), "diverging": self._field(4)}
        return Posterior(samples, diagnosis, self.chains.gradient_evaluations, stats, settings)


_AFTER_DIVERGENCE = (
    "Centre the predictors whose slopes vary, give the SDs tighter priors, or simplify the group "
    'terms. sampler="nuts" is a second opinion.'
)
