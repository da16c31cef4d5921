"""Draws from a table with a row per draw, as CmdStan, R's posterior and ArviZ write them."""

import math
import re
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError, LangevinWarning

_CHAIN_COLUMNS = {"chain", ".chain", "chain__", "chain_id"}
_ORDER_COLUMNS = (".iteration", "iteration", "iter__", "iter", "draw", ".draw", "draw__")
_DIVERGENCE_COLUMNS = {"divergent__", "diverging"}
# Columns that only one of Stan's other methods writes.
_STAN_METHODS = {"lp_approx__": "pathfinder", "log_q__": "laplace", "log_g__": "variational"}
# theta[1,2], or Stan's theta.1.2
_ELEMENT = re.compile(r"(.+?)(?:\[(\d+(?:, ?\d+)*)\]|((?:\.\d+)+))")


def not_from_mcmc(method: str) -> InputError:
    """Checks of mixing pass any independent draws, however far they are from the posterior."""
    why = {
        "generate_quantities": "It holds no parameters or divergences, so it cannot show whether "
        "the run behind it converged",
        "optimize": "It holds an optimum and no draws",
    }.get(method, "R-hat and ESS cannot tell whether such an approximation is near the posterior")
    return InputError(
        f"It is from Stan's {method} method, not MCMC. {why}. Give the output of sample."
    )


def _numbers(frame: pd.DataFrame, column: str) -> np.ndarray:
    cells = frame[column]
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        try:
            values[row] = math.nan if pd.isna(cell) else float(cell)
        except (TypeError, ValueError):
            raise InputError(
                f"Row {row + 1} of the column {column!r} holds {cell!r}, which is not a number. "
                "Every column but the chain must hold draws: correct the cell or drop the column."
            ) from None
    return values


def _holds_words(cells: pd.Series) -> bool:
    words = [] if pd.api.types.is_numeric_dtype(cells) else cells.dropna().unique()
    has_number = re.compile(r"\d|^\W*(nan|inf|infinity|true|false)$", re.IGNORECASE).search
    return bool(len(words)) and not any(has_number(str(word)) for word in words)


def _rows_by_chain(frame: pd.DataFrame, chain: str | None, order: str | None) -> np.ndarray:
    """Row numbers as `[chain, draw]`."""
    labels = pd.factorize(frame[chain], sort=True)[0] if chain else np.zeros(len(frame), int)
    if (labels < 0).any():
        raise InputError(f"Row {labels.argmin() + 1} has no {chain!r}. Fill it in or drop the row.")
    times = _numbers(frame, order) if order else np.arange(len(frame))
    if pd.MultiIndex.from_arrays([labels, times]).has_duplicates:
        raise InputError(
            f"The column {order!r} repeats a value within a chain, so the order of the draws is "
            "unclear. Add a column named 'chain' that tells the chains apart."
        )
    lengths = np.bincount(labels)
    if lengths.min() != lengths.max():
        raise InputError(
            f"The chains differ in length, from {lengths.min()} to {lengths.max()} draws. "
            "Cut them to one length, or leave out the chain that did not finish."
        )
    return np.lexsort((times, labels)).reshape(len(lengths), -1)


def _sites(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Join the elements of each complete array, counted from 0 or from 1, into one site."""
    parsed = {column: _ELEMENT.fullmatch(column) for column in columns}
    members = defaultdict(list)
    for column, match in parsed.items():
        members[match[1] if match and match[1] not in columns else column].append(column)
    sites = {}
    for site, names in members.items():
        matches = [match for name in names if (match := parsed[name])]
        indices = [tuple(map(int, re.findall(r"\d+", each[2] or each[3]))) for each in matches]
        if site not in columns and len(set(map(len, indices))) == 1:
            first = min(min(map(min, indices)), 1)
            shape = tuple(max(axis) - first + 1 for axis in zip(*indices, strict=True))
            if math.prod(shape) == len(set(indices)) == len(names):
                ordered = [columns[name] for _, name in sorted(zip(indices, names, strict=True))]
                sites[site] = np.stack(ordered, axis=-1).reshape(*ordered[0].shape, *shape)
                continue
        sites.update({name: columns[name] for name in names})
    return sites


def from_frame(
    frame: pd.DataFrame, *, by_stan: bool = False
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """Site name to `[chain, draw, ...]`, and the divergence flags if the table has them.

    In a table written `by_stan`, any name that Stan allows for a variable is one.
    """
    if any(frame.index.names):
        frame = frame.reset_index()
    frame = frame.rename(columns=str)
    for column, method in _STAN_METHODS.items():
        if column in frame.columns:
            raise not_from_mcmc(method)
    if not len(frame):
        raise InputError("The table has no rows. Give a row per draw.")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The column {repeated!r} appears twice. Rename or drop one.")
    own = [name for name in frame.columns if name.endswith("__") or not by_stan]
    chain = next((name for name in own if name.lower() in _CHAIN_COLUMNS), None)
    orders = [name for known in _ORDER_COLUMNS for name in own if name.lower() == known]
    rows = _rows_by_chain(frame, chain, orders[0] if orders else None)
    columns, diverging = {}, None
    for name in frame.columns.drop([*orders, *filter(None, [chain])]):
        if name in _DIVERGENCE_COLUMNS and name in own:
            diverging = _numbers(frame, name)[rows] > 0
        # A trailing __ marks a sampler's own column, and a row number is written without a name.
        elif name.endswith("__") or re.fullmatch(r"(Unnamed: \d+)?", name):
            pass
        elif _holds_words(frame[name]):
            message = f"Left out the column {name!r}, which holds words and no draws."
            warnings.warn(message, LangevinWarning, stacklevel=2)
        else:
            columns[name] = _numbers(frame, name)[rows]
    return _sites(columns), diverging
