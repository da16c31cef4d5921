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
