"""Call the entries of the site `coefficients` by the names of their terms."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from langevin_ppl.inference.results.comparison import Comparison
from langevin_ppl.inference.results.posterior import Posterior

_ENTRY = re.compile(r"\bcoefficients\[(\d+)\]")


@dataclass(frozen=True)
class Labels:
    """Puts `names[i]` wherever a result says `coefficients[i]`."""

    names: Sequence[str]

    def text(self, text: str) -> str:
        return _ENTRY.sub(lambda match: self.names[int(match[1])], text)

    def table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Renamed, and with the coefficients first."""
        order = sorted(table.index, key=lambda name: not _ENTRY.fullmatch(name))
        return table.loc[order].rename(index=self.text)

    def posterior(self, posterior: Posterior) -> Posterior:
        old = posterior.diagnosis
        samples = {"coefficients": posterior.samples["coefficients"], **posterior.samples}
        bias_table = None if old.bias.table is None else self.table(old.bias.table)
        diagnosis = replace(
            old,
            samples=samples,
            table=self.table(old.table),
            bias=replace(old.bias, message=self.text(old.bias.message), table=bias_table),
            problems=[*map(self.text, old.problems)],
            draw_problems=[*map(self.text, old.draw_problems)],
            notes=[*map(self.text, old.notes)],
        )
        return replace(posterior, samples=samples, diagnosis=diagnosis)

    def split(self, samples: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The draws with a site for each term."""
        others = dict(samples)
        coefficients = np.moveaxis(others.pop("coefficients"), -1, 0)
        return dict(zip(self.names, coefficients, strict=True)) | others

    def joined(self, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The samples that `split` was given."""
        others = dict(draws)
        return {"coefficients": np.stack([others.pop(name) for name in self.names], -1), **others}

    def comparison(self, comparison: Comparison) -> Comparison:
        """For a labelled posterior. Its own copy, which is saved and plotted, has a site a term."""
        return replace(
            comparison,
            notes=(),  # The fit has them, in its own words.
            posterior=with_samples(comparison.posterior, self.split(comparison.posterior.samples)),
        )


def with_samples(posterior: Posterior, samples: dict[str, np.ndarray]) -> Posterior:
    """The same draws under other sites, which no model has."""
    diagnosis = replace(posterior.diagnosis, samples=samples)
    return replace(posterior, samples=samples, diagnosis=diagnosis, density=None)
