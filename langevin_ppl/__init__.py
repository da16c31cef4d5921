"""Self-tuning Langevin sampling for NumPyro, with a verdict on every result."""

from typing import TYPE_CHECKING

from langevin_ppl._lazy import lazy_exports

__version__ = "0.1.0"

# `--help` and the SVM must not load JAX.
_EXPORTS: dict[str, list[str]] = {
    "density": ["LogDensity"],
    "diagnostics": ["Bias", "Diagnosis", "Problem"],
    "errors": ["InputError", "LangevinError", "LangevinWarning"],
    "inference": ["Comparison", "Posterior", "compare_estimates", "diagnose", "sample_posterior"],
    "models": [],
    "optimize": ["PointEstimate", "fit_map", "fit_mle"],
    "regression": ["RegressionFit", "regress"],
    "report": ["write_report"],
    "samplers": ["MALA", "SGLD", "ULA", "Langevin"],
    "storage": ["load", "save"],
    "svm": [],
    "tables": ["read_table"],
}
__all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)

if TYPE_CHECKING:
    from langevin_ppl.density import LogDensity as LogDensity
    from langevin_ppl.diagnostics import Bias as Bias, Diagnosis as Diagnosis, Problem as Problem
    from langevin_ppl.errors import (
        InputError as InputError,
        LangevinError as LangevinError,
        LangevinWarning as LangevinWarning,
    )
    from langevin_ppl.inference import (
        Comparison as Comparison,
        Posterior as Posterior,
        compare_estimates as compare_estimates,
        diagnose as diagnose,
        sample_posterior as sample_posterior,
    )
    from langevin_ppl.optimize import (
        PointEstimate as PointEstimate,
        fit_map as fit_map,
        fit_mle as fit_mle,
    )
    from langevin_ppl.regression import RegressionFit as RegressionFit, regress as regress
    from langevin_ppl.report import write_report as write_report
    from langevin_ppl.samplers import MALA as MALA, SGLD as SGLD, ULA as ULA, Langevin as Langevin
    from langevin_ppl.storage import load as load, save as save
    from langevin_ppl.tables import read_table as read_table
