"""`fit_svm`: from a table to a tuned, scored and certified classifier."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.pipeline import Pipeline

from langevin_ppl.errors import InputError, require_count
from langevin_ppl.svm import validation
from langevin_ppl.svm.estimator import DualSVC
from langevin_ppl.svm.fit import SVMFit
from langevin_ppl.svm.one_vs_one import require_few_classes
from langevin_ppl.svm.rows import Training, read_training
from langevin_ppl.svm.table import NumberScaler
from langevin_ppl.tables.options import checked_options


def fit_svm(
    data: Any,
    target: str,
    *,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    tune: bool = False,
    scale: bool = True,
    holdout: float = 0.25,
    seed: int = 0,
    read_options: Mapping[str, Any] | None = None,
    **svc_options: Any,
) -> SVMFit:
    """Classify a table's rows, as `langevin-ppl svm` does.

    Args:
        data: Anything that `read_table` takes.
        target: The column of class labels.
        features: The columns to use. By default, all others but those in `ignore`.
        tune: Choose whichever of `C` and `gamma` is not given, by cross-validation.
        scale: Standardise the columns of numbers.
        holdout: The share of each class on which accuracy is measured. Tuning never sees it.
        read_options: Options of `read_table` for an ambiguous file.
        svc_options: Those of `DualSVC`, such as `kernel` and `C`.

    >>> fit = fit_svm({"x": range(20), "size": ["small"] * 10 + ["large"] * 10}, "size")
    >>> fit.ok, fit.predict({"x": [2, 17]}).tolist()
    (True, ['small', 'large'])
    """
    features, ignore = (
        [x] if isinstance(x, str) else list(x)
        for x in (features if features is not None else (), ignore)
    )
    rows = read_training(data, checked_options(read_options), target, features, ignore)
    for note in rows.notes:
        logging.getLogger(__name__).warning(note)
    return fit_rows(rows, svc_options, tune=tune, scale=scale, holdout=holdout, seed=seed)


def fit_rows(
    rows: Training, options: dict[str, Any], *, tune: bool, scale: bool, holdout: float, seed: int
) -> SVMFit:
    """Tune without the held-out rows, score on them, and then fit to all rows."""
    if not (isinstance(holdout, int | float) and 0 <= holdout < 1):
        raise InputError(f"holdout={holdout!r} is not a share. Give one from 0 to below 1.")
    known = DualSVC().get_params()
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"The SVM has no option {unknown[0]!r}. Choose from {list(known)}.")
    if options.get("kernel") == "precomputed":
        raise InputError("A table holds features, not a kernel. Give that matrix to DualSVC.")
    require_few_classes(len(rows.values))
    X, y, svc = rows.X, rows.y, DualSVC(**options)
    if isinstance(svc.class_weight, dict):  # The estimator sees the labels as text.
        texts = dict(zip(rows.values.tolist(), sorted(set(y.tolist())), strict=True))
        svc.class_weight = {texts.get(key, key): x for key, x in svc.class_weight.items()}
    scaler = NumberScaler(len(rows.encoding.numeric) if scale else 0)
    model = Pipeline([("scale", scaler), ("svc", svc)])
    held = validation.held_out_rows(y, holdout, require_count("seed", seed, 0))

    tuning = None
    if tune:
        grid = validation.default_grid(model, X[~held])
        if not grid.keys() - options.keys():
            raise InputError(f"There is nothing left to tune. Leave out {' or '.join(grid)}.")
        grid = {name: values for name, values in grid.items() if name not in options}
        tuning = validation.search(model, X[~held], y[~held], grid, seed)
        svc.set_params(**tuning.best)

    model.fit(X, y)
    if held.any():
        held_out, predicted = validation.hold_out(model, X, y, held)
        confusion = validation.confusion_matrix(y[held], predicted, svc.classes_)
    else:
        held_out, confusion = None, validation.confusion_matrix(y, model.predict(X), svc.classes_)
    return SVMFit(model, held_out, confusion, tuning, rows)
