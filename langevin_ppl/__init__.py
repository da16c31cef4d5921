"""Self-tuning Langevin sampling for NumPyro, with a verdict on every result."""

import pkgutil

import lazy_loader

__version__ = "0.3.0.dev0"

# The names in __init__.pyi load on first use.
# `--help` and the SVM must not load JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# Subpackages are attributes, but `import *` must not load them.
__all__ = sorted(set(__all__) - {module.name for module in pkgutil.iter_modules(__path__)})
