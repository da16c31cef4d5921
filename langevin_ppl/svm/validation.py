"""How well an SVM predicts rows that it has not seen, and the C and gamma that do best."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline

from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.progress import progress_bar_for
from langevin_ppl.svm.kernels import make_kernel

_FOLDS = 5
# Powers of ten. Those of gamma count from the one nearest to gamma="scale".
_C_POWERS = {"linear": range(-3, 3)}
_GAMMA_POWERS = {"linear": range(0), "rbf": range(-3, 2)}
_OTHER_C_POWERS, _OTHER_GAMMA_POWERS = range(-1, 4), range(-2, 1)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Accuracy with its 95% Wilson interval, beside that of always naming the commonest class.

    With several classes, `auc` is the mean of each one's against the rest.
    """

    rows: int
    accuracy: float
    interval: tuple[float, float]
    baseline: float
    certified: bool
    auc: float | None = None

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"Held-out accuracy {self.accuracy:.1%} on {self.rows} rows (95% interval {low:.1%} to "
            f"{high:.1%}); the commonest class alone gives {self.baseline:.1%}."
        ) + ("" if self.auc is None else f" AUC {self.auc:.3f}.")


@dataclass(frozen=True, eq=False)
class Tuning:
    """A grid search over `rows` rows in `folds` stratified folds.

    Attributes:
        best: The parameters with the highest mean score. Of equals, the smallest C, then gamma.
        table: For each candidate: its parameters, the mean `score`, its `sd` over the folds, and
            whether every fit was `certified`. The score is NaN where a fit was refused.
    """

    best: dict[str, float]
    score: float
    scoring: str
    rows: int
    folds: int
    table: pd.DataFrame

    @property
    def notes(self) -> list[str]:
        table, notes = self.table, []
        for name, value in self.best.items():
            others = table["score"][table[name] != value]
            if value in (table[name].min(), table[name].max()) and others.max() < self.score:
                notes.append(
                    f"The best {name} is at the edge of the grid. One beyond may be better."
                )
        if refused := table["score"].isna().sum():
            notes.append(f"{refused} of {len(table)} candidates could not be fitted.")
        if rough := (table["score"].notna() & ~table["certified"]).sum():
            notes.append(f"{rough} of {len(table)} candidates were scored on uncertified fits.")
        return notes

    def __str__(self) -> str:
        best = " and ".join(f"{name} = {value:g}" for name, value in self.best.items())
        return (
            f"Tuning chose {best} from {len(self.table)} candidates, with {self.scoring} "
            f"{self.score:.1%} over {self.folds} folds of {self.rows} rows"
        )


