"""What a run says of its modes: their shares of the draws, or which labelling it sampled."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from langevin_ppl.density import BatchedPotential
from langevin_ppl.diagnostics import convergence, thresholds
from langevin_ppl.diagnostics.columns import scalar_columns
from langevin_ppl.diagnostics.problem import Problem
from langevin_ppl.optimize.modes.mixture import ModeMixture
from langevin_ppl.optimize.modes.survey import Landscape
from langevin_ppl.optimize.modes.symmetry import Labelling
from langevin_ppl.samplers.audit import Sample, audit
from langevin_ppl.samplers.audit.findings import unvisited_regions
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.steps import Dense, Tuning
from langevin_ppl.text import escaped

_MODES_SHOWN = 6
# A mode that should have had this many draws, and has none, was not missed by chance.
_EXPECTED_DRAWS = 20
# Below this share of draws in other labellings, a run counts as having kept to one.
_STRAYING = 0.01
_LAST_ROWS = 1000
_SORT = "Sort the components of each draw before summarising them."


class ModeReport(NamedTuple):
    """Additions to a result's notes, `settings` and `sample_stats`."""

    notes: list[str]
    settings: dict[str, Any]
    stats: dict[str, np.ndarray]


def report_modes(
    landscape: Landscape | None,
    jumped: ModeMixture | None,
    positions: np.ndarray,
    latent: Mapping[str, np.ndarray],
    labels: Any,
) -> ModeReport:
    """`positions` are `[draw, chain, dimension]`, and `latent` the same draws by site."""
    if landscape is not None and jumped is not None:
        return _shares(landscape, jumped.nearest(positions).T, latent, labels)
    if landscape is not None and landscape.kind == "copies":
        return ModeReport(["Labels can be swapped, so each draw's were put in one order."], {}, {})
    if landscape is None or landscape.kind != "relabellings":
        return ModeReport([], {}, {})
    masses = np.exp(landscape.modes.log_mass)
    note = f"The {len(masses)} modes that were found are relabellings of one another"
    strayed = np.mean(landscape.modes.nearest(positions) > 0) > _STRAYING
    if strayed and landscape.labelling is not None:
        note += ". The chains cross between them, so each draw's labels were matched to the first."
    elif strayed:
        note += f", and the chains move between them. {_SORT}"
    else:
        note += ", and one was sampled. Whatever does not depend on the labels is unaffected."
        if masses[0] > 1.5 * masses.min():
            note += (
                " Only the state that the hidden chain begins in tells them apart, and gives this "
                f"one about {masses[0]:.0%} of the mass."
            )
    return ModeReport([note], {"relabellings": len(masses)}, {})


def _shares(
    landscape: Landscape, members: np.ndarray, latent: Mapping[str, np.ndarray], labels: Any
) -> ModeReport:
    count = len(landscape.modes.centre)
    inside = 1.0 * (members == np.arange(count)[:, None, None])
    shares = inside.mean((1, 2))
    errors = np.zeros(count)
    if members.shape[1] >= thresholds.FEWEST_DRAWS:
        errors = np.nan_to_num(convergence.standard_error_of_mean(inside))
    names, columns = scalar_columns(latent, labels)
    visited = np.flatnonzero(shares)
    means = np.array([columns[members == mode].mean(0) for mode in visited])
    telling = (np.ptp(means, axis=0) / (columns.std((0, 1)) + 1e-30)).argmax()
    digits = 1 if shares[visited].min() > 0.005 else 3
    parts = [
        f"{100 * shares[mode]:.{digits}f}% ± {100 * errors[mode]:.{digits}f}% with "
        f"{escaped(names[telling])} near {value:.3g}"
        for mode, value in zip(visited[:_MODES_SHOWN], means[:, telling], strict=False)
    ]
    more = ", and others" * (len(visited) > _MODES_SHOWN)
    note = (
        f"The posterior has {count} modes, and exact jumps between them gave each its share of "
        f"the draws: {', '.join(parts)}{more}. A mean over all draws may lie between the modes."
    )
    if landscape.kind != "distinct":
        note += f" They are relabellings of one another, or nearly so. {_SORT}"
    settings = {"mode_shares": shares.tolist(), "mode_share_errors": errors.tolist()}
    return ModeReport([note], settings, {"mode": members.astype(np.int32)})


def audit_run(
    method: Method,
    potential: BatchedPotential,
    sample: Sample,
    tuning: Tuning,
    labelling: Labelling | None,
    *,
    whole_run: bool,
    necks: bool = True,
) -> list[Problem]:
    """What the density says against the draws, however many modes they lie in."""
    with np.errstate(all="ignore"):
        if tuning.modes is not None:
            found = list(_audit_modes(method, potential, sample, tuning, necks=necks))
            usual = float(np.median(sample.energy))
            return found or list(unvisited_regions(potential, sample.position, usual_energy=usual))
        if labelling is None:
            return audit(method, potential, sample, tuning, whole_run=whole_run, necks=necks)
        # The tuning fits one labelling, whose tails end where another begins.
        ordered = labelling.applied(potential.density, sample.position[-_LAST_ROWS:])
        is_kept = (ordered == sample.position[-_LAST_ROWS:]).all()
        return audit(
            method,
            potential,
            sample,
            tuning,
            whole_run=whole_run and is_kept,
            necks=necks and is_kept,
            labelled=labelling.sites(potential.density),
        )


def _audit_modes(
    method: Method, potential: BatchedPotential, sample: Sample, tuning: Tuning, *, necks: bool
) -> Iterator[Problem]:
    """Name modes that the jumps never reached, and audit the shape of each of the others alone."""
    modes = tuning.modes
    assert modes is not None
    members = modes.nearest(sample.position)
    counts, masses = (
        np.bincount(members.ravel(), minlength=len(modes.centre)),
        np.exp(modes.log_mass),
    )
    rows = sample.position.reshape(members.size, -1)
    widening = masses * (((modes.centre - rows.mean(0)) / rows.std(0)) ** 2).max(1)
    matters = (masses * members.size > _EXPECTED_DRAWS) | (widening > thresholds.UNSEEN_VARIANCE)
    if len(missed := np.flatnonzero(matters & (counts == 0))):
        yield Problem(
            "missed_modes",
            (),
            f"The posterior has {len(masses)} modes that matter, and no draw lies in "
            f"{len(missed)} of them, with about {masses[missed].sum():.2g} of the mass.",
            "Take more draws, or constrain the model to one mode.",
        )
    for mode in np.flatnonzero(counts):
        own = Sample(*(field.swapaxes(0, 1)[mode == members.T][:, None] for field in sample))
        local = tuning._replace(preconditioner=Dense(modes.factor[mode]))
        found = audit(method, potential, own, local, whole_run=False, necks=necks)
        yield from (problem for problem in found if problem.code != "unvisited_region")
