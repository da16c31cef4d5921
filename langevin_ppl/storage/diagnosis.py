"""A `Diagnosis` as plain data, with the draws that it judged."""

from langevin_ppl.diagnostics import Bias, Diagnosis, Problem
from langevin_ppl.diagnostics.datasets import from_dataset, to_dataset
from langevin_ppl.storage.netcdf import Stored


def to_stored(diagnosis: Diagnosis) -> Stored:
    fields = {**vars(diagnosis), "bias": vars(diagnosis.bias)}
    draws = to_dataset(fields.pop("samples"), deterministic=diagnosis.deterministic)
    # Under a key of their own, which a release that has no findings passes over.
    findings = [vars(finding) for finding in fields.pop("findings")]
    record = {"diagnosis": fields, "findings": findings, "sites": list(diagnosis.samples)}
    return Stored(record, {"posterior": draws})


def from_stored(stored: Stored) -> Diagnosis:
    fields, draws = stored.record["diagnosis"], from_dataset(stored.groups["posterior"])
    return Diagnosis(
        **fields | {"bias": Bias(**fields["bias"])},
        samples={site: draws[site] for site in stored.record["sites"]},
        findings=[Problem(**finding) for finding in stored.record.get("findings", ())],
    )
