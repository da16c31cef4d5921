from . import (
    density as density,
    diagnostics as diagnostics,
    errors as errors,
    inference as inference,
    models as models,
    optimize as optimize,
    regression as regression,
    report as report,
    samplers as samplers,
    storage as storage,
    svm as svm,
    tables as tables,
)
from .density import LogDensity as LogDensity
from .diagnostics import Bias as Bias, Diagnosis as Diagnosis, Problem as Problem
from .errors import (
    InputError as InputError,
    LangevinError as LangevinError,
    LangevinWarning as LangevinWarning,
)
from .inference import (
    Comparison as Comparison,
    Posterior as Posterior,
    compare_estimates as compare_estimates,
    diagnose as diagnose,
    sample_many as sample_many,
    sample_posterior as sample_posterior,
)
from .optimize import PointEstimate as PointEstimate, fit_map as fit_map, fit_mle as fit_mle
from .regression import (
    RegressionFit as RegressionFit,
    compare_models as compare_models,
    regress as regress,
)
from .report import write_report as write_report
from .samplers import MALA as MALA, SGLD as SGLD, ULA as ULA, Langevin as Langevin
from .storage import load as load, save as save
from .tables import read_table as read_table

__version__: str
