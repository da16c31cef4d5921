"""Run a sampler until its answer is good enough, and judge draws from anywhere."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that judging a file of draws never pays for JAX.
_HOME = {
    "Comparison": "results.comparison",
    "Expectation": "results.expectation",
    "Posterior": "results.posterior",
    "compare_estimates": "results.comparison",
    "diagnose": "diagnosing",
    "sample_posterior": "sampling",
}
__all__ = sorted(_HOME)

if TYPE_CHECKING:
    from langevin_ppl.inference.diagnosing import diagnose as diagnose
    from langevin_ppl.inference.results.comparison import Comparison as Comparison
    from langevin_ppl.inference.results.comparison import compare_estimates as compare_estimates
    from langevin_ppl.inference.results.expectation import Expectation as Expectation
    from langevin_ppl.inference.results.posterior import Posterior as Posterior
    from langevin_ppl.inference.sampling import sample_posterior as sample_posterior


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
