"""A `Diagnosis` as plain data, with the draws that it judged."""

from langevin_ppl.diagnostics import Bias, Diagnosis
from langevin_ppl.diagnostics.datasets import from_dataset, to_dataset
from langevin_ppl.storage.netcdf import Stored


def to_stored(diagnosis: Diagnosis) -> Stored:
    fields = {**vars(diagnosis), "bias": vars(diagnosis.bias)}
    draws = to_dataset(fields.pop("samples"), deterministic=diagnosis.deterministic)
    return Stored({"diagnosis": fields, "sites": list(diagnosis.samples)}, {"posterior": draws})


def from_stored(stored: Stored) -> Diagnosis:
    fields, draws = stored.record["diagnosis"], from_dataset(stored.groups["posterior"])
    samples = {site: draws[site] for site in stored.record["sites"]}
    return Diagnosis(**{**fields, "bias": Bias(**fields["bias"]), "samples": samples})
