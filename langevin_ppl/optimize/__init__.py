"""MAP, MLE, gradient descent and SGD on the log densities that the samplers use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that the kernels can share the mode search without loading pandas.
_HOME = {
    "Curvature": "textbook.spectrum",
    "DescentRun": "textbook.run",
    "Objective": "objective",
    "PointEstimate": "estimate",
    "curvature": "textbook.spectrum",
    "fit_map": "fit",
    "fit_mle": "fit",
    "gradient_descent": "textbook.descent",
    "l2_from_prior": "objective",
    "stochastic_gradient_descent": "textbook.stochastic",
}
__all__ = sorted(_HOME)

if TYPE_CHECKING:
    from langevin_ppl.optimize.estimate import PointEstimate as PointEstimate
    from langevin_ppl.optimize.fit import fit_map as fit_map
    from langevin_ppl.optimize.fit import fit_mle as fit_mle
    from langevin_ppl.optimize.objective import Objective as Objective
    from langevin_ppl.optimize.objective import l2_from_prior as l2_from_prior
    from langevin_ppl.optimize.textbook.descent import gradient_descent as gradient_descent
    from langevin_ppl.optimize.textbook.run import DescentRun as DescentRun
    from langevin_ppl.optimize.textbook.spectrum import Curvature as Curvature
    from langevin_ppl.optimize.textbook.spectrum import curvature as curvature
    from langevin_ppl.optimize.textbook.stochastic import (
        stochastic_gradient_descent as stochastic_gradient_descent,
    )


def __getattr__(name: str) -> Any:
    if name in _HOME:
        return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
