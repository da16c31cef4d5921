"""`langevin-ppl effects`: average slopes and contrasts from a saved regression."""

from typing import Annotated, Any

import typer

from langevin_ppl.cli import fits, output
from langevin_ppl.errors import InputError


def command(
    fit_file: fits.FitArgument,
    variables: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COLUMN]...", help="Predictors. All of them, by default."),
    ] = None,
    by: fits.ByOption = None,
    values: Annotated[
        list[str] | None,
        typer.Option("--value", metavar="VALUE", help="Repeat, to contrast each with the first."),
    ] = None,
    pairs: Annotated[bool, typer.Option("--pairs", help="Contrast all pairs of values.")] = False,
    between: Annotated[
        bool, typer.Option("--between", help="Contrast the effects at the values of --by and --at.")
    ] = False,
    scale: Annotated[str, typer.Option(metavar="difference|ratio")] = "difference",
    data: fits.DataOption = None,
    weights: fits.WeightsOption = None,
    at: fits.AtOption = None,
    groups: fits.GroupsOption = "fitted",
    kind: fits.KindOption = "mean",
    new_levels: fits.NewLevelsOption = "error",
    interval: fits.IntervalOption = 0.9,
    original_scale: fits.OriginalScaleOption = False,
    as_json: output.JsonOption = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Say how the expected response of a saved regression changes with each predictor."""
    from langevin_ppl.diagnostics.formatting import to_text
    from langevin_ppl.regression.observations import checked_options, read_new_rows
    from langevin_ppl.regression.results import display, effects, population
    from langevin_ppl.regression.results.variables import variables as predictors

    fits.show_remarks()
    fit = fits.load_regression(fit_file)
    names = variables or predictors(fit._design)
    if not names or (values and len(names) > 1):
        raise InputError(
            "Name one predictor for --value." if names else "The fit has no predictors."
        )
    options: dict[str, Any] = {"values": values, "interval": interval, "new_levels": new_levels}
    options |= {"pairs": pairs, "between": between, "scale": scale, "weights": weights}
    options |= {"at": fits.values_at(at), "groups": groups, "kind": kind}
    if data is not None:  # Once, since it may be standard input.
        others = [*(by or ()), *([weights] if weights else population.weight_names(fit._source))]
        options["data"] = read_new_rows(fit._design, data, checked_options(read_options), others)
    tables, skipped = {}, []
    for name in names:
        try:
            tables[name] = fit.effects(name, by, original_scale=original_scale, **options)
        except effects.NoSlope as error:
            if variables:
                raise
            skipped.append(error)
    for reason in skipped:
        output.note(f"Note: {reason}")
    fits.warn_of_misfit(fit)
    if as_json:
        rows = {name: fits.labelled_rows(table) for name, table in tables.items()}
        output.print_json({"ok": fit.posterior.diagnosis.ok, "interval": interval, "effects": rows})
    else:
        blocks: list[Any] = []
        for name, table in tables.items():
            title = display.effect_title(display.outcome(fit, original_scale, kind), name, scale)
            blocks += [title, display.effect_text(table, interval)]
        output.print_text(to_text(blocks))
    output.finish(fit.posterior.diagnosis.ok)
