"""Every private or unstable use of JAX and NumPyro. tests/test_compat.py checks each one."""

import sys

import numpyro


def _attach_submodules() -> None:
    """Mend NumPyro after a lazy import, which is how ArviZ 1.x leaves it in `sys.modules`.

    If the next thing to touch it, in our code or the user's, is `import numpyro.distributions`,
    Python runs that subpackage twice, and the copy that it keeps lacks its submodules. From here
    on NumPyro is loaded, so it cannot happen again.
    """
    prefix = f"{numpyro.__name__}."  # Reading an attribute finishes the import.
    for name, module in list(sys.modules.items()):
        if name.startswith(prefix):
            parent, _, child = name.rpartition(".")
            vars(sys.modules[parent]).setdefault(child, module)


_attach_submodules()
