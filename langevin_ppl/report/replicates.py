"""The predictive check of a model written by hand: its data beside what the posterior simulates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.report.figures import DATA, POSTERIOR, small_panel
from langevin_ppl.report.page import Gallery, Section

_TITLE = "Predictive checks"
_REPLICATES, _FEWEST, _MOST_NUMBERS = 400, 40, 20_000_000
_CURVES, _POINTS, _MOST_PICTURES = 30, 200, 12
_STATISTICS: dict[str, Any] = {"mean": np.mean, "SD": np.std, "least": np.min, "greatest": np.max}
_GUIDE = (
    "Each statistic of the data, beside its interval over data simulated from the posterior. "
    "A share above near 0 or 1 shows a feature of the data that the model does not reproduce."
)


def sections(posterior: Posterior, interval: float) -> list[Section]:
    """None for a posterior that has no model or no data."""
    if posterior.density is None:
        return []
    from langevin_ppl.inference.results.rows import Rows

    try:
        rows = Rows.of(posterior)
        if not (size := rows.values.size):
            return []
        simulated = rows.replicates(int(np.clip(_MOST_NUMBERS // size, _FEWEST, _REPLICATES)))
    # A user's distribution may fail in any way when sampled, which must not cost the report.
    except Exception as error:
        return [Section(_TITLE, [f"There are none, since simulating the data raised {error!r}."])]
    table, figures, tails = {}, dict[str, Figure](), np.array([1 - interval, 1 + interval]) / 2
    for name, replicates in simulated.items():
        site, replicates = rows.sites[name], replicates.astype(float)
        data = np.asarray(site.value, float)[site.entries]
        for kind, statistic in list(_STATISTICS.items())[: 1 if data.size == 1 else None]:
            with np.errstate(all="ignore"):
                seen, others = statistic(data), statistic(replicates, axis=1)
                above = np.mean((others > seen) + (others == seen) / 2)
                table[f"{name}: {kind}"] = seen, *np.quantile(others, tails), above
        if data.size > 1 and len(figures) < _MOST_PICTURES:
            figures[f"The data {name} beside its replicates"] = _curves(name, data, replicates)
    frame = pd.DataFrame(table, ["data", *(f"{100 * x:.3g}%" for x in tails), "share above"]).T
    caption = "The share of values below each point: the data in black, and replicates in blue."
    return [Section(_TITLE, [*[Gallery(figures, caption)] * bool(figures), frame, _GUIDE])]


def _curves(name: str, data: np.ndarray, replicates: np.ndarray) -> Figure:
    figure, panel = small_panel(name, "share below")
    shares = np.linspace(0, 1, min(data.size, _POINTS) + 1)
    shown = replicates[:: max(len(replicates) // _CURVES, 1)]
    for values, colour, alpha in ((shown, POSTERIOR, 0.2), (data[None], DATA, 1.0)):
        ends = np.quantile(values, shares, axis=1, method="inverted_cdf").clip(-1e150, 1e150)
        panel.plot(ends, shares, color=colour, alpha=alpha, linewidth=1.2, drawstyle="steps-pre")
    # Heavy-tailed replicates must not squeeze the data into a line.
    if 0 < (span := np.ptp(data)) < np.inf:
        low, high = panel.get_xlim()
        panel.set_xlim(max(low, data.min() - span), min(high, data.max() + span))
    return figure
