"""The one serialiser: nested values as JSON, with their numeric arrays set aside by name.

A named tuple or dataclass is kept under a tag that the caller gives, with its fields by name.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from langevin_ppl.errors import InputError

# An object with this key stands for a value that JSON has no word for.
TYPE = "$type"
Tags = Mapping[str, type]


def pack(record: Any, tags: Tags | None = None) -> tuple[Any, dict[str, np.ndarray]]:
    """Strict JSON values, and the arrays that they refer to."""
    arrays: dict[str, np.ndarray] = {}
    tag_of = {kind: tag for tag, kind in (tags or {}).items()}

    def tagged(kind: str, /, **parts: Any) -> dict[str, Any]:
        return {TYPE: kind, **{name: walk(part) for name, part in parts.items()}}

    def walk(value: Any) -> Any:
        if tag := tag_of.get(type(value)):
            return tagged(tag, **value._asdict() if hasattr(value, "_asdict") else vars(value))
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
            if all(isinstance(key, str) and key != TYPE for key in value):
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
        arrays[name] = array
        return tagged("array", name=name)

    return walk(record), arrays


def unpack(packed: Any, arrays: Mapping[Any, Any], tags: Tags | None = None) -> Any:
    """The record that `pack` was given. A field that was not stored takes its default."""
    if isinstance(packed, list):
        return [unpack(item, arrays, tags) for item in packed]
    if not isinstance(packed, dict):
        return packed
    parts = {key: unpack(item, arrays, tags) for key, item in packed.items()}
    match tag := parts.pop(TYPE, None):
        case None:
            return parts
        case "float":
            return float(parts["text"])
        case "tuple":
            return tuple(parts["items"])
        case "dict":
            return dict(parts["items"])
        case "array":
            return np.asarray(arrays[parts["name"]])[()]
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
    if not tags or tag not in tags:
        raise ValueError(f"unknown type {tag!r}")
    return tags[tag](**parts)
