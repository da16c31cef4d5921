"""MAP, MLE, gradient descent and SGD on the log densities that the samplers use."""

from typing import Any

import lazy_loader

_from_stub, _, _own = lazy_loader.attach_stub(__name__, __file__)
# Public here, but defined above `regression`, whose formulas they take.
_DESCENTS = ["gradient_descent", "stochastic_gradient_descent"]
__all__ = sorted([*_own, *_DESCENTS])


def __getattr__(name: str) -> Any:
    if name in _DESCENTS:
        from langevin_ppl.descent import methods

        return getattr(methods, name)
    return _from_stub(name)


def __dir__() -> list[str]:
    return list(__all__)
