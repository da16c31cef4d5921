"""A picture of a fit to two features."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline

from langevin_ppl.errors import InputError
from langevin_ppl.svm.estimator import DualSVC
from langevin_ppl.svm.inputs import as_points
from langevin_ppl.svm.one_vs_one import class_pairs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 250


def plot_boundary(
    model: DualSVC | Pipeline,
    X: Any,
    y: Any,
    *,
    feature_names: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the classes' regions, boundaries and margins, and ring the support vectors.

    `model` is a fitted `DualSVC`, or a pipeline that ends in one, and `X` and `y` are the rows it
    was fitted to. Without `ax`, the picture is drawn on a new pyplot figure.
    """
    from matplotlib import colormaps, lines

    svc = model[-1] if isinstance(model, Pipeline) else model
    points, y = as_points(X, accept_sparse=False), np.asarray(y)
    if points.shape[1] != 2 or svc.kernel == "precomputed":
        raise InputError(f"A boundary is drawn over two features, not {points.shape[1]}. Give two.")
    if len(y) != len(points) or svc.certificate_.rows.max() >= len(points):
        raise InputError("X and y are not the rows that the model was fitted to. Give those.")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]

    padding = 0.08 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
    ticks = np.linspace(points.min(axis=0) - padding, points.max(axis=0) + padding, _GRID)
    across, up = np.meshgrid(*ticks.T)
    grid = np.column_stack([across.ravel(), up.ravel()])
    if hasattr(X, "columns"):
        feature_names = feature_names or [str(name) for name in X.columns]
        grid = type(X)(dict(zip(X.columns, grid.T, strict=True)))
    if isinstance(model, Pipeline) and len(model) > 1:
        grid = model[:-1].transform(grid)
    winners = np.searchsorted(svc.classes_, svc.predict(grid)).reshape(across.shape)

    colours = colormaps["tab10"](np.arange(len(svc.classes_)) % 10)
    ax.pcolormesh(across, up, (0.86 + 0.14 * colours)[winners], rasterized=True)
    size = float(np.clip(4000 / len(points), 3, 22))
    handles: list[Any] = [
        ax.scatter(points[y == label, 0], points[y == label, 1], s=size, color=colour, linewidths=0)
        for label, colour in zip(svc.classes_, colours, strict=True)
    ]
    ring: dict[str, Any] = {"facecolors": "none", "edgecolors": "0.2", "linewidths": 0.6}
    support = points[svc.support_]
    handles.append(ax.scatter(support[:, 0], support[:, 1], s=3 * size, **ring))
    for pair, decisions in zip(class_pairs(len(colours)), svc._pair_decisions(grid).T, strict=True):
        # A pair's lines matter only where one of its two classes wins.
        surface = np.ma.masked_where(~np.isin(winners, pair), decisions.reshape(across.shape))
        if surface.count():
            styles: dict[str, Any] = {
                "linestyles": ["--", "-", "--"],
                "linewidths": [0.7, 1.5, 0.7],
            }
            ax.contour(across, up, surface, levels=[-1, 0, 1], colors="black", **styles)
    handles += [
        lines.Line2D([], [], color="black", ls=s, lw=w) for s, w in (("-", 1.5), ("--", 0.7))
    ]

    labels = [*map(str, svc.classes_), "support vector", "boundary", "margin"]
    legend = ax.legend(handles, labels, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    names = feature_names or ("x₁", "x₂")
    for text in (*legend.get_texts(), ax.set_xlabel(names[0]), ax.set_ylabel(names[1])):
        text.set_parse_math(False)  # a dollar sign in a name is only a dollar sign
    return ax
