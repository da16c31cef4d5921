"""The remedies of a run in words, for its result and its progress bar."""

from collections.abc import Iterator, Sequence

from langevin_ppl.inference.running.run import Remedy

_ACTIONS = {
    "run_longer": "the run was lengthened",
    "shorten_step": "the step was shortened",
    "less_friction": "the trajectories were lengthened",
    "adjust": "the accept test was turned on",
    "wall": "NaN was taken for a density of zero",
    "exact": "NUTS took over, with the tuning so far",
    "step_down": "the sampler before it went on",
    "one_labelling": "all chains moved to one labelling",
    "jump": "the chains began to jump between the modes",
}
_CAUSES = {
    "inconsistent_gradient": "the log density has a jump, or a gradient that disagrees with it",
    "wall": "the density falls to zero where it ends",
    "divergence": "steps diverged",
    "funnel": "the posterior is a funnel",
    "short_tail": "the draws stopped short of a tail",
    "unvisited_region": "the density reached beyond the draws",
    "large_bias": "the step biased the draws",
    "unclear_bias": "the step might have biased the draws",
    "separate_modes": "the posterior has separate modes",
    "low_ess": "the chains mixed too slowly",
    "slower": "NUTS did worse",
    "heavy_tails": "a tail is heavy",
    "uncertain_moments": "a mean or SD was uncertain",
}
_OTHERWISE = "the chains had not settled"


def label(remedy: Remedy) -> str:
    return f"{remedy.action} for {remedy.cause}".replace("_", " ")


def remedy_note(remedies: Sequence[Remedy]) -> Iterator[str]:
    """A note that tells them in order, if there were any."""
    if remedies:
        yield " ".join(
            f"Since {_CAUSES.get(cause, _OTHERWISE)}, {_ACTIONS[action]}"
            + (
                f" ({count} times)."
                if (count := remedies.count(Remedy(action, cause))) > 1
                else "."
            )
            for action, cause in dict.fromkeys(remedies)
        )
