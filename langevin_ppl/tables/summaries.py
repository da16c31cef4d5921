"""Tell rows of totals and means from data, by their arithmetic."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from langevin_ppl.errors import LangevinWarning
from langevin_ppl.tables.layout import is_blank
from langevin_ppl.tables.names import describe_rows
from langevin_ppl.tables.spelling import is_number, parse_number

_MOST_SUMMARIES, _MOST_COLUMNS, _MOST_TEXTS, _MOST_COMPARED = 8, 30, 200_000, 500
# A label alone proves nothing. It only makes a coincidence the less likely explanation.
_LABEL = re.compile(r"\b((sub)?total|average|mean|avg|sum|gesamt|mittelwert|moyenne)", re.I)


class _Rest(NamedTuple):
    """Some of the other rows, and each column's sum and count over all of them."""

    sample: np.ndarray
    sums: np.ndarray
    counts: np.ndarray


def without_summaries(cells: pd.DataFrame, decimal: str | None, *, new_rows: bool) -> pd.DataFrame:
    """Leave out the first or last rows if they sum up the others, and subtotals.

    Among `new_rows` they also need a label, since a row at the means is a usual one to predict.
    """
    numbers = _numbers(cells, decimal or ".")
    if not new_rows and len(found := _subtotals(cells, numbers)):
        warnings.warn(
            f"Left out {describe_rows(cells.index[found])}, whose numbers are subtotals of the "
            "rows above. To keep such rows, give them another label.",
            LangevinWarning,
            stacklevel=2,
        )
        cells, numbers = cells.drop(cells.index[found]), np.delete(numbers, found, axis=0)
    rows = np.arange(len(cells) if numbers.size and len(cells) > 2 else 0)
    sums, counts = np.nansum(numbers, axis=0), np.isfinite(numbers).sum(axis=0)
    some = rows[:: 1 + len(rows) // _MOST_COMPARED]
    last = [rows[-count:] for count in range(1, min(_MOST_SUMMARIES + 1, len(rows) - 1))]
    for block in [*last, rows[:1]] if last else ():
        names = [x for x in cells.iloc[block, 0] if isinstance(x, str)]
        if len(set(names)) < len(names):  # Each statistic has a name of its own.
            continue
        part = numbers[block]
        rest = _Rest(
            numbers[np.setdiff1d(some, block)],
            sums - np.nansum(part, axis=0),
            counts - np.isfinite(part).sum(axis=0),
        )
        chances = {row: _coincidence(numbers[row], rest) for row in block}
        if any(
            chance <= 1 and chance < _allowed_doubt(cells, row, new_rows) / len(block) ** 4
            for row, chance in chances.items()
        ) and all(_is_statistic(row, rest, np.delete(numbers, block, axis=0)) for row in part):
            warnings.warn(
                f"Left out {describe_rows(cells.index[block])}, whose numbers are the totals or "
                "means of the other rows. To keep such a row, move it among them.",
                LangevinWarning,
                stacklevel=2,
            )
            return cells.drop(cells.index[block])
    return cells


def _subtotals(cells: pd.DataFrame, numbers: np.ndarray) -> np.ndarray:
    """The rows that are labelled as totals, or not at all, if each sums up the run above it."""
    for _, column in cells.iloc[:, : 3 * (0 < len(numbers) < _MOST_TEXTS)].items():
        labels = [x for x in column.unique() if isinstance(x, str) and _LABEL.search(x)]
        is_named = column.isin(labels)
        ends = np.flatnonzero(is_named if is_named.sum() > 1 else column.isna())
        ends = ends[np.diff(ends, prepend=-1) > 1]  # A grand total has no run of its own.
        if len(ends) > 1:
            totals, starts = numbers[ends], np.r_[0, ends[:-1] + 1]
            running = np.cumsum(np.nan_to_num(np.insert(numbers, 0, 0, axis=0)), axis=0)
            fits = np.isclose(running[ends] - running[starts], totals, 1e-3) & (totals != 0)
            is_sum = fits.any(axis=1) & (2 * fits.sum(axis=1) >= np.isfinite(totals).sum(axis=1))
            if is_sum.all() and (ends - starts).max() > 1:
                return ends
    return np.arange(0)


def _numbers(cells: pd.DataFrame, decimal: str) -> np.ndarray:
    """`[row, column]` for some columns that start or end with a number, with NaN for the rest."""
    columns: list[np.ndarray] = []
    texts = 0
    for _, column in cells.items():
        if column.dtype.kind in "iuf":
            columns.append(column.to_numpy(float))
        elif 0 < texts + len(column) < _MOST_TEXTS and any(map(is_number, column.iloc[[0, -1]])):
            texts += len(column)
            values = {x: parse_number(str(x).strip(), decimal) for x in column.dropna().unique()}
            columns.append(column.map(values).to_numpy(float))
        if len(columns) == _MOST_COLUMNS:
            break
    numbers = np.transpose(columns)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _allowed_doubt(cells: pd.DataFrame, row: int, new_rows: bool) -> float:
    """The chance of a coincidence below which a row is a summary."""
    for position, cell in enumerate(cells.iloc[row, :_MOST_COLUMNS]):
        if (
            isinstance(cell, str)
            and _LABEL.search(cell)
            and (cells.iloc[:, position] == cell).sum() == 1
        ):
            return np.inf
    if new_rows or len(cells) < 4:
        return 0
    return 0.05 if is_blank(cells.iloc[row, 0]) else 0.001


def _compared(row: np.ndarray, rest: _Rest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where a row has a number unlike a constant column's, its rounding, and which are sums."""
    telling = (np.nan_to_num(rest.sample - row) != 0).any(axis=0)
    texts = (np.format_float_positional(x, 10, fractional=False) for x in row)
    # Among fractions, 4 stands for at least 4.0.
    places = np.maximum(
        [len(x.partition(".")[2]) for x in texts], (rest.sample % 1 > 0).any(axis=0)
    )
    rounding = 0.5 * 10.0**-places + 1e-9 * np.abs(row)
    # The parts may have been rounded after they were added.
    slack = np.minimum(rounding * np.sqrt(rest.counts), 0.01 * np.abs(row))
    return telling, rounding, np.abs(rest.sums - row) <= np.maximum(rounding, slack)


def _coincidence(row: np.ndarray, rest: _Rest) -> float:
    """Roughly the chance that a row of data would be as near to the others' sums or means."""
    telling, rounding, sums = _compared(row, rest)
    means = np.abs(rest.sums / np.maximum(rest.counts, 1) - row) <= rounding
    fits = (sums | means) & telling
    # A total may hold ratios too, but means in only some columns are a design's centre point.
    needed = telling.sum() / (2 if (fits & ~means).any() else 1)
    if fits.sum() < max(needed, 1):
        return np.inf
    sample, row, width = rest.sample[:, fits], row[fits], 2 * rounding[fits]
    low, high = np.nanmin(sample, axis=0), np.nanmax(sample, axis=0)
    spread = np.maximum(high, row) - np.minimum(low, row) + width
    chances = width / spread * ((high - low + width) / spread) ** 4
    is_new = ~(np.abs(sample - row) <= width / 2).any(axis=0)
    return float(np.prod(chances[is_new]))


def _is_statistic(row: np.ndarray, rest: _Rest, data: np.ndarray) -> bool:
    """Whether at least half of a row's numbers are some statistic of their columns."""
    telling, rounding, sums = _compared(row, rest)
    table = pd.DataFrame(data)
    statistics = np.vstack([table.describe(), table.std(ddof=0), table.var(), table.sem()])
    near = (np.abs(statistics - row) <= rounding).any(axis=0)
    return bool(2 * np.sum((near | sums) & telling) >= telling.sum())
