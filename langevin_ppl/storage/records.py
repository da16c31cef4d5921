"""Nested plain values as JSON, with their numeric arrays set aside in a dataset."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from langevin_ppl.errors import InputError

# An object with this key stands for a value that JSON has no word for.
_TYPE = "$type"


def pack(record: Any) -> tuple[Any, xr.Dataset]:
    """Strict JSON values, and the arrays that they refer to."""
    arrays: dict[str, Any] = {}

    def tagged(kind: str, **parts: Any) -> dict[str, Any]:
        return {_TYPE: kind, **{name: walk(part) for name, part in parts.items()}}

    def walk(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return tagged("float", text=str(value))
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [walk(item) for item in value]
        if isinstance(value, tuple):
            return tagged("tuple", items=list(value))
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and key != _TYPE for key in value):
                return {key: walk(item) for key, item in value.items()}
            return tagged("dict", items=list(value.items()))
        if isinstance(value, pd.Index):
            return tagged("index", items=value.tolist(), names=list(value.names))
        if isinstance(value, pd.Series):
            return tagged("series", values=value.to_numpy(), index=value.index, name=value.name)
        if isinstance(value, pd.DataFrame):
            values = [column.to_numpy() for _, column in value.items()]
            return tagged("frame", values=values, index=value.index, columns=value.columns)
        if value is pd.NA:
            return None
        if not hasattr(value, "__array__"):
            raise InputError(f"A {type(value).__name__} cannot be saved. Use plain values.")
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
            items = array.ravel().tolist()
            return tagged("list", items=items, shape=list(array.shape), dtype=array.dtype.str)
        name = f"array_{len(arrays)}"
        arrays[name] = [f"axis_{axis}_of_{size}" for axis, size in enumerate(array.shape)], array
        return tagged("array", name=name)

    return walk(record), xr.Dataset(arrays)


def unpack(packed: Any, arrays: xr.Dataset) -> Any:
    """The record that `pack` was given."""
    if isinstance(packed, list):
        return [unpack(item, arrays) for item in packed]
    if not isinstance(packed, dict):
        return packed
    parts = {key: unpack(item, arrays) for key, item in packed.items()}
    match parts.get(_TYPE):
        case None:
            return parts
        case "float":
            return float(parts["text"])
        case "tuple":
            return tuple(parts["items"])
        case "dict":
            return dict(parts["items"])
        case "array":
            return arrays.variables[parts["name"]].to_numpy()
        case "list":
            return np.array(parts["items"], dtype=parts["dtype"]).reshape(parts["shape"])
        case "index" if len(parts["names"]) > 1:
            return pd.MultiIndex.from_tuples(parts["items"], names=parts["names"])
        case "index":
            return pd.Index(parts["items"], name=parts["names"][0], tupleize_cols=False)
        case "series":
            return pd.Series(parts["values"], index=parts["index"], name=parts["name"])
        case "frame":
            frame = pd.DataFrame(dict(enumerate(parts["values"])), index=parts["index"])
            return frame.set_axis(parts["columns"], axis="columns")
    raise ValueError(f"unknown type {parts[_TYPE]!r}")
