"""Write a problem's remedy from its code, the model, the sampler and how that was called.

A check gives the remedy that holds for any draws. It is kept whole or replaced, and never edited.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from langevin_ppl.density import Density
from langevin_ppl.density.structure import Structure, structure_of
from langevin_ppl.diagnostics.problem import Problem, listed
from langevin_ppl.samplers.maps import IDENTITY, Reparameterization

_SLOW = {"low_ess", "high_r_hat", "not_settled"}
_BIASED = {"large_bias", "unclear_bias", "short_tail"}
_APART = {"separate_modes", "missed_modes"}
_NARROW = {"funnel", "divergence"}
_TRAJECTORIES = ("nuts", "hmc", "exact")


@dataclass(frozen=True, kw_only=True)
class Advisor:
    """What is known of a run besides its draws.

    Attributes:
        density: The model, where it is known.
        sampler: The kernel's name in lower case.
        in_mcmc: Whether the user ran NumPyro's `MCMC`, which has no argument `sampler`.
        ending: Why sampling ended short of its target, and what would let it go on.
        num_modes: How many modes that matter the search found.
        reparameterization: The coordinates that the sampler moved in.
        may_jump: Whether the chains would jump between the modes under the default sampler.
        tried_nuts: Whether NUTS has had its turn, and done worse.
    """

    density: Density | None
    sampler: str
    in_mcmc: bool = False
    ending: str = ""
    num_modes: int = 1
    reparameterization: Reparameterization = IDENTITY
    may_jump: bool = False
    tried_nuts: bool = False

    def __call__(self, problem: Problem) -> Problem:
        if problem.code == "divergence" and self._structure.bounded:
            return self._moving_support(problem)
        steps = self._first_step(problem), self._rewriting(problem), self._other_sampler(problem)
        message = " ".join(filter(None, [self._cause(problem), problem.message]))
        return replace(problem, message=message, remedy=" ".join(filter(None, steps)))

    def _cause(self, problem: Problem) -> str:
        if problem.code in _SLOW and self.num_modes > 1:
            return (
                f"The posterior has {self.num_modes} modes or more, and the chains seldom cross "
                "between them."
            )
        if problem.code in ("burn_in", "high_r_hat", "not_settled") and self.ending:
            return "The chains mix too slowly for the steps that they were given."
        return ""

    def _first_step(self, problem: Problem) -> str:
        match problem.code:
            case "low_ess" | "too_few_draws" if self.ending:
                return self.ending
            case "high_r_hat" | "not_settled" if self.ending:
                return "If the traces drift without end, a prior is not proper."
            case "divergence" if self._centred_term(problem):
                return ""
            case "stuck":
                return "Give another start with init_strategy, or call numpyro.enable_x64()."
            case "separate_modes" | "missed_modes" if self.may_jump and not self.in_mcmc:
                return "Leave sampler out for the default, which jumps between modes."
        return problem.remedy

    def _rewriting(self, problem: Problem) -> str:
        """How to change the model, where its form is a likely cause."""
        code = problem.code
        if code not in _SLOW | _BIASED | _NARROW or (code in _SLOW and self.num_modes > 1):
            return ""
        if name := self._centred_term(problem):
            return (
                f"The scale of {name} is set by {listed(self._structure.centred[name])}: write "
                f"{name} in non-centred form, as its mean plus that scale times a standard Normal "
                "variable."
            )
        if code == "funnel":
            return f"Give {problem.sites[0]} a prior that keeps it away from those values."
        return ""

    def _other_sampler(self, problem: Problem) -> str:
        code, is_langevin = problem.code, self.sampler == "langevin"
        if code in _SLOW | _APART and self.num_modes > 1:
            is_other = self.in_mcmc and self.may_jump
            return "Or use Langevin with its defaults, which jumps between modes." * is_other
        if code == "inconsistent_gradient":
            kernel = "adjust=True" if is_langevin else "Langevin"
            return f"Or use {kernel}, whose accept test allows for both."
        has_tried = self.tried_nuts or self.sampler in _TRAJECTORIES
        if code in {"low_ess", "funnel", *_BIASED} and not has_tried:
            return "Or use the kernel NUTS." if self.in_mcmc else 'Or use sampler="nuts".'
        return ""

    @property
    def changed_sites(self) -> dict[str, list[str]]:
        return self.reparameterization.sites(self.density) if self.density else {}

    @property
    def scale_mixtures(self) -> list[str]:
        return self.reparameterization.scale_mixtures(self.density) if self.density else []

    @property
    def is_centred(self) -> bool:
        """Whether one site sets the scale of another, which is how most funnels arise."""
        return bool(self._structure.centred)

    @cached_property
    def _structure(self) -> Structure:
        # A user's own distribution may not show its parts, and advice must never cost the draws.
        with suppress(Exception):
            if self.density is not None:
                return structure_of(self.density)
        return Structure()

    def _centred_term(self, problem: Problem) -> str:
        """One that the problem touches, and that the sampler has not whitened."""
        for name, scales in self._structure.centred.items():
            is_touched = not problem.sites or {name, *scales} & set(problem.sites)
            if is_touched and name not in self.changed_sites.get("whitened", ()):
                return name
        return ""

    def _moving_support(self, problem: Problem) -> Problem:
        name, parents = next(iter(self._structure.bounded.items()))
        return replace(
            problem,
            sites=parents,
            message=f"{problem.message} The support of {name} depends on the parameter "
            f"{listed(parents)}, so the density drops to zero where an observation leaves it.",
            remedy=f"Give the prior of {listed(parents)} the bound that the data set, as its own "
            "support.",
        )
