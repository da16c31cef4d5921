"""The verdict on a run, with the statistics behind it."""

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.bias import FAILING, Bias
from langevin_ppl.diagnostics.columns import Columns, scalar_sites
from langevin_ppl.diagnostics.formatting import Block, Shown, formatted, worst_positions
from langevin_ppl.diagnostics.problem import Problem
from langevin_ppl.diagnostics.thinning import autocorrelation
from langevin_ppl.diagnostics.thresholds import FEWEST_DRAWS_FOR_BURN_IN
from langevin_ppl.errors import InputError, require_count

_ROWS_PRINTED = 30
_COLUMNS_PRINTED = ["mean", "sd", "q5", "q95", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"]


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Shown):
    """Whether draws can be trusted, and why not.

    Attributes:
        findings: What is wrong, each with a code and a remedy. `ok` means that there is none.
        burn_in: Leading draws of each chain to discard. None if the chains never settled.
        thinning: Keeping every `thinning`-th draw makes the draws nearly independent.
        table: A row per scalar, for the draws after burn-in: `mean`, `sd`, `q5`, `median`, `q95`,
            `mcse_mean`, `mcse_sd`, `ess_bulk`, `ess_tail`, `r_hat`, `autocorr_time`, `tail_index`.
        bias: The step-size bias.
        thinned_ess: What thinning leaves of `ess`.
        notes: Things to know that do not speak against the run.
        samples: The draws that were judged, site name to `[chain, draw, ...]`.
        deterministic: The sites that are computed from the others.
        target_ess: The effective sample size that was asked for, if any.
    """

    findings: Sequence[Problem]
    burn_in: int | None
    thinning: int
    table: pd.DataFrame
    bias: Bias = field(default_factory=Bias)
    thinned_ess: float = math.nan
    notes: Sequence[str] = ()
    samples: dict[str, np.ndarray] = field(default_factory=dict)
    deterministic: Sequence[str] = ()
    target_ess: float | None = None

    @property
    def problems(self) -> tuple[str, ...]:
        """The `findings` as sentences."""
        return tuple(map(str, self.findings))

    @property
    def draw_problems(self) -> tuple[str, ...]:
        """Those `problems` that were read from the draws, not told by the sampler."""
        return tuple(str(finding) for finding in self.findings if finding.from_draws)

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.findings

    @property
    def ess(self) -> float:
        """The smallest bulk or tail effective sample size of any scalar."""
        return float(self.table[["ess_bulk", "ess_tail"]].min().min())

    def trim(self) -> dict[str, np.ndarray]:
        """The draws without their burn-in, and thinned to be nearly independent."""
        if self.burn_in is None:
            raise InputError(
                "The chains never settled, so no part of them can be kept. "
                + " ".join(self.problems)
            )
        return {
            site: draws[:, self.burn_in :: self.thinning].copy()
            for site, draws in self.samples.items()
        }

    def autocorrelation(
        self, var_names: str | Sequence[str] | None = None, *, max_lag: int | None = None
    ) -> pd.DataFrame:
        """The autocorrelation after burn-in, with a row per lag and a column per scalar.

        Args:
            var_names: Sites or scalars, such as "beta" or "beta[0]". All by default.
            max_lag: The last lag. By default three times `thinning`, and at least 20.
        """
        last = max(3 * self.thinning, 20) if max_lag is None else require_count("max_lag", max_lag)
        positions = scalar_positions(self, var_names)
        with np.errstate(all="ignore"):
            scalars = Columns.of(self.samples).after(self.burn_in).each(np.array(positions))
            functions = [autocorrelation(draws)[: last + 1] for draws in scalars]
        frame = pd.DataFrame(np.transpose(functions), columns=self.table.index[positions])
        return frame.rename_axis("lag")

    def _blocks(self) -> list[Block]:
        shown = self.table.iloc[shown_positions(self, _ROWS_PRINTED)][_COLUMNS_PRINTED]
        lines = [f"{label}: {text}." for label, text in facts(self).items()]
        if len(shown) < len(self.table):
            lines.insert(0, f"These are {least_certain(self, len(shown))}.")
        if self.bias.status not in FAILING:
            lines.append(self.bias.message)
        lines += (f"Note: {note}" for note in self.notes)
        return [verdict_lines(self), formatted(shown), lines]


