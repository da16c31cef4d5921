"""Unbiased estimates of a log density from a few rows of its data plate.

With rows drawn uniformly, log p(θ) + (n / b) Σ log p(row | θ) has the full log density as its
mean. A model that declares `subsample_size` or calls `subsample` is handed the row numbers through
its plate. Any other is run on a slice of every argument whose leading length is n.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.util import compute_log_probs
from numpyro.primitives import Messenger

from langevin_ppl._compat.jax_internals import eagerly, is_traced
from langevin_ppl._compat.numpyro_internals import choose_rows, plate_sizes
from langevin_ppl.density.log_density import LogDensity, Total, evaluate_once
from langevin_ppl.density.replay import LogTerms, Site, at_values, is_latent, replay
from langevin_ppl.density.tracing import TracedFunction, trace_function
from langevin_ppl.errors import InputError, require_count

_CHECKED_ROWS = 11
_HOW_TO_SLICE = (
    "Pass the data as arguments with one row for each observation, and compute whatever depends "
    "on several rows (means, scales, lags, numbers of groups) outside the model. Or give the "
    "plate a subsample_size and pick the rows yourself with numpyro.subsample."
)


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a model's data. `find_rows` makes one.

    Attributes:
        count: The number of rows, n.
        plates: The names of the plates that run over them.
        selection: How a batch reaches the model: as the plate's "indices", or as a slice of the
            "arrays", with any integer argument equal to n replaced too under "arrays and sizes".
    """

    density: LogDensity
    count: int
    plates: tuple[str, ...]
    selection: Literal["indices", "arrays", "arrays and sizes"]

    def estimator(self, batch_size: int) -> TracedFunction:
        """A function of `(position, rows)` whose mean over uniform rows is `density(position)`."""
        return self.terms(batch_size).then(Total.of(self.density))

    def terms(self, batch_size: int) -> TracedFunction:
        """The same for the log prior, log likelihood and log Jacobian apart."""
        rows = self._example_rows(batch_size)
        terms = self._traced(lambda position, x: self._terms(position, self._select(x)), rows)
        return terms.in_forward_mode(self.density.forward_mode_differentiation)

    def in_two_stages(self, batch_size: int) -> tuple[TracedFunction, TracedFunction]:
        """`terms` as a function from rows to a batch of data, and one of `(position, batch)`.

        A loop can then fetch many batches at once, which hides the wait for memory.
        """
        rows = self._example_rows(batch_size)
        with self.density.precision():
            select = trace_function(self._select, rows, reuse=self.density.function.data)
            terms = self._traced(self._terms, jax.eval_shape(select, rows))
        return select, terms.in_forward_mode(self.density.forward_mode_differentiation)

    def _example_rows(self, batch_size: int) -> jax.ShapeDtypeStruct:
        if require_count("batch_size", batch_size) > self.count:
            raise InputError(
                f"batch_size={batch_size} exceeds the {self.count} rows of the plate "
                f"{self.plates[0]!r}. Give {self.count} or fewer."
            )
        return jax.ShapeDtypeStruct((int(batch_size),), np.int32)

    def _traced(self, function: Callable[..., Any], batch: Any) -> TracedFunction:
        position = jax.ShapeDtypeStruct((self.density.dimension,), self.density.dtype)
        try:
            with self.density.precision():
                return trace_function(function, position, batch, reuse=self.density.function.data)
        # The model ran on all rows, so whatever it raises here comes from the smaller batch.
        except Exception as error:
            size, cause = jax.tree.leaves(batch)[0].size, str(error).strip().partition("\n")[0]
            raise InputError(
                f"The model does not run on {size} of the {self.count} rows of the plate "
                f"{self.plates[0]!r} ({type(error).__name__}: {cause}). {_HOW_TO_SLICE}"
            ) from error

    @property
    def _model(self) -> partial[Any]:
        return partial(self.density.model, *self.density.model_args, **self.density.model_kwargs)

    def _is_by_row(self, leaf: Any) -> bool:
        shape, kind = getattr(leaf, "shape", ()), getattr(getattr(leaf, "dtype", 0), "kind", "")
        return self.selection != "indices" and shape[:1] == (self.count,) and kind in tuple("biuf")

    def _select(self, rows: jax.Array) -> list[jax.Array]:
        """The row numbers, then those rows of each argument that has n of them."""
        leaves = jax.tree.leaves((self._model.args, self._model.keywords))
        return [rows, *(jnp.asarray(leaf)[rows] for leaf in leaves if self._is_by_row(leaf))]

    def _terms(self, position: jax.Array, batch: list[jax.Array]) -> LogTerms:
        values = self.density.layout.unflatten(position)
        return replay(self._model_on(batch), values, self.density.prior_factors, None)[0]

    def _model_on(self, batch: list[jax.Array]) -> Callable[[], Any]:
        model, rows, slices = self._model, batch[0], iter(batch[1:])
        if self.selection == "indices":
            # NumPyro picks no rows from a batch that is as long as its plate.
            return _Batch(model, self, rows if len(rows) < self.count else jnp.arange(self.count))

        def pick(leaf: Any) -> Any:
            if self._is_by_row(leaf):
                return next(slices)
            is_size = isinstance(leaf, int | np.integer) and leaf == self.count
            return len(rows) if is_size and self.selection == "arrays and sizes" else leaf

        args, kwargs = jax.tree.map(pick, (model.args, model.keywords))
        return _Batch(partial(model.func, *args, **kwargs), self, jnp.arange(len(rows)))


