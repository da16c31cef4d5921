"""MAP, MLE, gradient descent and SGD on the log densities that the samplers use."""

import lazy_loader

# The kernels share the search for modes, and must not load pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
