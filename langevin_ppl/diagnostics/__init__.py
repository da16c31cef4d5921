"""From plain arrays to statistics, coded problems and a verdict, without JAX."""

from typing import TYPE_CHECKING

from langevin_ppl._lazy import lazy_exports

# The kernels share `Problem` and the thresholds, and must not load pandas.
_EXPORTS = {
    "bias": ["Bias"],
    "diagnosis": ["Diagnosis"],
    "problem": ["Problem"],
    "verdict": ["diagnose_arrays"],
}
__all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)

if TYPE_CHECKING:
    from langevin_ppl.diagnostics.bias import Bias as Bias
    from langevin_ppl.diagnostics.diagnosis import Diagnosis as Diagnosis
    from langevin_ppl.diagnostics.problem import Problem as Problem
    from langevin_ppl.diagnostics.verdict import diagnose_arrays as diagnose_arrays
