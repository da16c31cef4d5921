"""The kernel support vector machine, solved through its dual in CVXPY, with a certificate."""

from langevin_ppl.svm.certificate import Certificate, KKTResiduals
from langevin_ppl.svm.estimator import DualSVC
from langevin_ppl.svm.features import lift, polynomial_features, rbf_features
from langevin_ppl.svm.kkt import KKTReport, check_kkt
from langevin_ppl.svm.mercer import MercerCheck, check_mercer
from langevin_ppl.svm.plot import plot_boundary
from langevin_ppl.svm.primal import PrimalSolution, solve_primal

__all__ = [
    "Certificate",
    "DualSVC",
    "KKTReport",
    "KKTResiduals",
    "MercerCheck",
    "PrimalSolution",
    "check_kkt",
    "check_mercer",
    "lift",
    "plot_boundary",
    "polynomial_features",
    "rbf_features",
    "solve_primal",
]