class _Batch(Messenger):
    """Shrink the data plates to `indices`, and scale what is in them by n / batch."""

    def __init__(self, model: Callable[[], Any], rows: Rows, indices: jax.Array) -> None:
        super().__init__(model)
        self.rows, self.indices = rows, indices
        self.declared_sizes: dict[str, int] = {}

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "plate" and msg["name"] in self.rows.plates:
            self.declared_sizes[msg["name"]] = plate_sizes(msg)[0]
            choose_rows(msg, self.indices)
        elif msg["type"] == "sample" and (frame := _frame(msg, self.rows.plates)):
            # The plate itself has scaled by its declared size over the batch.
            rest = self.rows.count / self.declared_sizes[frame.name]
            msg["scale"] = rest if msg["scale"] is None else rest * msg["scale"]


def _frame(site: Site, plates: tuple[str, ...]) -> Any:
    return next((frame for frame in site["cond_indep_stack"] if frame.name in plates), None)


def find_rows(density: LogDensity, *, plate: str | None = None, verify: bool = True) -> Rows:
    """Find the plate that runs over a model's data, so that it can be read in batches.

    Args:
        plate: Its name. By default it is the largest plate around an observed site.
        verify: Whether to check that a batch gives the full model's terms for the same rows.
            Data that are JAX tracers cannot be checked.
    """
    candidates, sites, picks_rows = _plates_and_sites(density)
    if not candidates:
        raise InputError(
            "Batches need a plate over the rows of the data, and no observed site of this model "
            "is in one. Put the likelihood under `with numpyro.plate('data', len(y)):`."
        )
    if plate is not None and plate not in candidates:
        raise InputError(
            f"plate={plate!r} is not a plate around an observed site. "
            f"Choose from {list(candidates)}."
        )
    subsampled = {name for name, (_, batch) in candidates.items() if batch is not None}
    plate = plate or _main_plate(candidates)
    count = int(candidates[plate][0])
    alike = [name for name, (size, _) in candidates.items() if size == count and name != plate]
    plates = (plate,) if plate in subsampled else (plate, *alike)
    _refuse_latent_sites(density, sites, plates)

    rows = Rows(density, count, plates, "indices" if plate in subsampled else "arrays")
    size = min(_CHECKED_ROWS, max(count - 1, 1))
    if plate not in subsampled and picks_rows:
        # The model picks its own rows, unless it does so for only some of its data.
        with suppress(InputError):
            return _checked(replace(rows, selection="indices"), size, verify)
    return _checked(rows, size, verify)


def _checked(rows: Rows, size: int, verify: bool) -> Rows:
    density = rows.density
    try:
        comparison = rows._traced(partial(_both_ways, rows), rows._example_rows(size))
    except InputError:
        if rows.selection == "indices":
            raise
        rows = replace(rows, selection="arrays and sizes")
        comparison = rows._traced(partial(_both_ways, rows), rows._example_rows(size))
    if verify and not is_traced(comparison):
        with density.precision(), eagerly():
            _verify(rows, comparison, size)
    return rows


def count_rows(density: LogDensity) -> int:
    """n: the size of the data plate or, without one, the longest axis of observations."""
    candidates, sites, _ = _plates_and_sites(density)
    if candidates:
        return int(candidates[_main_plate(candidates)][0])
    return max([1, *(size for site in sites if site["is_observed"] for size in site["shape"])])


