"""Run the audits on a sample, and put what they find into words."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from langevin_ppl.density import BatchedPotential, Randomness
from langevin_ppl.density.layout import Layout
from langevin_ppl.diagnostics import thresholds
from langevin_ppl.diagnostics.problem import Problem, listed
from langevin_ppl.samplers.adaptation.precision import (
    cancellation_noise,
    measured_rounding,
    tolerable_noise,
)
from langevin_ppl.samplers.audit.ends import cut_ends
from langevin_ppl.samplers.audit.jumps import unexplained_change
from langevin_ppl.samplers.audit.necks import neck_stiffness
from langevin_ppl.samplers.audit.tails import tail_ratios
from langevin_ppl.samplers.audit.unvisited import (
    Lines,
    clear_slopes,
    unseen_spikes,
    unseen_variance,
)
from langevin_ppl.samplers.maps import IDENTITY, Reparameterization, mapped_potential, to_sampler
from langevin_ppl.samplers.method import Method
from langevin_ppl.samplers.problems import USE_FLOAT64
from langevin_ppl.samplers.steps import Point, Tuning

_MOST_COORDINATES, _MOST_DRAWS, _MOST_NUMBERS = 64, 4000, 2**23
# The time over which a whitened draw changes little.
_SPACING = 2.0
# A look at part of a run only chooses a remedy, and has few effective draws to read.
_EARLY_SHARE = 0.25
_CHORDS_OF_EACH_KIND = 8, 16
# Fewer draws say too little about a 5% tail.
_FEWEST_DRAWS = 400
_SIDES = ("small", "large")


class Sample(NamedTuple):
    """Unconstrained draws `[draw, chain, ...]`, with ∇U and U."""

    position: np.ndarray
    gradient: np.ndarray
    energy: np.ndarray


def audit(
    method: Method,
    potential: BatchedPotential,
    sample: Sample,
    tuning: Tuning,
    *,
    whole_run: bool,
    necks: bool = True,
    labelled: Collection[str] = (),
) -> list[Problem]:
    """The first kind of fault that is found, since each would also set off the later checks.

    Short tails are a fault of the draws at hand, so they count only in the `whole_run`. Beyond the
    draws of `labelled` sites lie their other labellings, which are not missed.
    """
    layout, chosen = potential.density.layout, tuning.reparameterization
    hierarchy = chosen.hierarchy_for(potential.density)
    # Whitening a draw costs more than the step that made it, and near ones show the same.
    share = 1 if whole_run or not chosen.whitening else _EARLY_SHARE
    spaced = min(_SPACING / tuning.length, sample.energy.size / (share * _MOST_DRAWS))
    apart = _latest(sample, max(int(spaced), 1) if chosen.whitening else 1, share)
    sample = _latest(sample)
    if not all(np.isfinite(field).all() for field in (*sample, *apart)):
        return []
    whitened = to_sampler(hierarchy, Reparameterization(chosen.whitening), apart)
    # Part of a run has not yet been far into a scale's long tail, which its curve will cover.
    curves = None if whole_run else chosen.curves
    searched = to_sampler(hierarchy, Reparameterization(curves=curves), whitened).position
    straight = to_sampler(hierarchy, chosen._replace(whitening=None), whitened)
    has_tails = sample.energy.size >= _FEWEST_DRAWS and not method.reads_batches
    rows, single = sample.position.reshape(-1, layout.dimension), potential.dtype == np.float32
    noise = cancellation_noise(potential, rows) if single else 0.0
    jumps = _jumps(potential, sample, tuning, noise)
    checks = (
        cut_ends(potential, sample.position),
        _noise(noise, tolerable_noise(tuning)),
        () if tuning.adjusted else jumps,
        _necks(layout, straight, tuning) if has_tails and necks else (),
        # With its scale held still, a level that the chains do cover would show a spike at zero.
        unvisited_regions(
            potential, searched, Reparameterization(chosen.whitening, curves), held=labelled
        ),
        # The accept test allows for a jump, but a tail that ends at one does so without a gradient.
        (problem for problem in _short_tails(layout, straight, tuning) if not any(jumps))
        if has_tails and whole_run and not method.is_nuts
        else (),
    )
    with np.errstate(all="ignore"):
        return next(filter(None, map(list, checks)), [])


def _latest(sample: Sample, spacing: int = 1, share: float = 1) -> Sample:
    rows = _affordable_rows(sample.position, share)
    return Sample(*(field[::spacing][-rows:] for field in sample))


def _affordable_rows(positions: np.ndarray, share: float = 1) -> int:
    """How many of the last draws of each chain are read, so that memory stays bounded."""
    return max(int(share * _MOST_NUMBERS) // positions[0].size, 128)


def studied_coordinates(layout: Layout) -> np.ndarray:
    """All of small sites, which hold the scales, and evenly spaced ones of large sites."""
    parts = sorted(layout.slices.values(), key=lambda part: part.stop - part.start)
    chosen: list[int] = []
    for done, part in enumerate(parts):
        share = max((_MOST_COORDINATES - len(chosen)) // (len(parts) - done), 1)
        count = min(part.stop - part.start, share)
        chosen += np.linspace(part.start, part.stop - 1, count).round().astype(int).tolist()
    return np.array(chosen[:_MOST_COORDINATES])


def _sites(layout: Layout, coordinates: np.ndarray, badness: np.ndarray) -> tuple[str, ...]:
    """The sites with a badness above 0, the worst first."""
    order = np.argsort(-badness)[: np.count_nonzero(badness > 0)]
    return tuple(dict.fromkeys(layout.name_at(index) for index in coordinates[order]))


def _noise(noise: float, limit: float) -> Iterator[Problem]:
    if noise > limit:
        yield Problem(
            "low_precision",
            (),
            f"float32 is not enough for this model: large terms cancel in its log density, and "
            f"rounding moves the result by about {noise:.2g}.",
            f"{USE_FLOAT64}.",
        )


def _jumps(
    potential: BatchedPotential, sample: Sample, tuning: Tuning, noise: float
) -> Iterator[Problem]:
    """Follow the steps with the largest errors, and lines between draws that are far apart."""
    chains, (worst, far) = sample.energy.shape[1], _CHORDS_OF_EACH_KIND
    position, gradient, energy = (x.reshape(-1, *x.shape[2:]) for x in sample)
    if len(energy) <= chains:
        return
    moves, slopes = position[chains:] - position[:-chains], gradient[chains:] + gradient[:-chains]
    errors = energy[chains:] - energy[:-chains] - (moves * slopes).sum(1) / 2
    steps = np.argsort(-abs(errors))[:worst]
    # Each line ends in another chain, in case a jump is too high for any chain to cross.
    rows = np.linspace(0, len(energy) // chains - 1, far + 1).astype(int)
    spread = rows * chains + np.arange(far + 1) % chains
    starts, ends = position[np.r_[steps, spread[:-1]]], position[np.r_[steps + chains, spread[1:]]]
    points = Point(position[spread], None, energy[spread], gradient[spread])
    rounding = measured_rounding(potential, points, tuning, Randomness(0))
    tolerance = thresholds.LEAST_JUMP + 8 * max(rounding, noise)
    if change := unexplained_change(potential, starts, ends, tolerance):
        yield Problem(
            "inconsistent_gradient",
            (),
            f"Between two draws the log density changes by {change:.2g} more than its gradient "
            "explains, however finely the way is divided. So it has a jump, as from jnp.where, "
            "floor or a comparison with a parameter, or its gradient is wrong, as from "
            "stop_gradient or a custom rule. This sampler follows the gradient alone.",
            "Make the density continuous, for example with a sigmoid in place of a step.",
        )


def _necks(layout: Layout, sample: Sample, tuning: Tuning) -> Iterator[Problem]:
    coordinates = studied_coordinates(layout)
    pulls = tuning.preconditioner.pull_back(sample.gradient)
    stiffness = np.vecdot(pulls, pulls)
    ratios = np.array(
        [neck_stiffness(sample.position[..., at], stiffness, sample.energy) for at in coordinates]
    )
    if sites := _sites(layout, coordinates, ratios.max(1)):
        yield Problem(
            "funnel",
            sites,
            f"The posterior is a funnel: at {_SIDES[ratios.argmax() % 2]} values of {sites[0]} "
            f"it is {np.sqrt(ratios.max()):.1f} times narrower than usual. Steps of one size "
            "enter so narrow a region too seldom, so that tail may be cut short.",
            "",
        )


def unvisited_regions(
    potential: BatchedPotential,
    positions: np.ndarray,
    chosen: Reparameterization = IDENTITY,
    usual_energy: float = np.inf,
    held: Collection[str] = (),
) -> Iterator[Problem]:
    """Report mass where none of the draws `[draw, chain, ...]` lies. Any sampler can miss it.

    The draws' centre may lie in a valley between modes, so its energy counts as at most the usual.
    The sites that are `held` stay at that centre.
    """
    layout, evaluate = potential.density.layout, mapped_potential(potential, chosen)
    draws = positions[-_affordable_rows(positions) :].reshape(-1, layout.dimension)
    coordinates = studied_coordinates(layout)
    moves = np.ones(layout.dimension, bool)
    for name in held:
        moves[layout.slices[name]] = False
    coordinates = coordinates[moves[coordinates] & (np.ptp(draws[:, coordinates], axis=0) > 0)]
    if not coordinates.size:
        return
    own, some = (
        draws[:, coordinates].astype(float),
        slice(None, None, len(draws) // _MOST_DRAWS + 1),
    )
    sds = own.std(0)
    scores = (own - own.mean(0)) / sds
    centre = draws[np.square(scores**2).sum(1).argmin()].astype(float)
    directions = sds[:, None] * clear_slopes(draws[some], coordinates) * moves
    lines, visited = Lines(evaluate, centre, directions), (own - centre[coordinates]) / sds
    level = min(float(evaluate(centre[None])[0][0]), usual_energy)

    variances = unseen_variance(lines, level, visited)
    if sites := _sites(layout, coordinates, variances - thresholds.UNSEEN_VARIANCE):
        yield Problem(
            "unvisited_region",
            sites,
            f"Far beyond every draw of {listed(sites)} the density is still high enough to widen "
            "the posterior: it has a broad part or another mode that the chains did not reach.",
            "Use a prior with one scale and lighter tails, or fit each part as a model of its own.",
        )
        return
    masses = unseen_spikes(lines, level, visited, -centre[coordinates] / sds)
    if sites := _sites(layout, coordinates, masses - thresholds.UNSEEN_MASS):
        yield Problem(
            "unvisited_region",
            sites,
            f"The density of {listed(sites)} has a narrow spike at zero that the chains step "
            f"over. The draws lack about {masses.max():.0%} of the posterior there.",
            "Widen the spike, or write the parameter as a standard Normal times a scale that an "
            "indicator chooses.",
        )


def _short_tails(layout: Layout, sample: Sample, tuning: Tuning) -> Iterator[Problem]:
    coordinates, metric = studied_coordinates(layout), tuning.preconditioner
    units = 1.0 * (coordinates[:, None] == np.arange(layout.dimension))
    directions = metric.colour(metric.pull_back(units))
    slopes = sample.gradient @ (directions.T / (directions * units).sum(1))
    pairs = zip(sample.position[..., coordinates].T, slopes.T, strict=True)
    ratios, errors = np.array([tail_ratios(*pair) for pair in pairs]).swapaxes(0, 1)
    short = (ratios < thresholds.SHORT_TAIL) & (ratios + thresholds.SHORT_TAIL_ERRORS * errors < 1)
    shortfalls = np.where(short, 1 - ratios, 0)
    if sites := _sites(layout, coordinates, shortfalls.max(1)):
        yield Problem(
            "short_tail",
            sites,
            f"The draws of {sites[0]} stop short at {_SIDES[shortfalls.argmax() % 2]} values: the "
            "gradient there shows that the tail goes on beyond them.",
            "Take more draws.",
        )
