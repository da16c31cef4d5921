"""Keep compiled programs on disk, under a key that is known before they are traced.

JAX's own cache is keyed by the lowered program, and tracing and lowering take four times as
long as loading. Here the key is the model's structure, the arguments' shapes, this package's
source, and the versions, settings and processor. A primitive is known only by its name, so the
shelf is for this package's own models and not for users'.
"""

import hashlib
import os
import pickle
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jaxlib
import numpy as np
import numpyro

from langevin_ppl.files import replacing

Function = Callable[..., Any]
_PACKAGE = Path(__file__).parents[1]
_DIGEST_SIZE = hashlib.sha256().digest_size


class NotDescribable(Exception):
    """No text would tell this value from every other, in every process."""


class Shelf:
    """Programs in `folder`. Loading one runs its code, so only the user may write there."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._setting = folder, _describe_setting()
        self._programs: dict[Any, Any] = {}

    def call(self, function: Function, jit: Function, arguments: tuple[Any, ...]) -> Any:
        """`jit(function)(*arguments)`, from the shelf if it is there."""
        leaves, tree = jax.tree.flatten(arguments)
        signature = function, tree, tuple(map(_kind, leaves)), jax.dtypes.result_type(float)
        if (program := self._programs.get(signature)) is None:
            program = self._program(function, jit, tree, leaves, signature)
            self._programs[signature] = program
        return program(*leaves)

    def _program(
        self, function: Function, jit: Function, tree: Any, leaves: list[Any], signature: Any
    ) -> Function:
        def flat(*leaves: Any) -> Any:
            return function(*tree.unflatten(leaves))

        try:
            key = hashlib.sha256((self._setting + describe(signature)).encode()).hexdigest()
        except NotDescribable:
            return jit(flat)
        with suppress(Exception):  # Whatever is wrong with an entry, compiling is the remedy.
            return _loaded((self.folder / key).read_bytes())
        # A program that came from JAX's cache cannot be stored again. A new name avoids that.
        flat.__name__ = f"shelved_{key[:16]}"
        lowered = jit(flat).lower(*leaves)
        compiled = lowered.compile()
        # A custom call, as into LAPACK, is set up by lowering, which a loaded program skips.
        if "custom_call" not in lowered.as_text():
            with suppress(Exception):
                _store(compiled, leaves, self.folder / key)
        return compiled


def _kind(leaf: Any) -> Any:
    """What `jax.typeof` tells, at a fraction of its cost."""
    return np.shape(leaf), getattr(leaf, "dtype", type(leaf)), getattr(leaf, "weak_type", False)


def describe(value: Any) -> str:
    """Text that is the same in every process, and only for values that compile alike."""
    if is_dataclass(value) and not isinstance(value, type):
        return describe((type(value), [getattr(value, f.name) for f in fields(value) if f.compare]))
    if isinstance(value, jax.tree_util.PyTreeDef):
        return describe((value.node_data(), value.children()))
    if isinstance(value, tuple | list):
        return f"{type(value).__name__}({','.join(map(describe, value))})"
    if value is None or isinstance(value, int | float | str | bytes | np.dtype | np.number | Enum):
        return repr(value)
    if isinstance(value, type | FunctionType):
        if "<" not in value.__qualname__:
            return f"{value.__module__}.{value.__qualname__}"
    elif type(value).__module__.startswith("jax.") and " at 0x" not in repr(value):
        return repr(value)
    raise NotDescribable


def _describe_setting() -> str:
    source = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_PACKAGE.rglob("*.py")))))
    versions = [module.__version__ for module in (jax, jaxlib, np, numpyro)]
    flags = sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS")
    return repr((source.hexdigest(), versions, platform.python_version(), flags, _processor()))


def _processor() -> Any:
    """Programs use every instruction of their processor, and a home folder may serve several."""
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return line
    return platform.uname()


def _loaded(stored: bytes) -> Function:
    # Imported here, where a JAX that has moved it costs only the shelf.
    from jax.experimental.serialize_executable import deserialize_and_load

    digest, content = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
    if hashlib.sha256(content).digest() != digest:
        raise ValueError("The entry is damaged.")
    return deserialize_and_load(*pickle.loads(content))


def _store(compiled: Any, leaves: list[Any], path: Path) -> None:
    """Write the program, once a loaded copy has given the same result."""
    from jax.experimental.serialize_executable import serialize

    content = pickle.dumps(serialize(compiled))
    stored = hashlib.sha256(content).digest() + content
    found, expected = (jax.tree.leaves(run(*leaves)) for run in (_loaded(stored), compiled))
    if all(map(partial(np.array_equal, equal_nan=True), found, expected)):
        with replacing(path) as scratch:
            scratch.write_bytes(stored)
