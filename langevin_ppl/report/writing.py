"""`write_report`.

To report a new kind of result, name it in `_MODULES` and give that module a function
`page(result) -> Page`. One that holds a `Posterior` starts from `posterior.page`, and inserts
its own `Section`s. Blocks are escaped when they are rendered, so they hold plain text.
"""

import os
from importlib import import_module
from typing import Any

from langevin_ppl.files import replacing, require_writable
from langevin_ppl.report.page import render

_MODULES = {
    "PointEstimate": "estimate",
    "Comparison": "comparison",
    "RegressionFit": "regression",
    "SVMFit": "svm",
    "DualSVC": "svm",
    "Pipeline": "svm",
}


def write_report(result: Any, path: str | os.PathLike[str]) -> None:
    """Write one HTML file that opens offline: the verdict first, then the evidence.

    Args:
        result: Any result of this package, or anything that `diagnose` takes.
        path: The file. An existing one is replaced whole or not at all.
    """
    require_writable(path)
    kinds = (kind.__name__ for kind in type(result).__mro__)
    module = next((_MODULES[kind] for kind in kinds if kind in _MODULES), "posterior")
    text = render(import_module(f"{__package__}.{module}").page(result))
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
