"""`langevin-ppl svm`: classify a table's rows with a certified support vector machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from langevin_ppl.cli import output
from langevin_ppl.cli.pictures import require_picture, write_picture
from langevin_ppl.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from langevin_ppl.svm import SVMFit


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
        float | None,
        typer.Option("-C", "--C", help="The price of slack; inf for a hard margin. Default: 1."),
    ] = None,
    gamma: Annotated[
        str | None, typer.Option(help="The kernel's gamma: a number, or the default, 'scale'.")
    ] = None,
    tune: Annotated[
        bool, typer.Option("--tune", help="Cross-validate C and gamma, unless they are given.")
    ] = False,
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
    report: output.ReportOption = None,
    save: output.SaveOption = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Fit a support vector classifier, and print its held-out accuracy and certificate.

    Tuning and accuracy come from fits without the held-out rows, and the rest from all rows.
    """
    if not 0 <= holdout < 1:
        raise InputError(f"--holdout {holdout} is not a share. Give one from 0 to below 1.")
    if destination and not predict:
        raise InputError("--output is the file for predictions. Give --predict TABLE too.")
    require_picture(plot)
    destination = None if str(destination) == "-" else destination
    output.require_destinations(destination, plot, report, save, inputs=(table, predict))

    from langevin_ppl.cli.svm_predictions import (
        classify,
        prediction_record,
        read_rows,
        write_predictions,
    )
    from langevin_ppl.svm.fitting import fit_rows
    from langevin_ppl.svm.rows import read_training
    from langevin_ppl.tables.options import ReadOptions

    options = ReadOptions(**read_options)
    rows = read_training(table, options, target, feature, ignore or [])
    for note in rows.notes:
        output.note(note)
    if plot and not len(rows.encoding.numeric) == rows.X.shape[1] == 2:
        raise InputError("--plot needs two columns of numbers. Name them: --feature A --feature B.")
    # The second table is read first, so that a fault in it wastes no fit.
    new = read_rows(predict, options, rows.encoding) if predict else None

    settings = {
        "C": cost,
        "kernel": kernel,
        "degree": degree,
        "gamma": None if gamma is None else _number_or_word(gamma),
        "coef0": coef0,
        "class_weight": "balanced" if balanced else None,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    fit = fit_rows(rows, given, tune=tune, scale=scale, holdout=holdout, seed=seed)

    labels = classify(fit.model, new) if new else None
    if plot:
        write_picture(lambda: _boundary(fit), plot)
    output.write_outputs(fit, report=report, save=save)
    csv_takes_stdout = new and not (destination or as_json)
    if as_json:
        output.print_json(_record(fit) | ({} if labels is None else prediction_record(labels)))
    else:
        (output.print_aside if csv_takes_stdout else output.print_text)(fit)
    if new and (destination or csv_takes_stdout):
        write_predictions(new, labels, destination)
    output.finish(fit.ok)


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _record(fit: "SVMFit") -> dict[str, Any]:
    rows, svc, tuning = fit._rows, fit.model[-1], fit.tuning
    weights = {
        name: None if table is None else table.T
        for name, table in (
            ("weights", fit.weights()),
            ("unscaled_weights", fit.weights(scaled=False)),
        )
    }
    return {
        "ok": fit.ok,
        "target": rows.target,
        "classes": svc.classes_,
        "features": list(rows.encoding.levels),
        "rows": len(rows.y),
        "dropped_rows": rows.num_dropped,
        "kernel": svc.kernel,
        "C": svc.C,
        "gamma": None if svc.kernel == "linear" else svc._kernel.gamma,
        "support_vectors": len(svc.support_),
        "certificate": fit.certificate.to_dict(),
        "held_out": fit.held_out and vars(fit.held_out),
        "confusion": fit.confusion,
        **weights,
        "tuning": tuning
        and {**vars(tuning), "table": tuning.table.to_dict("records"), "notes": tuning.notes},
    }


def _boundary(fit: "SVMFit") -> "Figure":
    from matplotlib.figure import Figure

    from langevin_ppl.svm import plot_boundary

    figure, rows = Figure(figsize=(7.5, 5), layout="constrained"), fit._rows
    names = rows.encoding.numeric
    plot_boundary(fit.model, rows.X, rows.y, feature_names=names, ax=figure.subplots())
    return figure