def held_out_rows(y: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask over a share of each class, which leaves every class a row."""
    rng = np.random.default_rng(seed)
    held = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        held[rows[: min(round(share * len(rows)), len(rows) - 1)]] = True
    return held


def hold_out(
    model: Pipeline, X: np.ndarray, y: np.ndarray, held: np.ndarray
) -> tuple[HeldOut, np.ndarray]:
    """Fit without the `held` rows. Return the score on them, and their predicted labels."""
    fitted = clone(model).fit(X[~held], y[~held])
    predicted = fitted.predict(X[held])
    test = binomtest(int((predicted == y[held]).sum()), int(held.sum()))
    low, high = test.proportion_ci(method="wilson")
    baseline = float(np.mean(y[held] == pd.Series(y[~held]).mode()[0]))
    certified = fitted[-1].certificate_.ok
    auc = _auc(class_scores(fitted, X[held]), y[held])
    return HeldOut(test.n, test.statistic, (low, high), baseline, certified, auc), predicted


def class_scores(model: Any, X: Any) -> pd.DataFrame:
    """A column for each class, higher where it is likelier. Of two, only for the last."""
    *scalers, svc = model if isinstance(model, Pipeline) else [model]
    classes = svc.classes_[1:] if len(svc.classes_) == 2 else svc.classes_
    if not len(X):
        return pd.DataFrame(columns=classes, dtype=float)
    svc = copy.copy(svc).set_params(decision_function_shape="ovr")
    return pd.DataFrame(
        svc.decision_function(model[:-1].transform(X) if scalers else X), None, classes
    )


def _auc(scores: pd.DataFrame, y: np.ndarray) -> float | None:
    mixed = [label for label in scores if 0 < np.mean(y == label) < 1]
    areas = [metrics.roc_auc_score(y == label, scores[label]) for label in mixed]
    return float(np.mean(areas)) if areas else None


def confusion_matrix(actual: np.ndarray, predicted: np.ndarray, classes: Any) -> pd.DataFrame:
    counts = metrics.confusion_matrix(actual, predicted, labels=classes)
    return pd.DataFrame(counts, list(map(str, classes)), list(map(str, classes)))


def default_grid(model: Pipeline, X: np.ndarray) -> dict[str, list[float]]:
    """Powers of ten for each parameter that the kernel has."""
    kernel, scaled = model[-1].kernel, clone(model[0]).fit_transform(X)
    usual = make_kernel(kernel, scaled, np.ones(len(X)), gamma="scale", degree=0, coef0=0).gamma
    centre = round(math.log10(usual))
    powers = {
        "C": list(_C_POWERS.get(kernel, _OTHER_C_POWERS)),
        "gamma": [centre + power for power in _GAMMA_POWERS.get(kernel, _OTHER_GAMMA_POWERS)],
    }
    return {name: [float(f"1e{x}") for x in each] for name, each in powers.items() if each}


def search(
    model: Pipeline, X: np.ndarray, y: np.ndarray, grid: Mapping[str, Sequence[float]], seed: int
) -> Tuning:
    """Cross-validate the whole pipeline, so that each fold learns its own scaling."""
    # With this many folds, two classes are on both sides of every split.
    folds = min(_FOLDS, int(np.sort(np.unique(y, return_counts=True)[1])[-2]))
    if folds < 2:
        raise InputError(
            "Tuning needs two classes with at least two rows each, besides the held-out rows. "
            "Give more rows, or choose C and gamma yourself."
        )
    scoring = "balanced accuracy" if model[-1].class_weight else "accuracy"
    scorer, step = get_scorer(scoring.replace(" ", "_")), model.steps[-1][0]
    total = folds * math.prod(map(len, grid.values()))
    wanted, quiet = (
        model[-1].progress_bar,
        clone(model).set_params(**{f"{step}__progress_bar": False}),
    )
    with progress_bar_for(wanted, delay=2, total=total, desc="Tuning", leave=False) as bar:

        def scores(fitted: Pipeline, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
            bar.update()
            return {"score": scorer(fitted, X, y), "certified": fitted[-1].certificate_.ok}

        searcher = GridSearchCV(
            quiet,
            {f"{step}__{name}": values for name, values in grid.items()},
            scoring=scores,
            cv=StratifiedKFold(folds, shuffle=True, random_state=seed % 2**32),
            refit=False,
        )
        results = _results(searcher, X, y)
    table = pd.DataFrame({name: results[f"param_{step}__{name}"].astype(float) for name in grid})
    table["score"], table["sd"] = results["mean_test_score"], results["std_test_score"]
    table["certified"] = results["mean_test_certified"] == 1
    winner = table.loc[table["score"].idxmax()]
    best = {name: float(winner[name]) for name in grid}
    return Tuning(best, float(winner["score"]), scoring, len(y), folds, table)


def _results(searcher: GridSearchCV, X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """The search's results. Where no candidate can be fitted, the reason is raised."""
    with warnings.catch_warnings():
        # The table records these, and rare classes that miss a fold are no fault.
        for category in (LangevinWarning, FitFailedWarning, UserWarning):
            warnings.simplefilter("ignore", category)
        try:
            results = searcher.fit(X, y).cv_results_
            if not np.isnan(results["mean_test_score"]).all():
                return results
        except ValueError:
            pass
        return searcher.set_params(error_score="raise").fit(X, y).cv_results_
