"""Figures that need no display and leave Matplotlib's global state alone."""

import io
import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555", "#c9b800")
# Each estimate keeps its colour in every picture.
POSTERIOR, DATA = COLOURS[0], "#333333"
ESTIMATES = {"map": COLOURS[1], "mle": COLOURS[2]}
ALERT = "#c0392b"
GUIDE = "#8793a0"
_LONGEST_LABEL = 36
_WIDTH, _ROW_HEIGHT = 10.0, 1.75


class NotebookFigure(Figure):
    """A figure that shows in a notebook although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def label(text: object, longest: int = _LONGEST_LABEL) -> str:
    """A user's name for a plot: short, printable, and never read as mathematics."""
    shown = "".join(each if each.isprintable() else "?" for each in str(text))
    if len(shown) > longest:
        end = 10 * longest // _LONGEST_LABEL
        shown = f"{shown[: longest - end - 1]}…{shown[-end:]}"
    return shown.replace("$", r"\$")


def small_panel(x_label: object, y_label: object, height: float = 2.6) -> tuple[Figure, Axes]:
    """A figure of one panel, as wide as a phone."""
    figure = NotebookFigure(figsize=(3.7, height), facecolor="white")
    figure.subplots_adjust(0.18, 0.47 / height, 0.97, 1 - 0.25 / height)
    panel = figure.subplots()
    panel.set_xlabel(label(x_label), fontsize=9.5, labelpad=2)
    panel.set_ylabel(label(y_label, 28), fontsize=9, labelpad=2)
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=8.5, length=2.5, pad=2)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.get_offset_text().set_fontsize(8)
    panel.ticklabel_format(scilimits=(-3, 5))
    return figure, panel


def panels(
    titles: Sequence[object], x_label: str = "", right: float = 0.98
) -> tuple[Figure, list[Axes]]:
    """A figure with a small titled panel for each name, three to a row."""
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    height = rows * _ROW_HEIGHT + (0.6 if rows == 1 else 0.2)
    figure = NotebookFigure(figsize=(_WIDTH, height), facecolor="white")
    # Fixed margins: a layout engine would measure every label and take longer than the drawing.
    grid = figure.add_gridspec(
        rows,
        columns,
        left=0.07,
        right=right,
        bottom=0.45 / height,
        top=1 - 0.3 / height,
        wspace=0.075 * columns,
        hspace=0.52,
    )
    axes = []
    for number, title in enumerate(titles):
        panel = figure.add_subplot(grid[divmod(number, columns)])
        panel.set_title(label(title), fontsize=9.5, loc="right", y=1, pad=3, usetex=False)
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8, length=2.5)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axis.get_offset_text().set_fontsize(8)
        if number >= len(titles) - columns:
            panel.set_xlabel(x_label, fontsize=8.5, labelpad=2)
        axes.append(panel)
    return figure, axes
