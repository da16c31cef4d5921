"""`langevin-ppl descend`: gradient descent and SGD on a formula or a model."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from langevin_ppl.cli import output
from langevin_ppl.cli.fits import show_remarks
from langevin_ppl.cli.model_file import DataOption, load_model, running
from langevin_ppl.cli.pictures import require_picture, write_picture
from langevin_ppl.cli.regress import split_prior
from langevin_ppl.cli.runtime import start_jax
from langevin_ppl.errors import InputError

if TYPE_CHECKING:
    from langevin_ppl.optimize import DescentRun

_AS_REGRESS = "As for regress."


def command(
    source: Annotated[
        str, typer.Argument(metavar="TABLE|FILE.py:MODEL", help="A table, or a NumPyro model.")
    ],
    formula: Annotated[str | None, typer.Argument(help="With a table: such as 'y ~ x'.")] = None,
    data: DataOption = None,
    method: Annotated[
        Literal["gd", "sgd", "both"], typer.Option(help="All rows at each step, or a batch.")
    ] = "gd",
    mle: Annotated[bool, typer.Option("--mle", help="Leave out the prior.")] = False,
    family: Annotated[str | None, typer.Option(metavar="NAME", help=_AS_REGRESS)] = None,
    link: Annotated[str | None, typer.Option(metavar="NAME", help=_AS_REGRESS)] = None,
    prior: Annotated[list[str] | None, typer.Option(metavar="TERM=PRIOR", help=_AS_REGRESS)] = None,
    weights: Annotated[str | None, typer.Option(metavar="COLUMN", help=_AS_REGRESS)] = None,
    missing: Annotated[str | None, typer.Option(metavar="drop|raise", help=_AS_REGRESS)] = None,
    step_size: Annotated[float | None, typer.Option(help="A constant step size.")] = None,
    num_steps: Annotated[int | None, typer.Option(min=1, help="The most steps to take.")] = None,
    epochs: Annotated[float | None, typer.Option(help="SGD's passes over the rows.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="SGD's rows a step.")] = None,
    tolerance: Annotated[float | None, typer.Option(help="The gap to aim for.")] = None,
    whiten: Annotated[
        bool, typer.Option("--whiten", help="Rescale by the curvature at the start.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw the gaps and the path.")
    ] = None,
    parameter: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An axis of the path. Give two.")
    ] = None,
    seed: output.SeedOption = 0,
    as_json: output.JsonOption = False,
    report: output.ReportOption = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Run gradient descent or SGD, and set its guarantees beside what it achieved."""
    priors = dict(map(split_prior, prior)) if prior else None
    regression = _given(family=family, link=link, priors=priors, weights=weights, missing=missing)
    batches = _given(epochs=epochs, batch_size=batch_size)
    if batches and method == "gd":
        raise InputError("--epochs and --batch-size are for SGD. Add --method sgd, or both.")
    if parameter and not (plot or report):
        raise InputError("--parameter names an axis of the path. Add --plot or --report.")
    if formula is None and (regression or ".py" not in source):
        raise InputError(
            "Give a table and a formula, as in: descend table.csv 'y ~ x'. Or give FILE.py:MODEL, "
            "without the options of a formula."
        )
    if formula is not None and data:
        raise InputError("A formula reads the table before it. Leave out --data.")
    require_picture(plot)
    show_remarks()
    start_jax()

    from langevin_ppl.descent.methods import gradient_descent, stochastic_gradient_descent
    from langevin_ppl.descent.problems import pose
    from langevin_ppl.optimize.textbook.landscape import two_scalars

    subject: Any
    if formula is None:
        loaded = load_model(source, data, **read_options)
        subject, arguments, options = loaded.model, loaded.args, {"model_kwargs": loaded.kwargs}
        inputs = loaded.path, loaded.data_path
    else:
        subject, arguments = formula, (source,)
        options, inputs = {**regression, "read_options": read_options}, (Path(source), None)
    output.require_destinations(plot, report, inputs=inputs)
    shared: Any = {"step_size": step_size, "tolerance": tolerance, "whiten": whiten}
    runs = []
    with running(inputs[0]) if formula is None else nullcontext():
        objective = pose(subject, arguments, None, {**options, "mle": mle})[0]
        if parameter:  # A misspelt one should waste no run.
            two_scalars(objective, parameter)
        if method != "sgd":
            runs.append(gradient_descent(objective, num_steps=num_steps, **shared))
        if method != "gd":
            steps = None if method == "both" and epochs else num_steps
            runs.append(
                stochastic_gradient_descent(
                    objective, num_steps=steps, seed=seed, **shared, **batches
                )
            )

    converged = all(run.converged for run in runs)
    if as_json:
        output.print_json({"ok": converged, "runs": [_record(run) for run in runs]})
    else:
        output.print_text("\n\n".join(map(str, runs)))
    if plot or report:
        from langevin_ppl.report import plot_descent, write_report

        if plot:
            write_picture(lambda: plot_descent(runs, parameter or None), plot)
        if report:
            with output.writing(report):
                write_report(runs, report, parameters=parameter or None)
    output.finish(converged)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _record(run: "DescentRun") -> dict[str, Any]:
    names = ("method", "converged", "outcome", "message", "objective", "tolerance")
    guarantees = run.guarantees.astype(object)
    return {
        **{name: getattr(run, name) for name in names},
        "estimates": run.summary()["estimate"].to_dict(),
        "steps": run.history.index[-1],
        "example_gradients": run.history["example_gradients"].iloc[-1],
        "gap": run.history["gap"].iloc[-1],
        "curvature": vars(run.curvature),
        "guarantees": guarantees.where(guarantees.notna(), None),
    }
