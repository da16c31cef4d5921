"""From plain arrays to statistics, coded problems and a verdict, without JAX."""

import lazy_loader

# The kernels share `Problem` and the thresholds, and must not load pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
