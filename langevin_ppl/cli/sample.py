"""`langevin-ppl sample`: draw from the posterior of a model in a Python file."""

from functools import partial
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer

import langevin_ppl
from langevin_ppl.cli import output
from langevin_ppl.cli.diagnose import diagnosis_record
from langevin_ppl.cli.model_file import DataOption, ModelArgument, load_model, running
from langevin_ppl.cli.runtime import start_jax
from langevin_ppl.errors import InputError


def _chosen_sampler(name: str | None, **options: float | None) -> Any:
    """The sampler's name, or its kernel with the options that the user fixed."""
    from langevin_ppl.inference.sampling import SAMPLERS

    fixed = {option: value for option, value in options.items() if value is not None}
    if not fixed:
        return name
    fitting = [
        key for key, make in SAMPLERS.items() if set(fixed) <= set(signature(make).parameters)
    ]
    name = fitting[0] if name is None and len(fitting) == 1 else name and name.lower()
    if name not in fitting:
        flags = " with ".join(f"--{option.replace('_', '-')}" for option in fixed)
        raise InputError(
            f"{flags} needs a sampler that takes it: --sampler {' or '.join(fitting)}."
        )
    return partial(SAMPLERS[name], **fixed)


def command(
    model: ModelArgument,
    data: DataOption = None,
    sampler: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="langevin, ula, mala, sgld, exact or nuts. By default langevin begins, and hands "
            "over to an exact sampler if it must. One that you name is never replaced.",
        ),
    ] = None,
    num_chains: Annotated[
        int, typer.Option("--num-chains", "--chains", min=1, help="How many chains to run.")
    ] = 4,
    num_warmup: Annotated[
        int | None,
        typer.Option("--num-warmup", "--warmup", min=0, help="Steps to discard after tuning."),
    ] = None,
    num_samples: Annotated[
        int | None,
        typer.Option("--num-samples", "--samples", min=1, help="Draws a chain, whatever the ESS."),
    ] = None,
    target_ess: Annotated[
        int, typer.Option(min=1, help="Sample until every value has this effective sample size.")
    ] = 1000,
    thinning: Annotated[int, typer.Option(min=1, help="Keep one step in this many.")] = 1,
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="A chain's gradients in all, tuning included.")
    ] = None,
    step_size: Annotated[
        float | None, typer.Option(help="Fix the step of ula, mala or sgld.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Rows per step of sgld.")] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(help="Of langevin or sgld. Below 0.04 is slower and less biased."),
    ] = None,
    reparameterize: Annotated[
        bool, typer.Option(help="Learn coordinates in which a hierarchy is easy to sample.")
    ] = True,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Keep progress here, and resume from it, also to a larger target.",
        ),
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also set the MAP and MLE against the posterior.")
    ] = False,
    seed: output.SeedOption = 0,
    as_json: output.JsonOption = False,
    report: output.ReportOption = None,
    save: output.SaveOption = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Sample the posterior of a NumPyro model, and say whether to trust it."""
    start_jax()
    loaded = load_model(model, data, **read_options)
    output.require_destinations(report, save, checkpoint, inputs=(loaded.path, loaded.data_path))
    with running(loaded.path):
        posterior = langevin_ppl.sample_posterior(
            loaded.model,
            *loaded.args,
            model_kwargs=loaded.kwargs,
            sampler=_chosen_sampler(
                sampler, step_size=step_size, batch_size=batch_size, tolerance=tolerance
            ),
            num_chains=num_chains,
            num_warmup=num_warmup,
            num_samples=num_samples,
            target_ess=target_ess,
            thinning=thinning,
            seed=seed,
            max_steps=max_steps,
            checkpoint=checkpoint,
            reparameterize=reparameterize,
        )
    # Saved at once, so that a comparison that fails cannot cost the draws.
    output.write_outputs(posterior, report=None, save=save)
    with running(loaded.path):
        comparison = langevin_ppl.compare_estimates(posterior) if compare else None
    if as_json:
        record = diagnosis_record(posterior.diagnosis)
        record.update(
            gradient_evaluations=posterior.gradient_evaluations, settings=posterior.settings
        )
        if comparison is not None:
            parts = ("table", "conclusion", "enough", "borderline")
            record["comparison"] = {name: getattr(comparison, name) for name in parts}
        output.print_json(record)
    else:
        output.print_text(posterior if comparison is None else f"{posterior}\n\n{comparison}")
    output.write_outputs(posterior if comparison is None else comparison, report=report, save=None)
    output.finish(posterior.diagnosis.ok)
