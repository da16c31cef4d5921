"""Burn-in, autocorrelation, thinning and a verdict from plain arrays, without JAX."""

from langevin_ppl.diagnostics.adapter import preload
from langevin_ppl.diagnostics.bias import Bias
from langevin_ppl.diagnostics.columns import scalar_columns
from langevin_ppl.diagnostics.diagnosis import Diagnosis
from langevin_ppl.diagnostics.screening import smallest_ess
from langevin_ppl.diagnostics.verdict import diagnose_arrays

__all__ = ["Bias", "Diagnosis", "diagnose_arrays", "preload", "scalar_columns", "smallest_ess"]
