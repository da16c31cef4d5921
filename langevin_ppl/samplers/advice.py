"""Fit a problem's remedy to the model, to the sampler, and to the function that the user called."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from langevin_ppl.density import Density
from langevin_ppl.density.structure import Structure, structure_of
from langevin_ppl.diagnostics.problem import IF_HIERARCHICAL, Problem, listed
from langevin_ppl.samplers.maps import IDENTITY, Reparameterization

_SLOW = {"low_ess", "high_r_hat", "not_settled"}
_BIASED = {"large_bias", "unclear_bias", "short_tail"}
_TOO_SLOW = "The chains mix too slowly for the steps that they were given."
_ADJUSTED = "Langevin with adjust=True"
_JUMPS = "which jumps between modes"
_APART = {"separate_modes", "missed_modes"}
_NARROW = {"funnel", "divergence"}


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
        may_jump: Whether the chains would jump between those if no sampler were named.
        countless_modes: Whether the search was still finding more when it ended.
    """

    density: Density | None
    sampler: str
    in_mcmc: bool = False
    ending: str = ""
    num_modes: int = 1
    reparameterization: Reparameterization = IDENTITY
    may_jump: bool = False
    countless_modes: bool = False

    def __call__(self, problem: Problem) -> Problem:
        code, remedies = problem.code, [problem.remedy]
        if code == "divergence" and self._structure.bounded:
            return self._moving_support(problem)
        if code in _SLOW | _APART and self.num_modes > 1:
            return self._between_modes(problem)
        if code in ("burn_in", "high_r_hat", "not_settled") and self.ending:
            problem = replace(problem, message=f"{_TOO_SLOW} {problem.message}")
        if self.density is not None:
            remedies = [problem.remedy.removesuffix(IF_HIERARCHICAL)]
        if code == "low_ess" and self.ending:
            remedies = [self.ending]
        elif code in _SLOW and self.ending:
            remedies = [problem.remedy.removeprefix("Take more draws.").strip()]
        if code in _NARROW and (non_centred := self._non_centred(problem)):
            remedies = [non_centred]
        elif code in _SLOW | _BIASED:
            remedies.append(self._non_centred(problem))
        elif code == "funnel":
            remedies = [
                f"Rewrite the terms whose spread {problem.sites[0]} sets, so that the spread of "
                "what is sampled does not depend on it."
            ]
        if code == "inconsistent_gradient":
            remedies.append(f"Or use {_ADJUSTED}, whose accept test allows for both.")
        elif code in {"low_ess", "funnel", *_BIASED} and self.sampler not in (
            "nuts",
            "hmc",
            "exact",
        ):
            remedies.append(f"Or use {self._kernel('nuts')}.")
        return replace(problem, remedy=" ".join(filter(None, remedies)))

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

    def _between_modes(self, problem: Problem) -> Problem:
        if self.countless_modes and problem.code == "missed_modes":
            return problem
        if problem.code in _SLOW:
            cause = (
                f"The posterior has {self.num_modes} modes or more, and the chains seldom cross "
                "between them."
            )
            remedy = (self.ending if problem.code == "low_ess" else "") or "Take far more draws."
            problem = replace(problem, message=f"{cause} {problem.message}", remedy=remedy)
        if self.in_mcmc:
            return replace(problem, remedy=f"{problem.remedy} Or use sample_posterior, {_JUMPS}.")
        if self.may_jump and not self.countless_modes:
            return replace(problem, remedy=f"Leave sampler out for the default, {_JUMPS}.")
        return problem

    def _kernel(self, name: str) -> str:
        return f"the kernel {name.upper()}" if self.in_mcmc else f'sampler="{name}"'

    def _non_centred(self, problem: Problem) -> str:
        """For a centred term that the problem touches, if there is one."""
        for name, scales in self._structure.centred.items():
            if name in self.changed_sites.get("whitened", ()):
                continue
            if not problem.sites or {name, *scales} & set(problem.sites):
                return (
                    f"The scale of {name} is set by {listed(scales)}: write {name} in non-centred "
                    "form, as its mean plus that scale times a standard Normal variable."
                )
        return ""

    def _moving_support(self, problem: Problem) -> Problem:
        name, parents = next(iter(self._structure.bounded.items()))
        return replace(
            problem,
            sites=parents,
            message=f"{problem.message} The support of {name} depends on the parameter "
            f"{listed(parents)}, so the density drops to zero where an observation leaves it.",
            remedy=f"Give the prior of {listed(parents)} the bound that the data set, as its own "
            f"support, or use {_ADJUSTED}.",
        )
