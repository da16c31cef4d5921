"""Self-tuning Langevin sampling for NumPyro, with a verdict on every result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `--help` and the SVM never pay for JAX.
_EXPORTS = {
    "density": ["LogDensity"],
    "diagnostics": ["Bias", "Diagnosis"],
    "errors": ["InputError", "LangevinError", "LangevinWarning"],
    "inference": ["Comparison", "Posterior", "compare_estimates", "diagnose", "sample_posterior"],
    "optimize": ["PointEstimate", "fit_map", "fit_mle"],
    "regression": ["RegressionFit", "regress"],
    "report": ["write_report"],
    "samplers": ["MALA", "SGLD", "ULA", "Langevin"],
    "storage": ["load", "save"],
    "tables": ["read_table"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBPACKAGES = {*_EXPORTS, "models", "svm"}
__all__ = sorted(_HOME)

if TYPE_CHECKING:
    from langevin_ppl.density import LogDensity as LogDensity
    from langevin_ppl.diagnostics import Bias as Bias
    from langevin_ppl.diagnostics import Diagnosis as Diagnosis
    from langevin_ppl.errors import InputError as InputError
    from langevin_ppl.errors import LangevinError as LangevinError
    from langevin_ppl.errors import LangevinWarning as LangevinWarning
    from langevin_ppl.inference import Comparison as Comparison
    from langevin_ppl.inference import Posterior as Posterior
    from langevin_ppl.inference import compare_estimates as compare_estimates
    from langevin_ppl.inference import diagnose as diagnose
    from langevin_ppl.inference import sample_posterior as sample_posterior
    from langevin_ppl.optimize import PointEstimate as PointEstimate
    from langevin_ppl.optimize import fit_map as fit_map
    from langevin_ppl.optimize import fit_mle as fit_mle
    from langevin_ppl.regression import RegressionFit as RegressionFit
    from langevin_ppl.regression import regress as regress
    from langevin_ppl.report import write_report as write_report
    from langevin_ppl.samplers import MALA as MALA
    from langevin_ppl.samplers import SGLD as SGLD
    from langevin_ppl.samplers import ULA as ULA
    from langevin_ppl.samplers import Langevin as Langevin
    from langevin_ppl.storage import load as load
    from langevin_ppl.storage import save as save
    from langevin_ppl.tables import read_table as read_table


def __getattr__(name: str) -> Any:
    if name in _HOME:
        return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBPACKAGES})
