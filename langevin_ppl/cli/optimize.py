"""`langevin-ppl optimize`: the MAP or MLE of a model in a Python file."""

from typing import Annotated, Any

import typer

import langevin_ppl
from langevin_ppl.cli import output
from langevin_ppl.cli.model_file import DataOption, ModelArgument, load_model, running
from langevin_ppl.cli.runtime import start_jax
from langevin_ppl.errors import InputError

_FIELDS = ("kind", "method", "converged", "outcome", "message", "log_density")


def command(
    model: ModelArgument,
    data: DataOption = None,
    mle: Annotated[
        bool, typer.Option("--mle", help="Maximise the likelihood, not the posterior density.")
    ] = False,
    method: Annotated[str, typer.Option(metavar="NAME", help="newton, gd or sgd.")] = "newton",
    jacobian: Annotated[
        bool, typer.Option("--jacobian", help="Find the MAP in unconstrained space.")
    ] = False,
    prior_factor: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A numpyro.factor for --mle to leave out. Repeatable."),
    ] = None,
    max_steps: Annotated[int | None, typer.Option(min=1, help="A limit on iterations.")] = None,
    seed: output.SeedOption = 0,
    as_json: output.JsonOption = False,
    report: output.ReportOption = None,
    save: output.SaveOption = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Find the MAP or MLE of a NumPyro model, with standard errors, and check it."""
    if mle and jacobian:
        raise InputError("An MLE is the same in any parameters. Leave out --jacobian or --mle.")
    if prior_factor and not mle:
        raise InputError("The MAP includes every factor. Add --mle, or leave out --prior-factor.")
    start_jax()
    loaded = load_model(model, data, **read_options)
    output.require_destinations(report, save, inputs=(loaded.path, loaded.data_path))
    fit: Any = langevin_ppl.fit_mle if mle else langevin_ppl.fit_map
    choice = {"prior_factors": prior_factor or ()} if mle else {"jacobian": jacobian}
    with running(loaded.path):
        estimate = fit(
            loaded.model,
            *loaded.args,
            model_kwargs=loaded.kwargs,
            method=method,
            seed=seed,
            max_steps=max_steps,
            **choice,
        )
    if as_json:
        fields = (*_FIELDS, "params", "standard_errors")
        output.print_json({name: getattr(estimate, name) for name in fields})
    else:
        output.print_text(estimate)
    output.write_outputs(estimate, report=report, save=save)
    output.finish(estimate.converged)
