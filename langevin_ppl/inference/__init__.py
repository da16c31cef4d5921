"""Run a sampler until its answer is good enough, and judge draws from anywhere."""

import lazy_loader

# Judging a file of draws must not load JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
