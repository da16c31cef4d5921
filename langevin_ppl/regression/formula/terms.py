"""The terms that a formula adds up. Each belongs to a `parameter`, which for the mean is blank."""

from dataclasses import dataclass


def prefixed(parameter: str, name: str) -> str:
    return f"{parameter}_{name}" if parameter else name


@dataclass(frozen=True)
class Term:
    """A product of factors, by name, with a coefficient for each of its columns."""

    factors: tuple[str, ...]
    parameter: str = ""

    @property
    def name(self) -> str:
        return prefixed(self.parameter, ":".join(self.factors) or "Intercept")


INTERCEPT = Term(())


@dataclass(frozen=True)
class GroupTerm:
    """`terms` whose coefficients vary between the combinations of the factors in `by`."""

    terms: tuple[Term, ...]
    by: tuple[str, ...]
    correlated: bool

    @property
    def grouping(self) -> str:
        return ":".join(self.by)

    @property
    def name(self) -> str:
        parts = [":".join(term.factors) for term in self.terms if term.factors]
        left = " + ".join([str(int(len(parts) < len(self.terms))), *parts])
        return f"({left} {'|' if self.correlated else '||'} {self.grouping})"


@dataclass(frozen=True)
class SmoothTerm:
    """A penalised function of the factors `along`, for each level of `by` or times its value.

    Attributes:
        kind: "s" for a spline, or "gp" for a Gaussian process.
        size: The number of basis functions, if the user chose it.
    """

    kind: str
    along: tuple[str, ...]
    by: str | None = None
    size: int | None = None
    period: float | None = None
    parameter: str = ""

    @property
    def factors(self) -> tuple[str, ...]:
        return self.along if self.by is None else (*self.along, self.by)

    @property
    def name(self) -> str:
        options = {"by": self.by, "period": self.period and f"{self.period:g}"}
        inside = [*self.along, *(f"{key}={x}" for key, x in options.items() if x)]
        return prefixed(self.parameter, f"{self.kind}({', '.join(inside)})")
