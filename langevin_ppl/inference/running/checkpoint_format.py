"""What a checkpoint's header holds, and how older formats become the present one.

The tags and the names of their fields are the format. A field may be added with a default. Any
other change needs a new version, with a step in `upgraded`.
"""

from typing import Any

from langevin_ppl.inference.running.run import Draws, Remedy, Run
from langevin_ppl.optimize.effects.cholesky import Schedule
from langevin_ppl.optimize.effects.whitening import BlockEntries, Sparsity
from langevin_ppl.optimize.modes.mixture import ModeMixture
from langevin_ppl.optimize.modes.survey import Landscape
from langevin_ppl.optimize.modes.symmetry import Labelling
from langevin_ppl.records import TYPE, Tags
from langevin_ppl.samplers.adaptation import StepTotals, TuningReport
from langevin_ppl.samplers.maps import Curves, Reparameterization, Warp, Whitening
from langevin_ppl.samplers.steps import Dense, LowRank, Point, Tuning
from langevin_ppl.samplers.steps.control_variate import ControlVariate

FORMAT_VERSION = 4
TAGS: Tags = {
    "run": Run,
    "draws": Draws,
    "point": Point,
    "tuning": Tuning,
    "dense": Dense,
    "low_rank": LowRank,
    "reparameterization": Reparameterization,
    "whitening": Whitening,
    "sparsity": Sparsity,
    "block_entries": BlockEntries,
    "schedule": Schedule,
    "curves": Curves,
    "warp": Warp,
    "control_variate": ControlVariate,
    "tuning_report": TuningReport,
    "step_totals": StepTotals,
    "mode_mixture": ModeMixture,
    "landscape": Landscape,
    "labelling": Labelling,
    "remedy": Remedy,
}

# Format 1 kept classes by their names at the time, with their fields by position.
_FORMAT_1_CLASSES = {
    "Draws": "draws: position gradient energy diverging",
    "Point": "point: position momentum energy gradient",
    "Tuning": "tuning: step_size friction preconditioner error_limit most_substeps "
    "control_variate warp",
    "Dense": "dense: factor",
    "LowRank": "low_rank: scale basis stretch",
    "Warp": "warp: centre driver slope reach",
    "Anchor": "control_variate: position energy gradient weight rows checksum",
    "Findings": "tuning_report: num_modes rounding coarseness coarsest known_inflation "
    "squared_error subdivided",
    "Signals": "step_totals: steps squared_error subdivided diverged acceptance",
}
# MALA's step could be too long for BAOAB. With the test on, any stable one is as right.
_STEP_AFTER_MALA = 0.25
_FORMAT_1_FIELDS = {"chains": "points", "findings": "report", "signals": "totals"}


def upgraded(header: dict[str, Any]) -> dict[str, Any]:
    """A header of any released version, as the present one."""
    if header["format_version"] == 1:
        run = {_FORMAT_1_FIELDS.get(k, k): _from_format_1(v) for k, v in header["run"].items()}
        identity = dict(header["identity"])
        if "inflation" in identity:
            identity["tolerance"] = identity.pop("inflation")
        tuning = run["tuning"]
        tuning["reparameterization"] = {TYPE: "reparameterization", "warp": tuning.pop("warp")}
        header = {"format_version": 3, "identity": identity, "run": {TYPE: "run", **run}}
    if header["format_version"] == 3:
        run = _from_format_3(header["run"], header["identity"]["sampler"])
        header = header | {"format_version": 4, "run": run}
    return header


def _from_format_3(run: dict[str, Any], sampler: str) -> dict[str, Any]:
    """Steps were split in halves then, and MALA took over where the accept test now comes on."""
    run = {name: value for name, value in run.items() if name != "adjustments"}
    rung, tuning = run.get("rung", ""), run["tuning"]
    del tuning["most_substeps"]
    # Each level was whitened alone, which no map of today's repeats.
    run["lost_map"] = bool(
        tuning.get("reparameterization", {}).pop("observations", {}).get("items")
    )
    tuning["adjusted"] = (rung or sampler) in ("mala", "exact")
    if rung == "mala":
        run["rung"], tuning["walled"], tuning["step_size"] = "", True, _STEP_AFTER_MALA
    for signals in run["report"], run["totals"]:
        signals["refused"] = signals.pop("subdivided")
        signals.pop("alarm", None)
    if "remedies" not in run:
        remedy = {TYPE: "remedy", "action": "shorten_step", "cause": "unclear_bias"}
        run["remedies"] = {TYPE: "tuple", "items": [remedy] * run["attempt"]}
    for remedy in run["remedies"]["items"]:
        remedy["action"] = "adjust" if remedy["action"] == "mala" else remedy["action"]
    if lower := run.get("lower"):
        lower["items"][0] = _from_format_3(lower["items"][0], sampler)
    # Its draws are kept unless the check at half the step finds them biased.
    return run | {"continued": bool(run["blocks"]["items"])}


def _from_format_1(value: Any) -> Any:
    if isinstance(value, str):
        return {TYPE: "array", "name": value}
    if not isinstance(value, dict):
        return value
    kind, items = value["kind"], [_from_format_1(item) for item in value["items"]]
    if kind == "tuple":
        return {TYPE: "tuple", "items": items}
    if kind == "Chain":
        return items[0]
    tag, names = _FORMAT_1_CLASSES[kind].split(":")
    return {TYPE: tag, **dict(zip(names.split(), items, strict=True))}
