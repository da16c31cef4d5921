"""Run a sampler until its answer is good enough, and judge draws from anywhere."""

from typing import TYPE_CHECKING

from langevin_ppl._lazy import lazy_exports

# Judging a file of draws must not load JAX.
_EXPORTS = {
    "diagnosing": ["diagnose"],
    "results.comparison": ["Comparison", "compare_estimates"],
    "results.expectation": ["Expectation"],
    "results.posterior": ["Posterior"],
    "sampling": ["sample_posterior"],
}
__all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)

if TYPE_CHECKING:
    from langevin_ppl.inference.diagnosing import diagnose as diagnose
    from langevin_ppl.inference.results.comparison import (
        Comparison as Comparison,
        compare_estimates as compare_estimates,
    )
    from langevin_ppl.inference.results.expectation import Expectation as Expectation
    from langevin_ppl.inference.results.posterior import Posterior as Posterior
    from langevin_ppl.inference.sampling import sample_posterior as sample_posterior
