"""A `PointEstimate` as plain data, without its model."""

from langevin_ppl.optimize.estimate import PointEstimate
from langevin_ppl.storage.netcdf import Stored


def to_stored(estimate: PointEstimate) -> Stored:
    return Stored({"estimate": {**vars(estimate), "density": None}}, {})


def from_stored(stored: Stored) -> PointEstimate:
    return PointEstimate(**stored.record["estimate"])
