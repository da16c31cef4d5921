"""`sample_many`: one model and many data sets, with a verdict for each."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from langevin_ppl._compat.jax_internals import is_traced
from langevin_ppl.density.seeds import require_seed
from langevin_ppl.diagnostics import Problem, diagnose_arrays
from langevin_ppl.diagnostics.problem import listed
from langevin_ppl.errors import InputError, LangevinError, LangevinWarning, optional_count
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.inference.running.workers import Outcome, outcomes
from langevin_ppl.inference.sampling import sample_posterior
from langevin_ppl.progress import progress_bar_for

_NOT_BEGUN = Problem("interrupted", (), "Sampling was interrupted before this data set.", "")


def sample_many(
    model: Callable[..., Any],
    datasets: Iterable[tuple[Any, ...]],
    *,
    seed: Any = 0,
    workers: int | None = None,
    progress_bar: bool | None = None,
    **options: Any,
) -> list[Posterior]:
    """Run `sample_posterior` on each data set, and warn once of those that are not trusted.

    Data sets whose arrays have the same shapes share compiled code. One that cannot be sampled
    gets NaN draws, and the error in its verdict; if none can be, the first error is raised.
    Ctrl-C returns what is finished, and marks the rest.

    Args:
        model: A NumPyro model.
        datasets: For each data set, a tuple of the model's arguments.
        seed: Each run gets a seed of its own from this one, and has it in `settings["seed"]`.
        workers: How many processes share the runs; with 1, they run in this one. By default one
            for each core or accelerator, if that saves time. The draws do not depend on it.
        progress_bar: By default shown in a terminal or notebook.
        options: Those of `sample_posterior`, such as `target_ess`. They apply to each run.

    >>> import numpyro, numpyro.distributions as dist
    >>> def model(centre):
    ...     numpyro.sample("x", dist.Normal(centre, 0.1))
    >>> fits = sample_many(model, [(np.array([3.0]),), (np.array([5.0]),)])
    >>> [round(float(fit.samples["x"].mean()), 1) for fit in fits]
    [3.0, 5.0]
    """
    fits = fit_each(model, _checked(datasets), seed, workers, progress_bar, options)
    if doubted := [index for index, fit in enumerate(fits) if not fit.diagnosis.ok]:
        reasons = "".join(f"\n- {problem}" for problem in fits[doubted[0]].diagnosis.problems)
        warnings.warn(
            f"{len(doubted):,} of {len(fits):,} results should not be trusted: those at "
            f"{listed(list(map(str, doubted)))}. For the first:{reasons}",
            LangevinWarning,
            stacklevel=2,
        )
    return fits


def fit_each(
    model: Callable[..., Any],
    datasets: Sequence[tuple[Any, ...]],
    seed: Any,
    workers: int | None,
    progress_bar: bool | None,
    options: Mapping[str, Any],
) -> list[Posterior]:
    """`sample_many` without its warning."""
    if options.get("checkpoint") is not None:
        raise InputError(
            f"checkpoint={options['checkpoint']!r} holds one run, and here there are many. "
            "Leave it out, and save the results of a part of the data sets at a time."
        )
    if is_traced(datasets, seed):
        raise InputError("sample_many was called inside jit or vmap. Call it outside them.")
    if set(options) - set(signature(sample_posterior).parameters):
        sample_posterior(model, **options)  # It refuses the keyword, and names the equivalent.
    seeds = np.random.SeedSequence(require_seed(seed)).generate_state(len(datasets)).tolist()
    fits = [
        partial(_attempt, model, arguments, {**options, "seed": own, "progress_bar": False})
        for arguments, own in zip(datasets, seeds, strict=True)
    ]
    found: list[Outcome] = []
    bar = progress_bar_for(progress_bar, delay=1, total=len(fits), unit=" fits")
    results = outcomes(fits, optional_count("workers", workers))
    with bar, closing(results), suppress(KeyboardInterrupt):
        for outcome in results:
            found.append(outcome)
            bar.update()
            if isinstance(outcome, Posterior) and _was_interrupted(outcome):
                break
    like = next((outcome for outcome in found if isinstance(outcome, Posterior)), None)
    if like is None and fits:
        raise found[0] if len(found) == len(fits) else KeyboardInterrupt
    ended = [*found, *[_NOT_BEGUN] * (len(fits) - len(found))]
    return [x if isinstance(x, Posterior) else _without_draws(x, like) for x in ended]


def _checked(datasets: Any) -> list[tuple[Any, ...]]:
    remedy = "Give a list with a tuple of the model's arguments for each, as [(y,) for y in ys]."
    if not isinstance(datasets, Iterable):
        raise InputError(f"datasets={datasets!r} is not a list. {remedy}")
    datasets = list(datasets)
    for index, arguments in enumerate(datasets):
        if not isinstance(arguments, tuple):
            kind = type(arguments).__name__
            raise InputError(f"datasets[{index}] is a {kind}, not a tuple. {remedy}")
    return datasets


def _attempt(model: Callable[..., Any], arguments: tuple, options: Mapping[str, Any]) -> Outcome:
    try:
        with warnings.catch_warnings(action="ignore", category=LangevinWarning):
            return sample_posterior(model, *arguments, **options)
    # A user's model may fail in any way on one data set.
    except Exception as error:
        return error


def _was_interrupted(posterior: Posterior) -> bool:
    return any(finding.code == "interrupted" for finding in posterior.diagnosis.findings)


def _without_draws(cause: Exception | Problem, like: Any) -> Posterior:
    """One NaN draw of each site of `like`, so that a loop over all the results runs."""
    if isinstance(cause, Exception):
        text = str(cause) if isinstance(cause, LangevinError) else repr(cause)
        cause = Problem("not_sampled", (), f"This data set could not be sampled. {text}", "")
    samples = {site: np.full(x[:, :1].shape, np.nan) for site, x in like.samples.items()}
    diagnosis = diagnose_arrays(samples, deterministic=like.diagnosis.deterministic)
    return Posterior(samples, replace(diagnosis, findings=(cause,), notes=()), 0)
