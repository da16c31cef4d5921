"""`langevin-ppl means`: the expected response of a saved regression, averaged over rows."""

from typing import Annotated, Any

import typer

from langevin_ppl.cli import fits, output
from langevin_ppl.errors import InputError


def command(
    fit_file: fits.FitArgument,
    by: fits.ByOption = None,
    data: fits.DataOption = None,
    weights: fits.WeightsOption = None,
    at: fits.AtOption = None,
    times: Annotated[
        list[float] | None,
        typer.Option("--time", help="Give the chance of lasting beyond this. Repeat for several."),
    ] = None,
    groups: fits.GroupsOption = "fitted",
    kind: fits.KindOption = "mean",
    new_levels: fits.NewLevelsOption = "error",
    interval: fits.IntervalOption = 0.9,
    original_scale: fits.OriginalScaleOption = False,
    as_json: output.JsonOption = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Average the expected response of a saved regression over its rows, or over a census."""
    from langevin_ppl.diagnostics.formatting import to_text
    from langevin_ppl.regression.results import display

    if times and (original_scale or kind != "mean"):
        raise InputError(
            "--time is of the response as fitted. Leave out --kind and --original-scale."
        )
    fits.show_remarks()
    fit = fits.load_regression(fit_file)
    options: dict[str, Any] = {"by": by, "data": data, "weights": weights, "at": fits.values_at(at)}
    options |= {"groups": groups, "new_levels": new_levels, "interval": interval}
    if times:
        table = fit.survival(times, read_options=read_options, **options)
        outcome = f"chance that {fit._design.formula.response} exceeds each time"
    else:
        options |= {"kind": kind, "original_scale": original_scale}
        table = fit.means(read_options=read_options, **options)
        outcome = display.outcome(fit, original_scale, kind)
    fits.warn_of_misfit(fit)
    if as_json:
        rows = fits.labelled_rows(table)
        output.print_json({"ok": fit.posterior.diagnosis.ok, "interval": interval, "means": rows})
    else:
        output.print_text(to_text([f"The {outcome}:", display.effect_text(table, interval)]))
    output.finish(fit.posterior.diagnosis.ok)
