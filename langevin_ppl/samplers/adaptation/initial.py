"""Turn NumPyro's ways to give a start or a mass matrix into flat arrays, and check them."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import init_to_uniform, init_to_value
from scipy.linalg import block_diag

from langevin_ppl.density import LogDensity, trace_function
from langevin_ppl.density.layout import Layout
from langevin_ppl.density.replay import WholeData
from langevin_ppl.density.staging import Array, Randomness, fetch, namespace
from langevin_ppl.density.values import evaluate_each
from langevin_ppl.errors import InputError, LangevinWarning
from langevin_ppl.optimize.search.modes import random_starts
from langevin_ppl.optimize.search.quasi_newton import DENSE_LIMIT
from langevin_ppl.samplers.adaptation.mode_start import BATCH
from langevin_ppl.samplers.steps.preconditioner import RANK, Dense, LowRank, Preconditioner


class InitialPositions(NamedTuple):
    """A position for each chain, and those from which modes are sought.

    `pinned` positions are the user's own choice, so no other mode is sought and none is replaced.
    """

    chains: Array
    searched: Array
    pinned: bool

    @classmethod
    def given(cls, positions: Array) -> "InitialPositions":
        return cls(positions, positions[np.arange(BATCH) % len(positions)], True)


def initial_positions(
    density: LogDensity, strategy: Callable[..., Any], count: int, randomness: Randomness
) -> InitialPositions:
    """Apply an init strategy. The usual ones need no compilation."""
    strategy = strategy if isinstance(strategy, partial) else partial(strategy)
    uniform = 2 * randomness.stream(0).uniform((max(count, BATCH), density.dimension)) - 1
    searched = random_starts(randomness.stream(1), density.dimension)
    if density.function.has_open_loop:
        # At extreme parameters a solver may turn stiff and take for ever.
        searched = 2 * uniform[:BATCH]
    xp = namespace(uniform)
    if strategy.func is init_to_uniform:
        radius = strategy.keywords.get("radius", 2)
        return InitialPositions(radius * uniform[:count], radius / 2 * searched, False)
    if strategy.func is init_to_value:
        values = _known_values(density, strategy.keywords.get("values", {}))
        rows = [fetch(density.unconstrain(values, default=2 * row)) for row in uniform[:count]]
        return InitialPositions.given(xp.stack(rows))

    def start(key_data: Array) -> Array:
        model = WholeData(density._bound_model)
        seeded = handlers.seed(model, jax.random.wrap_key_data(key_data, impl="threefry2x32"))
        trace = handlers.trace(handlers.substitute(seeded, substitute_fn=strategy)).get_trace()
        return density.unconstrain({name: trace[name]["value"] for name in density.layout.names})

    keys = randomness.stream(2).integers((len(uniform), 2), 2**31 - 1).astype(np.uint32)
    function = trace_function(start, keys[0])
    rows = fetch(evaluate_each(function, keys, hasty=function.is_light))
    return InitialPositions(
        rows[:count], xp.concatenate([rows[: BATCH // 2], searched[BATCH // 2 :]]), False
    )


def _known_values(density: LogDensity, values: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := sorted(set(values) - set(density.sites.reported)):
        warnings.warn(
            f"init_to_value names {unknown}, which are not latent sites, so they are ignored. "
            f"The latent sites are {list(density.layout.names)}.",
            LangevinWarning,
            stacklevel=2,
        )
    return {name: value for name, value in values.items() if name in density.layout.names}


def flatten_init_params(layout: Layout, init_params: Any, batch_shape: tuple[int, ...]) -> Array:
    """`init_params`, which are unconstrained, as `[chain, dimension]`."""
    if jax.tree.structure(init_params) != layout.tree:
        given = list(init_params) if isinstance(init_params, Mapping) else init_params
        raise InputError(
            f"init_params has {given!r}, but the latent sites are {list(layout.names)}. Give an "
            "unconstrained value for each, or use init_strategy=init_to_value(values=...)."
        )
    leaves = jax.tree.leaves(init_params)
    for name, shape, leaf in zip(layout.names, layout.shapes, leaves, strict=True):
        if np.shape(leaf) != batch_shape + shape:
            raise InputError(
                f"init_params[{name!r}] has the shape {np.shape(leaf)}. Give the unconstrained "
                f"value, of shape {batch_shape + shape}."
            )
    return 1.0 * fetch(layout.flatten(init_params, batch_shape)).reshape(-1, layout.dimension)


def first_preconditioner(layout: Layout, inverse_mass_matrix: Any, dense: bool | None) -> Any:
    """The user's inverse mass matrix or the identity, in the form that suits the dimension."""
    dimension = layout.dimension
    given = None if inverse_mass_matrix is None else _flat_matrix(layout, inverse_mass_matrix)
    if given is not None and given.ndim == 2:
        return Dense(np.linalg.cholesky(given))
    metric: Preconditioner
    if dense or (dense is None and dimension <= DENSE_LIMIT):
        metric = Dense(np.eye(dimension))
    else:
        metric = LowRank.identity(dimension, RANK if dense is None else 0)
    return metric if given is None else metric.with_scale(np.sqrt(given))


def _flat_matrix(layout: Layout, given: Any) -> np.ndarray:
    matrix = _joined_blocks(layout, given) if isinstance(given, Mapping) else np.array(given, float)
    size = layout.dimension
    if matrix.shape not in ((size,), (size, size)):
        raise InputError(
            f"inverse_mass_matrix has the shape {matrix.shape}, but the model has {size} "
            f"unconstrained parameters. Give the shape ({size},) or ({size}, {size})."
        )
    variances = np.diag(matrix) if matrix.ndim == 2 else matrix
    usable = np.isfinite(matrix).all() and (variances > 0).all()
    if usable and matrix.ndim == 2:
        correlation = matrix / np.sqrt(np.outer(variances, variances))
        symmetric = np.allclose(correlation, correlation.T, atol=1e-4)
        usable = symmetric and np.linalg.eigvalsh(correlation)[0] > 0
    if not usable:
        raise InputError(
            f"inverse_mass_matrix, with the diagonal {variances}, is not symmetric and positive "
            "definite. Give an estimate of the posterior covariance, or leave it out."
        )
    return matrix


def _joined_blocks(layout: Layout, blocks: Mapping[tuple[str, ...], Any]) -> np.ndarray:
    """NumPyro's form: a block for each tuple of site names. Other sites get the identity."""
    everything = np.arange(layout.dimension)
    if unknown := sorted({name for names in blocks for name in names} - set(layout.names)):
        raise InputError(
            f"inverse_mass_matrix names the unknown sites {unknown}. Use tuples of names from "
            f"{list(layout.names)} as its keys."
        )
    order = np.concatenate([everything[layout.slices[name]] for names in blocks for name in names])
    parts = [np.atleast_1d(np.asarray(block, float)) for block in blocks.values()]
    if sum(map(len, parts)) != len(order):
        raise InputError(
            f"The blocks of inverse_mass_matrix cover {sum(map(len, parts))} parameters, but "
            f"their sites have {len(order)}. Give one row for each unconstrained parameter."
        )
    if all(part.ndim == 1 for part in parts):
        diagonal = np.ones(layout.dimension)
        diagonal[order] = np.concatenate(parts)
        return diagonal
    matrix = np.eye(layout.dimension)
    matrix[np.ix_(order, order)] = block_diag(*(np.diag(p) if p.ndim == 1 else p for p in parts))
    return matrix
