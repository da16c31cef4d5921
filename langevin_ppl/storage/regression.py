"""A `RegressionFit` as plain data. Its formula is kept as text, and checked again on loading."""

from dataclasses import asdict, replace
from typing import Any

from langevin_ppl.diagnostics.datasets import to_dataset
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.formula.design import Design
from langevin_ppl.regression.formula.group_design import GroupRows
from langevin_ppl.regression.formula.groupings import Grouping
from langevin_ppl.regression.formula.parser import parse_formula
from langevin_ppl.regression.model.families import find_family
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.model.source import Source
from langevin_ppl.regression.results.absent_rows import AbsentRows
from langevin_ppl.regression.results.by_term import joined, with_samples
from langevin_ppl.regression.results.model_checks import Misfit, ModelChecks
from langevin_ppl.storage import comparison
from langevin_ppl.storage.netcdf import Stored

_PLAIN_FIELDS = ("priors", "estimates", "conflicts", "notes", "num_dropped")


def without_rows(fit: RegressionFit) -> RegressionFit:
    if not fit._has_rows:
        return fit
    absent: Any = AbsentRows.of(fit._observations, fit.model_checks)
    return replace(fit, _observations=absent, _source=fit._source and fit._source.without_rows())


def to_stored(fit: RegressionFit) -> Stored:
    stored, design, data = comparison.to_stored(fit.comparison), fit._design, fit._observations
    if isinstance(data, AbsentRows):
        stored.record["absent_rows"] = {"total": data.total, "checks": asdict(data.checks)}
        data = data.empty
    else:
        stored.groups["observed_data"] = to_dataset({design.formula.response: data.y}, leading=())
        stored.has_rows = True
    stored.record["regression"] = {
        **{name: getattr(fit, name) for name in _PLAIN_FIELDS},
        "family": fit.family,
        "link": fit.link,
        "formula": design.formula.text,
        "dot": design.formula.dot,
        "design": {"levels": design.levels, "states": design.states, "terms": design.terms},
        "observations": {k: x for k, x in vars(data).items() if k != "groups" and x is not None},
        "prior_only": fit.prior_only,
        "source": None if fit._source is None else vars(fit._source),
        "fixed": fit._fixed,
        "groups": [
            {"grouping": asdict(grouping), "rows": vars(rows), "draws": fit._group_draws[rows.name]}
            for grouping, rows in zip(design.groupings, data.groups, strict=False)
        ],
        "smooths": [
            {"rows": vars(rows), "draws": fit._group_draws[rows.name]}
            for rows in data.groups[len(design.groupings) :]
        ],
    }
    return stored


def from_stored(stored: Stored) -> RegressionFit:
    record = stored.record["regression"]
    family = find_family(record["family"], record["link"])
    formula = parse_formula(record["formula"], record["dot"], family.reserved_names)
    groups = record["groups"]
    design = Design(
        formula, **record["design"], groupings=[Grouping(**x["grouping"]) for x in groups]
    )
    groups = [*groups, *record.get("smooths", ())]
    rows = tuple(GroupRows(**each["rows"]) for each in groups)
    data: Any = Observations(**record["observations"], groups=rows)
    if absent := stored.record.get("absent_rows"):
        findings = tuple(Misfit(**each) for each in absent["checks"].pop("findings"))
        data = AbsentRows(data, absent["total"], ModelChecks(findings, **absent["checks"]))
    compared = comparison.from_stored(stored)
    samples = joined(
        compared.posterior.samples, family.for_design(design).coefficient_names(design.names)
    )
    return RegressionFit(
        **{name: record[name] for name in _PLAIN_FIELDS},
        family=family.name,
        posterior=with_samples(compared.posterior, samples),
        comparison=compared,
        _design=design,
        _observations=data,
        _group_draws={each["rows"]["name"]: each["draws"] for each in groups},
        _fixed=record["fixed"],
        link=family.link.name,
        prior_only=record["prior_only"],
        _source=Source(**record["source"]) if record["source"] else None,
    )
