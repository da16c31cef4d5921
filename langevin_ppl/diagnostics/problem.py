"""`Problem`: one reason not to trust a run. Programs read its code, and people its sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from langevin_ppl.text import escaped

Code = Literal[
    # Told by the sampler
    "interrupted",
    "not_sampled",
    "accidental_broadcast",
    "divergence",
    "unstable_step",
    "low_precision",
    "missed_modes",
    "inconsistent_gradient",
    "funnel",
    "unvisited_region",
    "short_tail",
    "large_bias",
    "unclear_bias",
    # Read from the draws
    "not_finite",
    "stuck",
    "too_few_draws",
    "one_chain",
    "identical_chains",
    "burn_in",
    "separate_modes",
    "not_settled",
    "high_r_hat",
    "low_ess",
    "heavy_tails",
    "uncertain_moments",
    # Known only as a sentence, as in a file from before there were codes
    "unknown",
]
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Problem:
    """What failed, where, and what to do. As text it is the message and then the remedy.

    Attributes:
        code: The kind of problem. Codes are stable, and the wording is not.
        sites: The sites at fault, the worst first. Empty when it is the run as a whole.
        message: What was found.
        remedy: What to do about it.
        from_draws: Whether it was read from the draws, and not told by the sampler.
    """

    code: Code
    sites: tuple[str, ...]
    message: str
    remedy: str
    from_draws: bool = False

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}" if self.remedy else self.message


def listed(names: Sequence[str] | Any) -> str:
    """The first few names, and a count of the rest."""
    shown = [escaped(name) for name in names[:_NAMES_SHOWN]]
    if len(names) > _NAMES_SHOWN:
        shown.append(f"{len(names) - _NAMES_SHOWN:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
