"""`langevin-ppl svm`: classify a table's rows with a certified support vector machine."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from langevin_ppl.cli.output import (
    JsonOption,
    SeedOption,
    finish,
    note,
    print_json,
    print_text,
    require_destinations,
)
from langevin_ppl.errors import InputError
from langevin_ppl.files import replacing

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from sklearn.pipeline import Pipeline

    from langevin_ppl.svm.table import Encoding
    from langevin_ppl.tables.options import ReadOptions

_PICTURES = (".png", ".svg", ".pdf")


def command(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="CSV, Excel, Parquet, or -.")],
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column of class labels.")],
    feature: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to use; repeat it. Default: all the others."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out; repeat it.")
    ] = None,
    kernel: Annotated[
        Literal["linear", "poly", "rbf", "sigmoid"], typer.Option(help="The kernel.")
    ] = "rbf",
    cost: Annotated[
        float, typer.Option("-C", "--C", help="The price of slack; inf for a hard margin.")
    ] = 1.0,
    gamma: Annotated[str, typer.Option(help="The kernel's gamma: a number, or 'scale'.")] = "scale",
    degree: Annotated[int, typer.Option(help="The polynomial kernel's degree.")] = 3,
    coef0: Annotated[float, typer.Option(help="The polynomial or sigmoid's constant.")] = 0.0,
    balanced: Annotated[
        bool, typer.Option("--balanced", help="Give every class the same total weight.")
    ] = False,
    scale: Annotated[bool, typer.Option(help="Standardise the columns of numbers.")] = True,
    holdout: Annotated[
        float, typer.Option(help="The share of rows on which accuracy is measured; 0 for none.")
    ] = 0.25,
    predict: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A second table, whose rows to classify.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Where predictions go. Default: standard output."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the boundary and margins of two features."),
    ] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Fit a support vector classifier, and print its certificate and held-out accuracy.

    Accuracy comes from a fit without the held-out rows; everything else from a fit to all rows.
    """
    if not 0 <= holdout < 1:
        raise InputError(f"--holdout {holdout} is not a share. Give one from 0 to below 1.")
    if output and not predict:
        raise InputError("--output is the file for predictions. Give --predict TABLE too.")
    if plot and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"Cannot draw {str(plot)!r}. End its name in {', '.join(_PICTURES)}.")
    output = None if str(output) == "-" else output
    require_destinations(output, plot, inputs=(table, predict))

    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from langevin_ppl.svm import DualSVC
    from langevin_ppl.svm.table import Encoding, class_labels, hold_out
    from langevin_ppl.tables import write_csv
    from langevin_ppl.tables.options import ReadOptions

    options = ReadOptions(**read_options)
    labels, features, dropped = _read_training(table, options, target, feature, ignore or [])
    y, layout = class_labels(labels), Encoding.learn(features)
    X = layout.matrix(features)
    if plot and not len(layout.numeric) == X.shape[1] == 2:
        raise InputError("--plot needs two columns of numbers. Name them: --feature A --feature B.")
    # The second table is read first, so that a fault in it wastes no fit.
    new_rows = _read_new(predict, options, layout) if predict else None

    svc = DualSVC(
        C=cost,
        kernel=kernel,
        degree=degree,
        gamma=_number_or_word(gamma),
        coef0=coef0,
        class_weight="balanced" if balanced else None,
    )
    scaler = (StandardScaler(), list(range(len(layout.numeric) if scale else 0)))
    model = make_pipeline(make_column_transformer(scaler, remainder="passthrough"), svc).fit(X, y)
    held_out = hold_out(model, X, y, holdout, seed)
    trusted = svc.certificate_.ok and (held_out is None or held_out.certified)

    predictions = _predictions(model, *new_rows) if new_rows else None
    if plot:
        _draw(model, X, y, layout.numeric, plot)
    if predictions is not None and output:
        write_csv(predictions, output)
        note(f"Wrote {output}")
    if as_json:
        result = {
            "ok": trusted,
            "target": labels.name,
            "classes": svc.classes_,
            "features": list(layout.levels),
            "rows": len(y),
            "dropped_rows": dropped,
            "support_vectors": len(svc.support_),
            "certificate": svc.certificate_.to_dict(),
            "held_out": held_out and asdict(held_out),
        }
        if predictions is not None:
            result["predictions"] = predictions.iloc[:, -1].tolist()
        print_json(result)
    else:
        csv_takes_stdout = predictions is not None and not output
        accuracy = held_out or "Held-out accuracy: no rows were held out"
        (note if csv_takes_stdout else print_text)(
            f"{_heading(svc, str(labels.name), layout, len(y))}\n\n{svc.certificate_}\n\n{accuracy}"
        )
        if csv_takes_stdout:
            write_csv(predictions, None)
    finish(trusted)


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _read_training(
    table: Path, options: "ReadOptions", target: str, chosen: list[str] | None, ignored: list[str]
) -> tuple["pd.Series", "pd.DataFrame", int]:
    """Return the labels and features of the complete rows, and how many rows were dropped."""
    from langevin_ppl.tables.names import require_column
    from langevin_ppl.tables.reading import read_columns

    wanted = [target, *chosen] if chosen else None
    # An ignored column is read as labels, which any cell can be.
    rows = read_columns(table, options, wanted, labels=[target, *ignored])
    known = list(rows.columns)
    target = require_column(target, known)
    names = [require_column(name, known) for name in chosen] if chosen else known
    if chosen and target in names:
        raise InputError(f"{target!r} is the target, so it cannot be a feature. Leave it out.")
    left_out = {target, *(require_column(name, known) for name in ignored)}
    names = [name for name in dict.fromkeys(names) if name not in left_out]
    if not names:
        raise InputError(f"No column is left to predict {target!r} from. Give at least one more.")

    blanks = rows[[target, *names]].isna()
    complete = rows[~blanks.any(axis=1)].infer_objects()
    where = ", ".join(f"{name!r} ({count})" for name, count in blanks.sum().items() if count)
    if complete.empty:
        raise InputError(f"Every row has a blank cell: {where}. Leave columns out with --ignore.")
    if where:
        note(f"Dropped {len(rows) - len(complete)} of {len(rows)} rows with blank cells: {where}.")
    return complete[target], complete[names], len(rows) - len(complete)


