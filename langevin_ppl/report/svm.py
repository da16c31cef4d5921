"""The report on a support vector machine."""

from dataclasses import asdict
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from langevin_ppl.errors import InputError
from langevin_ppl.report.figures import COLOURS, GUIDE, NotebookFigure, label, panels
from langevin_ppl.report.page import Page, Picture, Section
from langevin_ppl.svm.certificate import Certificate
from langevin_ppl.svm.estimator import DualSVC
from langevin_ppl.svm.fit import SVMFit, describe, linear_weights, uncertified, weight_blocks
from langevin_ppl.svm.plot import plot_boundary
from langevin_ppl.svm.validation import Tuning

_ASSURANCE = (
    "The fit is certified optimal: its primal and dual values meet. That says nothing of how well "
    "it predicts."
)
_DRAWN_CLASSES, _LISTED_PAIRS = 10, 45
_POSITIONS = {"outside": "outside the margin", "on": "on it", "bound": "at the bound"}


def page(result: SVMFit | DualSVC | Pipeline) -> Page:
    """Accuracy, the boundary, any weights and tuning, and the certificate."""
    if not isinstance(result, SVMFit):
        return _estimator_page(result)
    svc, tuning = result.model[-1], result.tuning
    sections = [
        Section("Summary", [*result._heading(), *result._confusion_blocks()]),
        Section("Boundary", [_boundary(result)]),
        Section("Weights", result._weight_blocks()),
        Section("Tuning", [f"{tuning}.", *_tuning_blocks(tuning)] if tuning else []),
        _certificate_section(svc),
    ]
    notes = [*result._rows.notes, *(tuning.notes if tuning else ())]
    title = f"SVM report: {result._rows.target}"
    sections = [each for each in sections if each.blocks]
    return Page(title, result.problems, sections, _ASSURANCE, notes, lead=[result._accuracy()])


def _estimator_page(model: DualSVC | Pipeline) -> Page:
    svc = model[-1] if isinstance(model, Pipeline) else model
    if not (isinstance(svc, DualSVC) and hasattr(svc, "certificate_")):
        raise InputError(f"This {type(svc).__name__} has no certificate. Give a fitted DualSVC.")
    sections = [Section("Summary", [describe(svc)]), _certificate_section(svc)]
    if svc.kernel == "linear":
        names = getattr(svc, "feature_names_in_", [f"x{i}" for i in range(svc.n_features_in_)])
        weights = weight_blocks(linear_weights(svc, names), "per unit of what the DualSVC is given")
        sections.insert(1, Section("Weights", weights))
    note = "An estimator keeps no rows. For the accuracy and the boundary, report on fit_svm."
    return Page("SVM report", uncertified(svc), sections, _ASSURANCE, [note])


def _boundary(fit: SVMFit) -> Picture | str:
    rows, (scaler, svc) = fit._rows, fit.model
    if len(svc.classes_) > _DRAWN_CLASSES:
        return f"A boundary is drawn for at most {_DRAWN_CLASSES} classes."
    caption = "The fit to all rows. Each point has the colour of its actual class."
    points, names, model = (
        rows.X,
        [label(x).replace(r"\$", "$") for x in rows.encoding.columns],
        fit.model,
    )
    if len(names) == 1:
        points, names = np.column_stack([points, np.arange(1, len(points) + 1)]), [*names, "row"]
        model = make_pipeline(FunctionTransformer(lambda x: scaler.transform(x[:, :1])), svc)
    elif len(names) > 2:
        scaled = scaler.transform(points)
        with np.errstate(invalid="ignore"):
            plane = PCA(2, random_state=0).fit(scaled)
        points, names = plane.transform(scaled), ["first component", "second component"]
        model = make_pipeline(FunctionTransformer(plane.inverse_transform), svc)
        caption += (
            f" This is a slice through {rows.X.shape[1]} dimensions, along the two principal "
            f"components, which hold {np.nansum(plane.explained_variance_ratio_):.0%} of the "
            "variance. Points lie off the slice, so some only seem to be on the wrong side."
        )
    figure = NotebookFigure(figsize=(9, 5), layout="constrained", facecolor="white")
    plot_boundary(model, points, rows.y, feature_names=names, ax=figure.subplots())
    return Picture(figure, caption)


def _tuning_blocks(tuning: Tuning) -> list[str | pd.DataFrame]:
    table = tuning.table.assign(
        score=tuning.table["score"].map("{:.1%}".format).replace("nan%", "-"),
        **{name: [f"{name} = {x:g}" for x in tuning.table[name]] for name in tuning.best},
    )
    first, *second = tuning.best
    scores = table.set_index(first)[["score"]]
    if second:
        scores = table.pivot(index=first, columns=second[0], values="score")
        scores = scores.loc[table[first].unique(), table[second[0]].unique()]
    return [
        f"The mean {tuning.scoring} of each candidate. The best of many is a little too high, so "
        "judge the fit by the held-out rows, which the search never saw.",
        scores,
    ]


def _certificate_section(svc: DualSVC) -> Section:
    certificate = svc.certificate_
    facts: dict[str, Any] = {
        "primal value": f"{certificate.primal:.10g}",
        "dual value": f"{certificate.dual:.10g}",
        "relative duality gap": f"{certificate.relative_gap:.1e}",
        "margin": certificate.margin,
        "points": ", ".join(f"{n} {_POSITIONS[x]}" for x, n in certificate.counts.items()),
    }
    for name, size in asdict(certificate.kkt).items():
        facts[f"residual of {name.replace('_', ' ')}"] = f"{size:.1e}"
    facts["report made with"] = ", ".join(
        f"{name} {metadata.version(name)}" for name in ("cvxpy", "scikit-learn", "numpy")
    )
    caption = "A row below 0 is on the wrong side of the boundary. The margin, at 1, is dashed."
    blocks = [*certificate._about_pairs(), facts, Picture(_margins(certificate), caption)]
    if 1 < certificate.pairs <= _LISTED_PAIRS:
        by_pair = {
            f"{positive} vs {negative}": {
                "certified": "yes" if each.ok else "NO",
                "dual value": each.dual,
                "relative gap": f"{each.relative_gap:.1e}",
                "margin": each.margin,
                **{_POSITIONS[name]: count for name, count in each.counts.items()},
            }
            for (positive, negative), each in svc.certificates_.items()
        }
        blocks.append(pd.DataFrame.from_dict(by_pair, orient="index"))
    return Section("Certificate", blocks)


def _margins(certificate: Certificate) -> Figure:
    figure, (panel,) = panels(["training rows"], "functional margin, y f(x)")
    margins = certificate.functional_margins
    span = min(margins.min(), 0) - 0.1, max(margins.max(), 1) + 0.1
    panel.stairs(*np.histogram(margins, 80, span), fill=True, color=COLOURS[0])
    panel.axvline(0, color="black", linewidth=1.2)
    panel.axvline(1, color=GUIDE, linestyle="--")
    return figure
