"""A posterior as ArviZ's groups, with the model's observations and the names of its axes."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from langevin_ppl.diagnostics.datasets import to_dataset
from langevin_ppl.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

Arrays = Mapping[str, np.ndarray]
Dims = Mapping[str, Sequence[str | None]]


class Observations(NamedTuple):
    """What one run of a model shows: its data, and the plate of each axis of each site."""

    data: Arrays
    plates: Dims


def observe(model: Callable[[], Any], draws: Arrays) -> Observations:
    import jax

    from langevin_ppl._compat.numpyro_internals import was_scanned
    from langevin_ppl.inference.results.predictive import is_data, precision_of, trace_at

    with precision_of(draws):
        first = {name: jax.numpy.asarray(values[0, 0]) for name, values in draws.items()}
        trace = trace_at(model, first, jax.random.key(0))
    plates = {}
    for name, site in trace.items():
        if site["type"] in ("sample", "deterministic") and hasattr(site["value"], "shape"):
            shape, event = site["value"].shape, getattr(site.get("fn"), "event_dim", 0)
            axes: list[str | None] = [None] * len(shape)
            for frame in site.get("cond_indep_stack", ()):
                axis = len(shape) - event + frame.dim
                if axis >= was_scanned(site) and shape[axis] == frame.size:
                    axes[axis] = frame.name
            plates[name] = axes
    # Data that are spread over processes cannot be brought to one.
    data = {
        name: np.asarray(site["value"])
        for name, site in trace.items()
        if is_data(site) and getattr(site["value"], "is_fully_addressable", True)
    }
    return Observations(data, plates)


def labelled_groups(
    groups: Mapping[str, Arrays],
    plates: Dims,
    dims: Mapping[str, Any] | None,
    coords: Mapping[str, Any] | None,
    deterministic: Sequence[str],
) -> dict[str, "xr.Dataset"]:
    """Each group as a dataset. `dims` name the axes of some sites, and `plates` the others."""
    given = {site: [x] if isinstance(x, str) else list(x) for site, x in (dims or {}).items()}
    shapes = {
        site: values.shape[0 if group == "observed_data" else 2 :]
        for group, arrays in reversed(list(groups.items()))
        for site, values in arrays.items()
    }
    _require_fit(given, shapes)
    datasets = {
        group: to_dataset(
            arrays,
            deterministic=deterministic if group == "posterior" else (),
            leading=() if group == "observed_data" else ("chain", "draw"),
            dims={} if group == "sample_stats" else {**plates, **given},
        )
        for group, arrays in groups.items()
        if arrays
    }
    for axis, labels in (coords or {}).items():
        _label(datasets, axis, np.asarray(labels))
    if "log_likelihood" in datasets:
        datasets["log_likelihood"] = _counted_rows(datasets["log_likelihood"])
    return datasets


def _counted_rows(scores: "xr.Dataset") -> "xr.Dataset":
    """Without the rows that score 0 at every draw, as masked ones do. LOO would fail on them."""
    for name, variable in list(scores.data_vars.items()):
        counted = variable.values.any((0, 1))
        if not counted.any():
            scores = scores.drop_vars(str(name))
        elif not counted.all():
            axis, rows = f"{name}_counted", np.flatnonzero(counted)
            scores[name] = ("chain", "draw", axis), variable.values[:, :, counted], variable.attrs
            scores[axis] = scores[variable.dims[2]].values[rows] if counted.ndim == 1 else rows
    used = {axis for variable in scores.data_vars.values() for axis in variable.dims}
    return scores.drop_dims(set(scores.dims) - used)


def _require_fit(dims: Mapping[str, list[str]], shapes: Mapping[str, tuple[int, ...]]) -> None:
    sizes: dict[str, int] = {}
    for site, axes in dims.items():
        if site not in shapes:
            raise InputError(f"dims names {site!r}, which is no site. Choose from {list(shapes)}.")
        if len(axes) > len(shapes[site]) or len(set(axes)) < len(axes):
            raise InputError(
                f"dims gives {site!r} the axes {axes}, but its shape is {shapes[site]}. Give each "
                "axis a name of its own, and leave out chain and draw."
            )
        for axis, size in zip(axes, shapes[site], strict=False):
            if axis in shapes or axis in ("chain", "draw") or sizes.setdefault(axis, size) != size:
                raise InputError(
                    f"dims calls an axis of {site!r} {axis!r}, which is the name of a site or of "
                    f"an axis whose length is not {size}. Choose another name."
                )


def _label(datasets: dict[str, "xr.Dataset"], axis: str, labels: np.ndarray) -> None:
    sizes = {group: data.sizes[axis] for group, data in datasets.items() if axis in data.sizes}
    if not sizes:
        known = sorted({str(name) for data in datasets.values() for name in data.sizes})
        raise InputError(
            f"coords names {axis!r}, which is no axis. Choose from {known}, or name one in dims."
        )
    # Predictions for new rows may have another length, and then keep their numbers.
    fitting = [group for group, size in sizes.items() if labels.shape == (size,)]
    if not fitting:
        raise InputError(
            f"coords gives {labels.size} labels for {axis!r}, whose length is "
            f"{next(iter(sizes.values()))}. Give one label for each entry."
        )
    for group in fitting:
        datasets[group] = datasets[group].assign_coords({axis: labels})
