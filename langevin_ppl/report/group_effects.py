"""The report's section on group effects. Its size does not grow with the number of levels."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from langevin_ppl.diagnostics.formatting import to_scale
from langevin_ppl.diagnostics.intervals import end_names, percent, tail_probabilities
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.results.group_effects import covariances_of
from langevin_ppl.regression.results.shrinkage import Shrinkage, shrinkages
from langevin_ppl.report.figures import DATA, GUIDE, POSTERIOR, label, small_panel
from langevin_ppl.report.page import Block, Gallery, Section

_MOST_PANELS, _MOST_NAMED, _MOST_DRAWN, _EXTREMES = 12, 60, 150, 3


def section(fit: RegressionFit, interval: float) -> Section:
    """A panel for each effect, and where its levels are too many to name, a list of the ends."""
    covariances, figures, ends = covariances_of(fit._design, fit._family), {}, []
    for each in itertools.islice(shrinkages(fit._mixture(), fit._observations), _MOST_PANELS):
        grouping = fit._design.groupings[each.grouping]
        title = f"{covariances[each.grouping].effects[each.effect]} | {grouping.name}"
        draws = fit._group_draws[grouping.name][
            :, fit.posterior.diagnosis.burn_in :, :, each.effect
        ]
        rows_of = partial(_rows, each, draws, grouping.levels, interval)
        order = np.argsort(each.mean, kind="stable")
        if len(order) <= _MOST_NAMED:
            figures[title] = _plot_named(title, rows_of(order))
            continue
        ranks = np.unique(np.linspace(0, len(order) - 1, _MOST_DRAWN).round().astype(int))
        figures[title] = _plot_ranked(title, rows_of(order[ranks]), ranks)
        rows = rows_of(order[np.r_[:_EXTREMES, -_EXTREMES:0]])
        texts = rows.apply(
            lambda row: row.map(lambda x: to_scale(x, row["upper"] - row["Mean"])), axis=1
        )
        ends.append(texts.add_prefix(f"{title}: ", axis=0).rename(columns=end_names(interval)))
    caption = (
        "How far each group lies from the common coefficient: the posterior mean in blue, with its "
        f"{percent(interval)} interval. A hollow dot is about what the group's own rows would say. "
        "The model shrinks that towards zero, the more so the less the group's rows tell."
    )
    if any(each.num_levels > _MOST_DRAWN for each in fit._design.groupings):
        caption += f" Of many groups, {_MOST_DRAWN} are drawn, at evenly spaced ranks."
    if (count := sum(len(each.effects) for each in covariances)) > _MOST_PANELS:
        caption += f" These are the first {_MOST_PANELS} of {count} effects."
    blocks: list[Block] = [Gallery(figures, caption)]
    if ends:
        blocks.append(Section("The lowest and highest groups", [pd.concat(ends)], is_folded=True))
    return Section("Group effects", blocks)


def _rows(
    each: Shrinkage, draws: np.ndarray, levels: list[str], interval: float, chosen: np.ndarray
) -> pd.DataFrame:
    lower, upper = np.quantile(draws[..., chosen], tail_probabilities(interval), axis=(0, 1))
    columns = {
        "Mean": each.mean[chosen],
        "lower": lower,
        "upper": upper,
        "Own rows": each.own[chosen],
    }
    return pd.DataFrame(columns, [levels[at] for at in chosen])


def _own_dots(size: float) -> dict[str, Any]:
    return {"marker": "o", "ls": "", "mfc": "none", "mec": DATA, "ms": size, "mew": size / 6}


def _reach(rows: pd.DataFrame) -> tuple[float, float]:
    """A wild estimate from one row must not squeeze the others."""
    low, high = min(rows["lower"].min(), 0), max(rows["upper"].max(), 0)
    own = rows["Own rows"].clip(low - (high - low), high + (high - low)).fillna(0)
    low, high = min(low, own.min()), max(high, own.max())
    return low - (high - low) / 20, high + (high - low) / 20


def _titled(title: str, x_label: str, height: float) -> tuple[Figure, Axes]:
    figure, panel = small_panel(x_label, "", height)
    figure.subplots_adjust(top=1 - 0.3 / height)
    figure.text(0.02, 1 - 0.2 / height, label(title, 44), fontsize=9.5, weight="bold")
    return figure, panel


def _plot_named(title: str, rows: pd.DataFrame) -> Figure:
    figure, panel = _titled(title, "", (0.16 if len(rows) <= 25 else 0.125) * len(rows) + 0.85)
    places, names = np.arange(len(rows)), [label(name, 18) for name in rows.index]
    figure.subplots_adjust(left=0.06 + 0.019 * max(map(len, names)))
    panel.axvline(0, color=GUIDE, linewidth=1)
    panel.hlines(places, rows["Own rows"], rows["Mean"], GUIDE, linewidth=0.8, linestyles=":")
    panel.hlines(places, rows["lower"], rows["upper"], POSTERIOR, linewidth=1.5)
    panel.plot(rows["Mean"], places, "o", color=POSTERIOR, ms=4)
    panel.plot(rows["Own rows"], places, **_own_dots(5))
    panel.set(yticks=places, yticklabels=names, ylim=(-0.6, len(rows) - 0.4), xlim=_reach(rows))
    panel.tick_params("y", length=0)
    panel.spines["left"].set_visible(False)
    return figure


def _plot_ranked(title: str, rows: pd.DataFrame, ranks: np.ndarray) -> Figure:
    figure, panel = _titled(title, f"{ranks[-1] + 1:,} groups, by rank", 2.6)
    panel.axhline(0, color=GUIDE, linewidth=1)
    panel.vlines(ranks + 1, rows["lower"], rows["upper"], POSTERIOR, linewidth=1.2, alpha=0.35)
    panel.plot(ranks + 1, rows["Mean"], color=POSTERIOR, linewidth=1.8)
    panel.plot(ranks + 1, rows["Own rows"], **_own_dots(2.8))
    panel.set_ylim(_reach(rows))
    for at, corner, end in ((0, (0.03, 0.02), "lowest"), (-1, (0.97, 0.94), "highest")):
        text = f"{end}: {label(rows.index[at], 24)}"
        panel.annotate(text, corner, xycoords="axes fraction", ha="right" if at else "left", size=8)
    return figure
