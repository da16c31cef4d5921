"""MAP, MLE, gradient descent and SGD on the log densities that the samplers use."""

from typing import TYPE_CHECKING

from langevin_ppl._lazy import lazy_exports

# The kernels share the search for modes, and must not load pandas.
_EXPORTS = {
    "estimate": ["PointEstimate"],
    "fit": ["fit_map", "fit_mle"],
    "objective": ["Objective", "l2_from_prior"],
    "textbook.descent": ["gradient_descent"],
    "textbook.run": ["DescentRun"],
    "textbook.spectrum": ["Curvature", "curvature"],
    "textbook.stochastic": ["stochastic_gradient_descent"],
}
__all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)

if TYPE_CHECKING:
    from langevin_ppl.optimize.estimate import PointEstimate as PointEstimate
    from langevin_ppl.optimize.fit import fit_map as fit_map, fit_mle as fit_mle
    from langevin_ppl.optimize.objective import (
        Objective as Objective,
        l2_from_prior as l2_from_prior,
    )
    from langevin_ppl.optimize.textbook.descent import gradient_descent as gradient_descent
    from langevin_ppl.optimize.textbook.run import DescentRun as DescentRun
    from langevin_ppl.optimize.textbook.spectrum import (
        Curvature as Curvature,
        curvature as curvature,
    )
    from langevin_ppl.optimize.textbook.stochastic import (
        stochastic_gradient_descent as stochastic_gradient_descent,
    )
