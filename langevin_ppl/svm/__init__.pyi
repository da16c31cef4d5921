from .certificate import Certificate as Certificate, KKTResiduals as KKTResiduals
from .estimator import DualSVC as DualSVC
from .features import (
    lift as lift,
    polynomial_features as polynomial_features,
    rbf_features as rbf_features,
)
from .fit import SVMFit as SVMFit
from .fitting import fit_svm as fit_svm
from .kkt import KKTReport as KKTReport, check_kkt as check_kkt
from .mercer import MercerCheck as MercerCheck, check_mercer as check_mercer
from .plot import plot_boundary as plot_boundary
from .primal import PrimalSolution as PrimalSolution, solve_primal as solve_primal
