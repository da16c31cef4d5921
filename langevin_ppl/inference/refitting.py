"""Fit a model again without some of its rows, and score those rows."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpyro.primitives import Messenger
from scipy.special import logsumexp

from langevin_ppl.errors import InputError
from langevin_ppl.inference.many import fit_each
from langevin_ppl.inference.results.rows import Rows

_INHERITED = ("num_chains", "target_ess", "num_samples", "max_steps")


class _Masked(Messenger):
    def __init__(self, model: Callable[[], Any], masks: Mapping[str, np.ndarray]) -> None:
        super().__init__(model)
        self.masks = masks

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] in self.masks:
            msg["fn"] = msg["fn"].mask(self.masks[msg["name"]])


def _on_some_rows(model: Callable[[], Any], masks: Mapping[str, np.ndarray]) -> Any:
    """Masks keep every shape, so all folds share one compilation, and a group with no rows left
    keeps its effects, which then follow the population as a new group's do."""
    return _Masked(model, masks)()


def held_out_scores(rows: Rows, folds: np.ndarray, seed: int) -> tuple[np.ndarray, list[str]]:
    """Each row's log density under the fit that lacks its fold, and what those fits doubt."""
    if rows.has_shared_states:
        raise InputError(
            "Its rows share a discrete site that is summed out, so those of one fold cannot be "
            "scored apart from each other. Leave out folds and leave_out."
        )
    posterior, held = rows.posterior, [folds == fold for fold in np.unique(folds)]
    options = {name: x for name, x in posterior.settings.items() if name in _INHERITED}
    model = partial(_on_some_rows, posterior._bind(None, (), None))
    assert posterior.density is not None
    with posterior.density.precision():
        fits = fit_each(model, [(rows.by_site(~x),) for x in held], seed, None, None, options)
    scores = np.full(len(folds), np.nan)
    for fit, own in zip(fits, held, strict=True):
        if fit.density is None:
            raise InputError(fit.diagnosis.problems[0])
        logs = rows.log_likelihood(fit)[own]
        scores[own] = logsumexp(logs, axis=1) - np.log(logs.shape[1])
    return scores, [fit.diagnosis.problems[0] for fit in fits if not fit.diagnosis.ok]


def argument_named(rows: Rows, name: str) -> Any:
    """An argument of the model, or a column of one that is a table. None if there is neither."""
    density = rows.posterior.density
    assert density is not None
    given = dict(density.model_kwargs)
    with suppress(TypeError, ValueError):
        given |= inspect.signature(density.model).bind_partial(*density.model_args).arguments
    tables = [x for x in given.values() if isinstance(x, Mapping) or hasattr(x, "columns")]
    return next((table[name] for table in (given, *tables) if name in table), None)


def for_each_row(rows: Rows, labels: np.ndarray) -> np.ndarray:
    """Labels that are given along the first axes of every site, as one for each row."""
    shapes = [site.rows.shape for site in rows.sites.values()]
    if any(shape[: labels.ndim] != labels.shape for shape in shapes):
        return labels.ravel()
    return np.concatenate(
        [np.broadcast_to(labels.T, x.rows.T.shape).T[x.rows] for x in rows.sites.values()]
    )
