"""A `Posterior` as plain data, or just its `Diagnosis` with the draws. A model stays behind."""

from typing import Any

from langevin_ppl.diagnostics import Bias, Diagnosis, Problem
from langevin_ppl.diagnostics.datasets import from_dataset, to_dataset
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.storage.netcdf import Stored

_PLAIN_FIELDS = ("gradient_evaluations", "settings", "positions", "gradients")


def to_stored(result: Posterior | Diagnosis) -> Stored:
    diagnosis = result.diagnosis if isinstance(result, Posterior) else result
    fields = {**vars(diagnosis), "bias": vars(diagnosis.bias)}
    del fields["samples"]
    fields["findings"] = [vars(finding) for finding in diagnosis.findings]
    record = {"diagnosis": fields, "sites": list(result.samples)}
    groups = {"posterior": to_dataset(result.samples, deterministic=diagnosis.deterministic)}
    if isinstance(result, Posterior):
        record["posterior"] = {name: getattr(result, name) for name in _PLAIN_FIELDS}
        if result.sample_stats:
            groups["sample_stats"] = to_dataset(result.sample_stats)
    return Stored(record, groups)


def from_stored(stored: Stored) -> Any:
    record, draws = stored.record, from_dataset(stored.groups["posterior"])
    fields = record["diagnosis"] | {
        "findings": tuple(Problem(**finding) for finding in record["diagnosis"]["findings"]),
        "bias": Bias(**record["diagnosis"]["bias"]),
    }
    diagnosis = Diagnosis(**fields, samples={site: draws[site] for site in record["sites"]})
    if "posterior" not in record:
        return diagnosis
    stats = from_dataset(stored.groups["sample_stats"]) if "sample_stats" in stored.groups else {}
    return Posterior(diagnosis.samples, diagnosis, sample_stats=stats, **record["posterior"])
