"""A posterior to be sampled, its stored answer, and how far draws are from that."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Samples = Mapping[str, np.ndarray]
# For each site, lists of its scalars' `mean` and `sd`, and where known `q5`, `q95`, `mcse_mean`
# and `mcse_sd`. With `log` they are those of logarithms, and with `take` of these scalars only.
Answer = dict[str, dict[str, Any]]
ANSWERS = Path(__file__).parent / "answers"
# Smooth, with one mode and no funnel, as decided from the mathematics.
WELL_BEHAVED = "well-behaved"
TAIL = 0.05


class Formula(NamedTuple):
    text: str
    table: Any
    family: str = "gaussian"
    link: str | None = None
    # The column of `summary()` to compare, and a function for a peer's estimates and their errors.
    estimates: tuple[str, Callable[[], Any]] | None = None
    # Where Bambi spells it otherwise: the formulas, the family, and options of its `fit`.
    in_bambi: tuple[str, str, dict[str, Any]] | None = None


@dataclass(frozen=True, eq=False)
class Target:
    """A NumPyro model and its data, or a formula for `regress`.

    Attributes:
        derive: From the sites' draws to the judged quantities, where those are not sites.
        sampler: What to pass to `sample_posterior` in place of the default.
        reference: Makes the form of this posterior on which NUTS finds the answer to store.
        known: An answer that is not stored here.
    """

    model: Callable[..., Any] | Formula
    args: tuple[Any, ...] = ()
    kind: str = ""
    derive: Callable[[Samples], Samples] = dict
    sampler: Any = None
    reference: Callable[[], "Target"] | None = None
    known: Answer | None = None
    name: str = ""

    @property
    def path(self) -> Path:
        return ANSWERS / f"{self.name}.json"

    @property
    def checksum(self) -> float:
        return float(
            sum(np.linalg.norm(np.ravel(x).astype(float, copy=False), 1) for x in self.args)
        )

    def answer(self) -> Answer | None:
        if self.known or not self.path.exists():
            return self.known
        stored = json.loads(self.path.read_text())
        if not np.isclose(stored["checksum"], self.checksum, rtol=1e-8):
            raise ValueError(f"{self.path} is the answer for other data. Store a new one.")
        return stored["sites"]

    def store(self, answer: Answer, source: str) -> None:
        """One line a site, with each number to a ten-thousandth of its scalar's SD."""

        def rounded(known: dict[str, Any]) -> dict[str, Any]:
            digits = (4 - np.floor(np.log10(known["sd"]))).astype(int).tolist()
            numbers = known.keys() - {"log", "take"}
            return known | {
                key: list(map(round, map(float, known[key]), digits)) for key in numbers
            }

        head = json.dumps({"source": source, "checksum": self.checksum})[:-1]
        sites = ",\n".join(f"{json.dumps(k)}: {json.dumps(rounded(x))}" for k, x in answer.items())
        self.path.write_text(f'{head}, "sites": {{\n{sites}\n}}}}\n')


def scalars(draws: np.ndarray, known: Mapping[str, Any]) -> np.ndarray:
    """A site's judged scalars as `[chain, draw, scalar]`. As logs, scales show a missed neck."""
    x = np.asarray(draws, float)
    x = x.reshape(*x.shape[:2], -1)[..., known.get("take", slice(None))]
    if x.shape[-1] != len(known.get("mean", x[0, 0])):
        raise ValueError(f"{x.shape[-1]} scalars were drawn, and {len(known['mean'])} are known.")
    with np.errstate(all="ignore"):
        return np.log(x) if known.get("log") else x


def judged(samples: Samples, answer: Answer) -> np.ndarray:
    return np.concatenate([scalars(samples[site], x) for site, x in answer.items()], axis=-1)


def column(answer: Answer, key: str, default: float = np.nan) -> np.ndarray:
    return np.concatenate([x.get(key, np.full(len(x["mean"]), default)) for x in answer.values()])


def errors(draws: np.ndarray, answer: Answer) -> np.ndarray:
    """Of the mean in SDs, the SD as a share, and the two tails' shares, as `[statistic, scalar]`.

    Broken draws have infinite errors, which fail every limit. An unknown tail has none.
    """
    mean, sd, low, high = (column(answer, key) for key in ("mean", "sd", "q5", "q95"))
    if not np.isfinite(draws).all():
        return np.full((4, len(mean)), np.inf)
    x = draws.reshape(-1, len(mean))
    tails = np.where(np.isnan(low), 0, np.mean([x < low, x > high], axis=1) - TAIL)
    return np.abs([(x.mean(0) - mean) / sd, x.std(0, ddof=1) / sd - 1, *tails])
