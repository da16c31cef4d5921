"""`langevin-ppl svm`: classify a table's rows with a certified support vector machine."""

import io
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from langevin_ppl.cli import output
from langevin_ppl.errors import InputError
from langevin_ppl.files import replacing
from langevin_ppl.text import escaped

if TYPE_CHECKING:
    import numpy as np
    from sklearn.pipeline import Pipeline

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
    destination: Annotated[
        Path | None,
        typer.Option(
            "--output", metavar="FILE.csv", help="Where predictions go. Default: standard output."
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the boundary and margins of two features."),
    ] = None,
    seed: output.SeedOption = 0,
    as_json: output.JsonOption = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Fit a support vector classifier, and print its certificate and held-out accuracy.

    Accuracy comes from a fit without the held-out rows; everything else from a fit to all rows.
    """
    if not 0 <= holdout < 1:
        raise InputError(f"--holdout {holdout} is not a share. Give one from 0 to below 1.")
    if destination and not predict:
        raise InputError("--output is the file for predictions. Give --predict TABLE too.")
    if plot and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"Cannot draw {str(plot)!r}. End its name in {', '.join(_PICTURES)}.")
    destination = None if str(destination) == "-" else destination
    output.require_destinations(destination, plot, inputs=(table, predict))

    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from langevin_ppl.cli.svm_data import read_new, read_training, with_predictions
    from langevin_ppl.svm import DualSVC
    from langevin_ppl.svm.table import Encoding, class_labels, hold_out
    from langevin_ppl.tables import write_csv
    from langevin_ppl.tables.options import ReadOptions

    options = ReadOptions(**read_options)
    labels, features, dropped = read_training(table, options, target, feature, ignore or [])
    y, layout = class_labels(labels), Encoding.learn(features)
    X = layout.matrix(features)
    if plot and not len(layout.numeric) == X.shape[1] == 2:
        raise InputError("--plot needs two columns of numbers. Name them: --feature A --feature B.")
    # The second table is read first, so that a fault in it wastes no fit.
    new_rows = read_new(predict, options, layout) if predict else None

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

    predictions = with_predictions(model, *new_rows) if new_rows else None
    if plot:
        with output.writing(plot):
            _draw(model, X, y, layout.numeric, plot)
    if predictions is not None and destination:
        with output.writing(destination):
            write_csv(predictions, destination)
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
        output.print_json(result)
    else:
        csv_takes_stdout = predictions is not None and not destination
        accuracy = held_out or "Held-out accuracy: no rows were held out"
        heading = _heading(svc, str(labels.name), list(layout.levels), len(y))
        show = output.print_aside if csv_takes_stdout else output.print_text
        show(f"{heading}\n\n{svc.certificate_}\n\n{accuracy}")
        if csv_takes_stdout:
            with output.writing():
                write_csv(predictions, None)
    output.finish(trusted)


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _heading(svc: Any, target: str, features: list[str], rows: int) -> str:
    from langevin_ppl.tables.names import listing

    pairs = len(svc.certificates_)
    return "\n".join(
        [
            f"{escaped(target)}: {len(svc.classes_)} classes in {rows} rows"
            + (f", fitted as {pairs} pairs" if pairs > 1 else ""),
            f"features: {listing(features, 12)}",
            f"{svc.kernel} kernel, C = {svc.C:g}, {len(svc.support_)} support vectors",
        ]
    )


def _draw(
    model: "Pipeline", X: "np.ndarray", y: "np.ndarray", names: list[str], path: Path
) -> None:
    from matplotlib.figure import Figure

    from langevin_ppl.svm import plot_boundary

    figure = Figure(figsize=(7.5, 5), layout="constrained")
    # Drawn in memory, since the PDF writer hides a failed write behind an error of its own.
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot_boundary(model, X, y, feature_names=names, ax=figure.subplots())
        figure.savefig(picture, format=path.suffix[1:].lower(), dpi=150)
    with replacing(path) as scratch:
        scratch.write_bytes(picture.getvalue())
