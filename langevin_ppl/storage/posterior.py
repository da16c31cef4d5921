"""A `Posterior` as plain data. The model is code, and stays behind."""

from dataclasses import replace

from langevin_ppl.diagnostics.datasets import from_dataset, to_dataset
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.storage import diagnosis
from langevin_ppl.storage.netcdf import Stored

_PLAIN_FIELDS = ("gradient_evaluations", "settings", "positions", "gradients")


def to_stored(posterior: Posterior) -> Stored:
    stored = diagnosis.to_stored(replace(posterior.diagnosis, samples=posterior.samples))
    stored.record["posterior"] = {name: getattr(posterior, name) for name in _PLAIN_FIELDS}
    if posterior.sample_stats:
        stored.groups["sample_stats"] = to_dataset(posterior.sample_stats)
    return stored


def from_stored(stored: Stored) -> Posterior:
    judged = diagnosis.from_stored(stored)
    stats = from_dataset(stored.groups["sample_stats"]) if "sample_stats" in stored.groups else {}
    fields = {name: stored.record["posterior"][name] for name in _PLAIN_FIELDS}
    return Posterior(judged.samples, judged, sample_stats=stats, **fields)
