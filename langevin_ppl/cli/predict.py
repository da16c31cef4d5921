"""`langevin-ppl predict`: predictions for new rows from a saved regression or SVM."""

from pathlib import Path
from typing import Annotated, Any

import typer

from langevin_ppl.cli import fits, output
from langevin_ppl.errors import InputError


def command(
    fit_file: Annotated[Path, typer.Argument(metavar="FIT", help="A saved regression or SVM.")],
    data: Annotated[str, typer.Argument(help="A table of new rows, or - for standard input.")],
    interval: fits.IntervalOption = 0.9,
    destination: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.csv", help="Write here, not to stdout."),
    ] = None,
    as_json: output.JsonOption = False,
    original_scale: fits.OriginalScaleOption = False,
    new_levels: Annotated[
        str,
        typer.Option(
            metavar="error|sample|zero",
            help="For a group that was not fitted: a new or a typical one.",
        ),
    ] = "error",
    *,
    read_options: dict[str, Any],
) -> None:
    """Predict from a saved regression or SVM. Prints the table as CSV, with predictions added."""
    from langevin_ppl import load
    from langevin_ppl.tables.options import ReadOptions

    if destination is not None and str(destination) == "-":
        destination = None
    output.require_destinations(destination, inputs=(fit_file, Path(data)))
    options = ReadOptions(**read_options)
    fit = load(fit_file)
    if type(fit).__name__ in ("SVMFit", "DualSVC", "Pipeline"):  # These need no JAX.
        from langevin_ppl.cli.svm_predictions import predict_saved

        predict_saved(fit, data, options, destination, as_json)
        return

    from langevin_ppl import RegressionFit
    from langevin_ppl.regression.observations import read_new_rows
    from langevin_ppl.regression.results.prediction import predict_table
    from langevin_ppl.regression.results.predictive import tail_probabilities
    from langevin_ppl.tables import write_csv
    from langevin_ppl.tables.names import describe_rows

    tails = tail_probabilities(interval)
    if not isinstance(fit, RegressionFit):
        raise InputError(
            f"{str(fit_file)!r} holds a {type(fit).__name__}, not a regression or an SVM. "
            "Give a file that `langevin-ppl regress --save` or `svm --save` wrote."
        )
    table = read_new_rows(fit._design, data, options)
    mixture = fit._mixture(original=original_scale)
    predictions = predict_table(fit._design, mixture, table, tails, new_levels)
    if (blank := predictions.iloc[:, 0].isna().to_numpy()).any():
        output.note(
            f"No prediction for {describe_rows(table.index[blank])}: a value is missing or out "
            "of range."
        )
    diagnosis = fit.posterior.diagnosis
    fits.warn_of_doubts(fit)
    if as_json:
        records = predictions.to_dict(orient="records")
        output.print_json({"ok": diagnosis.ok, "interval": interval, "predictions": records})
    if destination is not None or not as_json:
        # The predictions keep their names, so that scripts can rely on them.
        table = table.rename(columns={name: f"input_{name}" for name in predictions})
        table = table.convert_dtypes(convert_string=False)
        table = table.assign(**{name: x.array for name, x in predictions.items()})
        with output.writing(destination):
            write_csv(table, destination)
    output.finish(diagnosis.ok)
