"""Whether a model suits its data. That is apart from whether it was computed well."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from langevin_ppl.diagnostics.formatting import Block, Shown, wrapped

Fault = Literal[
    "influential_rows",
    "missing_curve",
    "overdispersion",
    "excess_zeros",
    "wrong_shares",
    "varying_slope",
    "unequal_zeros",
    "survival_curve",
    "unequal_spread",
    "skew",
    "heavy_tails",
]


@dataclass(frozen=True)
class Misfit:
    """One way in which the data are unlike the model. As text it is the message, then the remedy.

    Attributes:
        code: The kind of fault. Codes are stable, and the wording is not.
        columns: The predictors that it concerns, if any.
        family: The family to try, if another would help.
        formula: The whole formula to try, if another would help.
    """

    code: Fault
    message: str
    remedy: str
    columns: tuple[str, ...] = ()
    family: str | None = None
    formula: str | None = None

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


@dataclass(frozen=True, repr=False)
class ModelChecks(Shown):
    """What was found when the model was set against its data.

    Attributes:
        findings: The `Misfit` behind each of `problems`.
        checked: The faults that were looked for, which depend on the family and the terms.
        notes: Limits of the checks, such as that they used a sample of the rows.
    """

    findings: tuple[Misfit, ...] = ()
    checked: tuple[Fault, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether no fault was found, which does not prove the model right."""
        return not self.findings

    @property
    def problems(self) -> list[str]:
        """Each fault as a sentence, with the family or term to try."""
        return list(map(str, self.findings))

    @property
    def headline(self) -> str:
        if self.findings:
            return "does NOT suit the data"
        return "no fault found" if self.checked else "not checked"

    @property
    def remarks(self) -> list[str]:
        """What to say besides the `problems`."""
        looked = f"Looked for: {', '.join(fault.replace('_', ' ') for fault in self.checked)}."
        order = "One fault can cause another, so mend one at a time."
        first = [looked] if self.ok and self.checked else [order] * (len(self.findings) > 1)
        return [*first, *self.notes]

    def lines(self) -> Iterator[str]:
        """For a terminal."""
        yield " ".join([f"Model: {self.headline}.", *self.remarks])
        yield from (f"  - {problem}" for problem in self.problems)

    def _blocks(self) -> Sequence[Block]:
        return [wrapped(self.lines())]
