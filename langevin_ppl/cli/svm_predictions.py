"""The labels that `svm --predict` and `predict` give to new rows."""

from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from langevin_ppl.cli import output
from langevin_ppl.errors import InputError
from langevin_ppl.svm.fit import SVMFit, uncertified
from langevin_ppl.svm.rows import NewRows, read_new
from langevin_ppl.svm.table import Encoding
from langevin_ppl.svm.validation import class_scores
from langevin_ppl.tables import write_csv
from langevin_ppl.tables.names import listing
from langevin_ppl.tables.options import ReadOptions
from langevin_ppl.tables.reading import read_columns


def read_rows(source: Any, options: ReadOptions, encoding: Encoding) -> NewRows:
    new = read_new(source, options, encoding)
    for note in new.notes:
        output.note(note)
    return new


def classify(model: Any, new: NewRows) -> pd.DataFrame:
    """A label for each row and then its scores, empty where it had a blank cell."""
    names = getattr(model, "feature_names_in_", None)
    X = new.X if names is None else pd.DataFrame(new.X, columns=names)
    labels = new.labelled(model.predict(X) if len(X) else new.X[:0, 0])
    return pd.concat([labels, new.scored(class_scores(model, X))], axis=1)


def prediction_record(labels: pd.DataFrame) -> dict[str, Any]:
    return {"predictions": labels.iloc[:, 0].tolist(), "scores": labels.iloc[:, 1:].to_dict("list")}


def write_predictions(new: NewRows, labels: pd.DataFrame, destination: Path | None) -> None:
    with output.writing(destination):
        write_csv(pd.concat([new.table, labels], axis=1), destination)


def predict_saved(
    saved: Any, source: Any, options: ReadOptions, destination: Path | None, as_json: bool
) -> None:
    """`langevin-ppl predict` for any kind of saved SVM."""
    if isinstance(saved, SVMFit):
        model, encoding, problems = saved.model, saved._rows.encoding, saved.problems
    else:
        model, problems = saved, uncertified(saved[-1] if isinstance(saved, Pipeline) else saved)
        if (names := getattr(saved, "feature_names_in_", None)) is None:
            source = read_columns(source, options, None, keep_blank_rows=True)
            names = _columns_in_order(source, saved.n_features_in_)
        encoding = Encoding(dict.fromkeys(names))
    new = read_rows(source, options, encoding)
    labels = classify(model, new)
    for problem in problems:
        output.note(f"Warning: {problem}")
    if as_json:
        output.print_json({"ok": not problems, **prediction_record(labels)})
    if destination is not None or not as_json:
        write_predictions(new, labels, destination)
    output.finish(not problems)


def _columns_in_order(table: pd.DataFrame, count: int) -> list[str]:
    if table.shape[1] != count:
        raise InputError(
            f"This SVM was fitted to an array of {count} unnamed columns, and the table has "
            f"{table.shape[1]}. Give just those columns, in their order."
        )
    output.note(f"This SVM has no column names, and takes {listing(list(table))} in that order.")
    return list(table)
