"""`SVMFit`: an SVM that knows the table it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from langevin_ppl.diagnostics.formatting import Block, Shown, wrapped
from langevin_ppl.svm.certificate import Certificate
from langevin_ppl.svm.estimator import DualSVC
from langevin_ppl.svm.rows import Training, read_new
from langevin_ppl.svm.validation import HeldOut, Tuning, class_scores
from langevin_ppl.tables.names import FILE_ROW, listing
from langevin_ppl.tables.options import checked_options

# Larger tables are cut to their most telling part for display.
_SHOWN_CLASSES, _SHOWN_PAIRS, _SHOWN_WEIGHTS = 12, 6, 30


@dataclass(frozen=True, eq=False, repr=False)
class SVMFit(Shown):
    """The result of `fit_svm`.

    Attributes:
        model: The scaler and the `DualSVC`, fitted to all rows.
        held_out: The accuracy of a fit without some rows, on those rows. None if there are none.
        confusion: Their counts by actual class (rows) and predicted class (columns). Without
            held-out rows, those of the training rows.
        tuning: The search for C and gamma, if one was asked for.
    """

    model: Pipeline
    held_out: HeldOut | None
    confusion: pd.DataFrame
    tuning: Tuning | None
    _rows: Training

    @property
    def certificate(self) -> Certificate:
        """That of the fit to all rows."""
        return self.model[-1].certificate_

    @property
    def problems(self) -> list[str]:
        """Why the fit, or the accuracy given for it, is not trusted."""
        problems = uncertified(self.model[-1])
        if self.held_out and not self.held_out.certified:
            problems.append("The fit behind the held-out accuracy is NOT certified optimal.")
        return problems

    @property
    def ok(self) -> bool:
        return not self.problems

    def weights(self, *, scaled: bool = True) -> pd.DataFrame | None:
        """A linear kernel's intercept and weights, with a column for each pair of classes.

        They apply to the standardised features or, with `scaled=False`, to the table's own units.
        """
        scaler, svc = self.model
        if svc.kernel != "linear":
            return None
        table = linear_weights(svc, self._rows.encoding.columns)
        if not scaled:
            table.iloc[1:] /= scaler.scale_[:, None]
            table.iloc[0] -= scaler.mean_ @ table.iloc[1:].to_numpy()
        return table

    def predict(self, data: Any, *, read_options: Mapping[str, Any] | None = None) -> pd.Series:
        """The label of each row of a table, or NaN where a feature is blank."""
        new = read_new(data, checked_options(read_options), self._rows.encoding)
        places = (
            np.searchsorted(self.model[-1].classes_, self.model.predict(new.X))
            if len(new.X)
            else []
        )
        labels = new.labelled(self._rows.values[places]).infer_objects()
        return labels.reset_index(drop=True) if labels.index.name == FILE_ROW else labels

    def scores(self, data: Any, *, read_options: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """For ranking rows: `score[class]` is higher where that class is likelier.

        Of two classes only the last has one, which is 0 at the boundary and ±1 at the margins.
        """
        new = read_new(data, checked_options(read_options), self._rows.encoding)
        scores = new.scored(class_scores(self.model, new.X))
        return scores.reset_index(drop=True) if scores.index.name == FILE_ROW else scores

    def _accuracy(self) -> str:
        return str(self.held_out or "Held-out accuracy: no rows were held out.")

    def _heading(self) -> list[str]:
        rows, svc = self._rows, self.model[-1]
        pairs = len(svc.certificates_)
        return [
            f"{rows.target}: {len(svc.classes_)} classes in {len(rows.y)} rows"
            + (f", fitted as {pairs} pairs" if pairs > 1 else ""),
            f"features: {listing(list(rows.encoding.levels), 12)}",
            describe(svc),
        ]

    def _confusion_blocks(self) -> list[str | pd.DataFrame]:
        rows = "held-out rows" if self.held_out else "training rows, which flatter the fit"
        title = f"Confusion matrix of the {rows}. Rows are actual classes, and columns predicted"
        table, right = self.confusion, np.diag(self.confusion)
        shares = pd.DataFrame(
            {"recall": right / table.sum(axis=1), "precision": right / table.sum()}
        )
        if len(table) > _SHOWN_CLASSES:
            mistakes = table.sum(axis=0) + table.sum(axis=1) - 2 * np.diag(table)
            kept = _largest(mistakes.to_numpy(), _SHOWN_CLASSES)
            title += f" (the {_SHOWN_CLASSES} of {len(table)} classes with most mistakes)"
            table, shares = table.iloc[kept, kept], shares.iloc[kept]
        shares = shares.map("{:.0%}".format).replace("nan%", "-")
        return [f"{title}:", pd.concat([table, shares], axis=1)]

    def _weight_blocks(self) -> list[str | pd.DataFrame]:
        if (table := self.weights()) is None:
            return []
        scaled = (self.model[0].scale_ != 1).any()
        return weight_blocks(table, "per SD of each numeric feature" if scaled else "per unit")

    def _blocks(self) -> Sequence[Block]:
        blocks: list[Block] = [wrapped([self._accuracy(), *self.problems]), self._heading()]
        if self.tuning:
            blocks.append([str(self.tuning), *self.tuning.notes])
        blocks += [*self._confusion_blocks(), *self._weight_blocks()]
        return [*blocks, str(self.certificate).splitlines()]


def describe(svc: DualSVC) -> str:
    named = isinstance(svc.kernel, str)
    kernel = f"{svc.kernel if named else 'custom'} kernel, C = {svc.C:g}"
    if svc.kernel in ("poly", "rbf", "sigmoid"):
        kernel += f", gamma = {svc._kernel.gamma:.4g}"
    return f"{kernel}, {len(svc.support_)} support vectors"


def uncertified(svc: DualSVC) -> list[str]:
    if svc.certificate_.ok:
        return []
    return ["The fit is NOT certified optimal. Scale the features, or lower C."]


def linear_weights(svc: DualSVC, names: Sequence[str]) -> pd.DataFrame:
    pairs = [f"{positive} vs {negative}" for positive, negative in svc.certificates_]
    return pd.DataFrame(np.vstack([svc.intercept_, svc.coef_.T]), ["(intercept)", *names], pairs)


def weight_blocks(table: pd.DataFrame, unit: str) -> list[str | pd.DataFrame]:
    title = f"Weights, {unit}. A positive sum means the first class of the pair"
    features, pairs = len(table) - 1, table.shape[1]
    if features > _SHOWN_WEIGHTS:
        title += f" (the {_SHOWN_WEIGHTS} largest of {features} features)"
    if pairs > _SHOWN_PAIRS:
        title += f" (the first {_SHOWN_PAIRS} of {pairs} pairs)"
    kept = 1 + _largest(table.iloc[1:].abs().max(axis=1).to_numpy(), _SHOWN_WEIGHTS)
    return [f"{title}:", table.iloc[[0, *kept], :_SHOWN_PAIRS].map("{:.4g}".format)]


def _largest(sizes: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.argsort(-sizes, kind="stable")[:count])
