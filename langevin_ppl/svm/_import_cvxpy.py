"""Import CVXPY without JAX, which it would load only to look for the optional solver MPAX."""

import sys
from importlib import import_module
from importlib.util import find_spec

if "jax" not in sys.modules and find_spec("mpax") is None:
    sys.modules["jax"] = None  # type: ignore[assignment]  # makes `import jax` fail
    try:
        import_module("cvxpy")
    finally:
        del sys.modules["jax"]
