"""Results as text, with the digits that each scalar deserves."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from langevin_ppl.text import escaped

_LOCATIONS = ("mean", "q5", "median", "q95")
_PATTERNS = {
    "mcse_mean": ".2g",
    "mcse_sd": ".2g",
    "ess_bulk": ".0f",
    "ess_tail": ".0f",
    "r_hat": ".3f",
    "autocorr_time": ".1f",
    "tail_index": ".2f",
}
_WIDTH = 88
# A deterministic site gets one row for so many of a latent site.
_DERIVED_WAIT = 4
MISSING = "-"
# A line, a paragraph as a list of lines, or a table.
Block: TypeAlias = str | list[str] | pd.DataFrame


class Shown:
    """A result that prints, and shows in a notebook, as paragraphs and tables."""

    def _blocks(self) -> Sequence[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return to_text(self._blocks())

    def _repr_html_(self) -> str:
        return to_html(self._blocks())


def _escaped_block(block: Block) -> str | pd.DataFrame:
    """Only the breaks between a block's lines are ours. Any other came with a user's name."""
    if isinstance(block, pd.DataFrame):
        cells = block.map(lambda cell: escaped(cell) if isinstance(cell, str) else cell)
        return cells.rename(index=escaped, columns=escaped)
    return escaped(block) if isinstance(block, str) else "\n".join(map(escaped, block))


def to_text(blocks: Sequence[Block]) -> str:
    """For a terminal, with names escaped."""
    parts = map(_escaped_block, blocks)
    return "\n\n".join(x if isinstance(x, str) else x.to_string() for x in parts)


def wrapped(lines: Iterable[str]) -> list[str]:
    """Sentences, and items that start with a dash, at the width of a terminal."""
    # Escaped first, or a line break in a name would pass for a space.
    indented = ((escaped(line), "    " if line.startswith("  - ") else "  ") for line in lines)
    fill = partial(textwrap.wrap, width=_WIDTH, break_on_hyphens=False)
    return [part for line, indent in indented for part in fill(line, subsequent_indent=indent)]


def to_html(blocks: Sequence[Block]) -> str:
    """For a notebook, with text escaped and its lines kept."""
    opening = '<p style="white-space: pre-line">'
    return "".join(
        f"{opening}{html.escape(x)}</p>" if isinstance(x, str) else x.to_html()
        for x in map(_escaped_block, blocks)
    )


def to_scale(value: float, sd: float) -> str:
    """`value` down to the third significant digit of its `sd`: 0.0002013 for 2e-4 ± 2e-5."""
    if math.isnan(value):
        return MISSING
    if not (math.isfinite(value) and 0 < sd < math.inf):
        return f"{value:.6g}"
    decimals = 2 - math.floor(math.log10(sd))
    size = max(abs(value), sd)
    if size >= 1e-4 and size < 1e9 and decimals <= 12:
        return f"{value:z.{max(decimals, 0)}f}"
    return f"{value:.{min(math.floor(math.log10(size)) + decimals, 14)}e}"


def _cell(column: str, value: float, sd: float) -> str:
    if column in _LOCATIONS or column == "sd":
        return to_scale(value, sd)
    if math.isnan(value):
        return MISSING
    return format(value, _PATTERNS.get(column, ".3g") if abs(value) < 1e9 else ".3g")


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """A table of statistics with every number as text."""
    scale = table["sd"]
    if {"q5", "q95"} <= set(table.columns):
        # A heavy tail inflates the SD, which would round the quantiles away.
        width = table["q95"] - table["q5"]
        scale = scale.where(~((width > 0) & (width < scale)), width)
    cells = {
        column: [_cell(column, *pair) for pair in zip(table[column], scale, strict=True)]
        for column in table.columns
    }
    return pd.DataFrame(cells, index=table.index)


def worst_positions(
    table: pd.DataFrame, count: int, sites: np.ndarray, derived: np.ndarray
) -> np.ndarray:
    """The rows most in need of a look: not finite, stuck or imprecise. `derived` ones come last.

    The `sites` take turns to give their worst row, so that a large one hides no others.
    """
    with np.errstate(all="ignore"):
        errors = table[["mcse_mean", "mcse_sd"]].max(axis=1) / table["sd"]
        doubt = np.fmax(errors, table[["ess_bulk", "ess_tail"]].min(axis=1) ** -0.5)
    doubt = (doubt + table["r_hat"] - 1).fillna(math.inf).where(table["sd"] != 0, -math.inf)
    turn = doubt.groupby(sites).rank(method="first", ascending=False).to_numpy() - 1
    turn = np.where(derived, _DERIVED_WAIT * turn + 0.5, turn)
    chosen = np.lexsort((-doubt, turn, doubt == -math.inf))[:count]
    return chosen[np.lexsort((chosen, derived[chosen]))]
