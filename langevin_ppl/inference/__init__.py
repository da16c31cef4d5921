"""Run a sampler until its answer is good enough, and judge draws from anywhere."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that judging a file of draws never pays for JAX.
_HOME = {
    "Comparison": "comparison",
    "Expectation": "expectation",
    "Posterior": "posterior",
    "compare_estimates": "comparison",
    "diagnose": "verdict",
    "sample_posterior": "sampling",
}
__all__ = sorted(_HOME)

if TYPE_CHECKING:
    from langevin_ppl.inference.comparison import Comparison as Comparison
    from langevin_ppl.inference.comparison import compare_estimates as compare_estimates
    from langevin_ppl.inference.expectation import Expectation as Expectation
    from langevin_ppl.inference.posterior import Posterior as Posterior
    from langevin_ppl.inference.sampling import sample_posterior as sample_posterior
    from langevin_ppl.inference.verdict import diagnose as diagnose


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
