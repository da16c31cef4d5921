"""The terms that a formula adds up."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    """A product of factors, by name, with a coefficient for each of its columns."""

    factors: tuple[str, ...]

    @property
    def name(self) -> str:
        return ":".join(self.factors) or "Intercept"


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
        parts = [term.name for term in self.terms if term != INTERCEPT]
        left = " + ".join([str(int(INTERCEPT in self.terms)), *parts])
        return f"({left} {'|' if self.correlated else '||'} {self.grouping})"