def scalar_positions(diagnosis: Diagnosis, var_names: str | Sequence[str] | None) -> list[int]:
    """The rows of `diagnosis.table` for sites or scalars; all rows for None."""
    names = list(diagnosis.table.index)
    if var_names is None:
        return list(range(len(names)))
    known = {name: [position] for position, name in enumerate(names)}
    start = 0
    for site, draws in diagnosis.samples.items():
        known[site] = list(range(start, start := start + draws[0, 0].size))
    return [position for name in _chosen_names(var_names, known) for position in known[name]]


def shown_positions(
    diagnosis: Diagnosis, count: int, var_names: str | Sequence[str] | None = None
) -> np.ndarray:
    """At most `count` of `scalar_positions`, for a table or a plot that cannot hold them all."""
    positions = np.array(scalar_positions(diagnosis, var_names))
    sites = scalar_sites(diagnosis.samples, {})[positions]
    derived = np.isin(sites, list(diagnosis.deterministic))
    return positions[worst_positions(diagnosis.table.iloc[positions], count, sites, derived)]


def least_certain(diagnosis: Diagnosis, count: int) -> str:
    """What `shown_positions` chooses, in words."""
    total = len(diagnosis.table)
    return f"the {count} least certain of {total:,} values, taken from each variable in turn"


def chosen_sites(
    samples: Mapping[str, Any], var_names: str | Sequence[str] | None
) -> Mapping[str, Any]:
    """The draws of these sites; of all for None."""
    if var_names is None:
        return samples
    return {name: samples[name] for name in _chosen_names(var_names, samples)}


def _chosen_names(var_names: str | Sequence[str], known: Any) -> list[str]:
    """`var_names` as a list, each of which is in `known`."""
    wanted = [var_names] if isinstance(var_names, str) else list(dict.fromkeys(var_names))
    if not wanted:
        raise InputError("var_names is empty. Name at least one site, or leave it out.")
    for name in wanted:
        if name not in known:
            close = difflib.get_close_matches(str(name), list(known)) or list(known)[:10]
            raise InputError(
                f"There are no draws of {name!r}. Try one of: {', '.join(map(repr, close))}."
            )
    return wanted


def verdict_lines(diagnosis: Diagnosis) -> list[str]:
    """The verdict, then a line per problem."""
    if diagnosis.ok:
        return ["Verdict: OK. Every check passed."]
    return ["Verdict: NOT OK.", *(f"  - {problem}" for problem in diagnosis.problems)]


def facts(diagnosis: Diagnosis) -> dict[str, str]:
    """The size of the run, its burn-in and its thinning, in words."""
    num_chains, num_draws = next(iter(diagnosis.samples.values())).shape[:2]
    burn_in = f"{diagnosis.burn_in} draws"
    if diagnosis.burn_in is None:
        burn_in = "unknown" if num_draws < FEWEST_DRAWS_FOR_BURN_IN else "never settled"
    elif diagnosis.burn_in:
        burn_in += ", left out of the table"
    thinning = "none needed"
    if math.isnan(diagnosis.ess):
        thinning = "unknown"
    elif diagnosis.thinning > 1:
        thinning = f"1 draw in {diagnosis.thinning:,} is nearly independent"
        if math.isfinite(diagnosis.thinned_ess):
            thinning += (
                f"; keeping only those takes the smallest ESS from {diagnosis.ess:,.0f} to "
                f"{diagnosis.thinned_ess:,.0f}"
            )
    return {
        "Draws": f"{num_chains:,} chain{'s' * (num_chains > 1)} of {num_draws:,}",
        "Burn-in": burn_in,
        "Thinning": thinning,
    }