def _read_new(
    table: Path, options: "ReadOptions", layout: "Encoding"
) -> tuple["pd.DataFrame", "pd.Index", "np.ndarray"]:
    """Return the table as it is, the index of its complete rows, and their matrix."""
    from langevin_ppl.tables.names import require_column
    from langevin_ppl.tables.reading import read_columns

    categories = [name for name in layout.levels if name not in layout.numeric]
    rows = read_columns(table, options, list(layout.levels), categories, keep_blank_rows=True)
    used = rows[[require_column(name, list(rows.columns)) for name in layout.levels]]
    complete = used.set_axis(list(layout.levels), axis=1).dropna()
    if len(complete) < len(rows):
        note(f"No prediction for {len(rows) - len(complete)} of {len(rows)} rows with blank cells.")
    return rows, complete.index, layout.matrix(complete)


def _predictions(
    model: "Pipeline", rows: "pd.DataFrame", complete: "pd.Index", X: "np.ndarray"
) -> "pd.DataFrame":
    """Add a last column of predicted labels, empty where a row had a blank cell."""
    import pandas as pd

    name = "prediction"
    while name in rows.columns:
        name += "_"
    labels = pd.Series(model.predict(X) if len(X) else [], index=complete, dtype=object)
    return rows.assign(**{name: labels})


def _heading(svc: Any, target: str, layout: "Encoding", rows: int) -> str:
    from langevin_ppl.tables.names import listing

    pairs = len(svc.certificates_)
    return "\n".join(
        [
            f"{target}: {len(svc.classes_)} classes in {rows} rows"
            + (f", fitted as {pairs} pairs" if pairs > 1 else ""),
            f"features: {listing(list(layout.levels), 12)}",
            f"{svc.kernel} kernel, C = {svc.C:g}, {len(svc.support_)} support vectors",
        ]
    )


def _draw(
    model: "Pipeline", X: "np.ndarray", y: "np.ndarray", names: list[str], path: Path
) -> None:
    import warnings

    from matplotlib.figure import Figure

    from langevin_ppl.svm import plot_boundary

    figure = Figure(figsize=(7.5, 5), layout="constrained")
    with replacing(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot_boundary(model, X, y, feature_names=names, ax=figure.subplots())
        figure.savefig(scratch, dpi=150)
    note(f"Wrote {path}")
