"""What stands in for the rows of a fit that was saved without them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from langevin_ppl.errors import InputError
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.results.model_checks import ModelChecks


@dataclass(frozen=True)
class AbsentRows:
    """Any use of the rows is refused here, so that no result comes from an empty table.

    Attributes:
        empty: The observations' shape, with no row.
        total: How many there were, each as often as its weight said.
        checks: What the model checks found in them.
    """

    empty: Observations
    total: int
    checks: ModelChecks

    @classmethod
    def of(cls, data: Observations, checks: ModelChecks) -> "AbsentRows":
        # That message may quote a cell.
        findings = tuple(
            replace(x, message="A few rows sway the fit.") if x.code == "influential_rows" else x
            for x in checks.findings
        )
        return cls(
            data.take(np.arange(0)), int(data.counts.sum()), replace(checks, findings=findings)
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise InputError(
            "This needs the fitted rows, and the fit was saved without them. Give a table to "
            "predict, or to effects or means as data; for anything else, fit it again."
        )