def _main_plate(candidates: Mapping[str, tuple[int, Any]]) -> str:
    return max(candidates, key=lambda name: (candidates[name][1] is not None, candidates[name][0]))


def _plates_and_sites(density: LogDensity) -> tuple[dict[str, tuple[int, Any]], list[Site], bool]:
    """Each data plate's size and subsample size, the sample sites, and if `subsample` is called."""
    kinds: set[str] = set()
    declared: dict[str, tuple[int, Any]] = {}
    sites: list[Site] = []

    class Record(Messenger):
        def process_message(self, msg: dict[str, Any]) -> None:
            kinds.add(msg["type"])
            if msg["type"] == "plate":
                declared.setdefault(msg["name"], plate_sizes(msg))

    def run(position: jax.Array) -> None:
        model = at_values(Record(density._bound_model), density.layout.unflatten(position))
        for name, site in handlers.trace(handlers.seed(model, 0)).get_trace().items():
            if name in density.sites.observed or is_latent(site):
                kept = {key: site[key] for key in ("name", "is_observed", "cond_indep_stack")}
                sites.append({**kept, "shape": (*site["fn"].batch_shape, *np.shape(site["value"]))})

    with density.precision():
        jax.eval_shape(run, jax.ShapeDtypeStruct((density.dimension,), density.dtype))
    holding = {f.name for site in sites if site["is_observed"] for f in site["cond_indep_stack"]}
    plates = {name: sizes for name, sizes in declared.items() if name in holding}
    return plates, sites, "subsample" in kinds


def _refuse_latent_sites(density: LogDensity, sites: list[Site], plates: tuple[str, ...]) -> None:
    for site in sites:
        if not site["is_observed"] and (frame := _frame(site, plates)):
            raise InputError(
                f"The latent site {site['name']!r} is inside the data plate {frame.name!r}, so a "
                "batch would leave most of it out. Integrate it out, or use a method that reads "
                "all rows at every step, such as Langevin or gradient_descent."
            )
    if density.sites.enumeration_dim is not None:
        raise InputError(
            "The model has a discrete latent site, and a sum over it cannot be estimated from a "
            "batch. Use a method that reads all rows, such as Langevin or gradient_descent."
        )


def _both_ways(rows: Rows, position: jax.Array, chosen: jax.Array) -> dict[str, jax.Array]:
    """Each site's terms for the chosen rows, from the full model and from the batch, stacked."""
    values = rows.density.layout.unflatten(position)
    whole, trace = compute_log_probs(
        at_values(rows.density._bound_model, values), (), {}, {}, False
    )
    batch, _ = compute_log_probs(
        at_values(rows._model_on(rows._select(chosen)), values), (), {}, {}, False
    )
    pairs = {}
    for name, expected in whole.items():
        found = batch[name]
        if frame := _frame(trace[name], rows.plates):
            expected, found = (
                jnp.take(expected, chosen, frame.dim),
                found * len(chosen) / rows.count,
            )
        if jnp.shape(expected) != jnp.shape(found):
            raise ValueError(f"{name!r} has the shape {jnp.shape(found)} in the batch")
        pairs[name] = jnp.stack([expected, found])
    return pairs


def _verify(rows: Rows, comparison: TracedFunction, size: int) -> None:
    random, dtype = np.random.default_rng(0), rows.density.dtype
    checked = 0
    # Raw covariates overflow at ordinary parameter values, so the positions shrink until they work.
    for radius in np.repeat(10.0 ** -np.arange(10), 2):
        position = random.uniform(-radius, radius, rows.density.dimension).astype(dtype)
        chosen = random.integers(rows.count, size=size, dtype=np.int32)
        pairs = jax.device_get(evaluate_once(comparison, position, chosen))
        if all(np.isfinite(pair[0]).all() for pair in pairs.values()):
            _require_agreement(rows, pairs, float(np.finfo(dtype).eps) ** 0.5)
            if (checked := checked + 1) == 4:
                return
    if not checked:
        raise InputError(rows.density.explain_not_finite(position))


def _require_agreement(rows: Rows, pairs: Mapping[str, np.ndarray], tolerance: float) -> None:
    for name, (expected, found) in pairs.items():
        allowed = tolerance * (1 + abs(expected).max(initial=0))
        if not (abs(found - expected) <= allowed).all():
            raise InputError(
                f"On a batch of the {rows.count} rows of the plate {rows.plates[0]!r}, the site "
                f"{name!r} gives other log densities than it does on all rows, so estimates from "
                f"batches would be wrong. {_HOW_TO_SLICE}"
            )
