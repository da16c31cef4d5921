"""`write_report`.

To report a new kind of result, name it in `_MODULES` and give that module a function
`page(result) -> Page`. One that holds a `Posterior` starts from `posterior.sampling_page`, and
inserts its own `Section`s. Blocks are escaped when they are rendered, so they hold plain text.
"""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from langevin_ppl.errors import InputError
from langevin_ppl.files import replacing, require_writable
from langevin_ppl.report.page import render

_MODULES = {
    "PointEstimate": "estimate",
    "Comparison": "comparison",
    "RegressionFit": "regression",
    "SVMFit": "svm",
    "DualSVC": "svm",
    "Pipeline": "svm",
    "DescentRun": "descent",
}


def write_report(
    result: Any,
    path: str | os.PathLike[str],
    *,
    parameters: Sequence[str] | None = None,
    interval: float | None = None,
) -> None:
    """Write one HTML file that opens offline: the verdict first, then the evidence.

    Args:
        result: Any result of this package, or anything that `diagnose` takes. Several
            descents may come as a list, or as a dictionary that names them.
        path: The file. An existing one is replaced whole or not at all.
        parameters: For descents, the two scalars over which their paths are drawn.
        interval: For results with draws, the probability within each interval. By default 0.9.
    """
    require_writable(path)
    members = result.values() if isinstance(result, dict) else result
    members = members if isinstance(result, dict | list | tuple) else ()
    first = next((x for x in members if type(x).__name__ == "DescentRun"), result)
    kinds = (kind.__name__ for kind in type(first).__mro__)
    module = next((_MODULES[kind] for kind in kinds if kind in _MODULES), "posterior")
    options: dict[str, Any] = {} if parameters is None else {"parameters": parameters}
    if options and module != "descent":
        raise InputError("parameters chooses the axes of a descent's path. Leave it out.")
    if interval is not None:
        if module not in ("posterior", "comparison", "regression"):
            raise InputError(f"A {type(first).__name__} has no draws. Leave interval out.")
        options["interval"] = interval
    text = render(import_module(f"{__package__}.{module}").page(result, **options))
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
