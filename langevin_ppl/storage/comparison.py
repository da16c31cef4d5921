"""A `Comparison` as its posterior, with the tables and the conclusion added."""

from langevin_ppl.inference.results.comparison import Comparison
from langevin_ppl.storage import posterior
from langevin_ppl.storage.netcdf import Stored


def to_stored(comparison: Comparison) -> Stored:
    fields = dict(vars(comparison))
    stored = posterior.to_stored(fields.pop("posterior"))
    return Stored({**stored.record, "comparison": fields}, stored.groups)


def from_stored(stored: Stored) -> Comparison:
    return Comparison(**stored.record["comparison"], posterior=posterior.from_stored(stored))
