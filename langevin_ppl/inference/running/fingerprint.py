"""Tell whether a saved run came from this density, by the energies and gradients it recorded.

A digest of the program would refuse a file after any upgrade of JAX or harmless edit. Values do
not, and they are compared at the draws, at their extremes, and on rings far around them.
"""

from collections.abc import Mapping

import numpy as np

from langevin_ppl.density import BatchedPotential, LogDensity
from langevin_ppl.inference.running.run import Run

# In posterior SDs. An adaptive solver can take minutes on the outer rings, and is spared them.
_RADII, _RADII_FOR_SOLVERS = (1, 2, 4, 8, 16), (1, 2)
_PER_RING = 16
# How many draws are checked: fewer, the more numbers of data each one has to read.
_FEWEST_DRAWS, _MOST_DRAWS, _MOST_READS = 64, 4096, 200_000_000
_BATCH = 4
_KEYS = "probed_rings", "probed_energies", "probed_gradients"


def _evaluate(density: LogDensity, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In batches of the size that tuning compiles anyway."""
    potential = BatchedPotential(density)
    padded = np.resize(positions, (-(-len(positions) // _BATCH), _BATCH, density.dimension))
    energies, gradients = map(np.concatenate, zip(*map(potential, padded), strict=True))
    return energies[: len(positions)], gradients[: len(positions)]


def survey(density: LogDensity, run: Run) -> dict[str, np.ndarray]:
    """Arrays to save: positions on rings around the chains, with U and ∇U there."""
    radii = _RADII_FOR_SOLVERS if density.function.has_open_loop else _RADII
    noise = np.random.default_rng(0).standard_normal((len(radii), _PER_RING, density.dimension))
    moves = np.asarray(run.tuning.preconditioner.colour(noise)) * np.reshape(radii, (-1, 1, 1))
    rings = (np.resize(run.points.position, moves.shape) + moves).astype(density.dtype)
    energies, gradients = zip(*(_evaluate(density, ring) for ring in rings), strict=True)
    return dict(zip(_KEYS, (rings, np.array(energies), np.array(gradients)), strict=True))


def is_same_density(
    density: LogDensity, run: Run, saved: Mapping[str, np.ndarray], *, noisy: bool
) -> bool:
    """`saved` may hold a `survey`. The draws are `noisy` if they were scored on batches of rows."""
    with np.errstate(all="ignore"):
        rings = zip(*(saved.get(key, ()) for key in _KEYS), strict=False)
        if not all(_agree(density, *ring, may_shift=False) for ring in rings):
            return False
        if not run.blocks:
            return noisy or _agree(
                density, *_usable(run.points.position, run.points.energy, run.points.gradient)
            )
        draws = run.draws()
        positions, energies, gradients = _usable(draws.position, draws.energy, draws.gradient)
        if not len(positions):
            return True
        rows = _chosen(density, positions, extremes=not noisy)
        if noisy:
            return _agree_on_average(density, positions[rows], energies[rows])
        return _agree(density, positions[rows], energies[rows], gradients[rows])


def _usable(
    positions: np.ndarray, energies: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    finite = np.isfinite(energies) & np.isfinite(positions + gradients).all(-1)
    return positions[finite], energies[finite], gradients[finite]


def _chosen(density: LogDensity, positions: np.ndarray, *, extremes: bool) -> np.ndarray:
    """Rows spread over the run, and those where a coordinate is at its least or greatest."""
    reads = density.dimension + sum(array.size for array in density.function.data)
    count = int(np.clip(_MOST_READS // reads, _FEWEST_DRAWS, _MOST_DRAWS))
    spread = np.random.default_rng(0).permutation(len(positions))[:count]
    ends = np.stack([positions.argmin(0), positions.argmax(0)], axis=1).ravel()[:count]
    return np.union1d(spread, ends) if extremes else spread


def _agree(
    density: LogDensity,
    positions: np.ndarray,
    energies: np.ndarray,
    gradients: np.ndarray,
    *,
    may_shift: bool = True,
) -> bool:
    """Whether U and ∇U are as saved, up to the rounding that a tiny move reveals.

    The sampler's program can round a large constant in another way, so its U `may_shift` as a
    whole. The checkpoint compares the level elsewhere.
    """
    if not len(positions):
        return True
    eps = np.finfo(positions.dtype).eps
    move = 1e-3 * (np.roll(positions, 1, axis=0) - positions) + 4 * eps * abs(positions)
    moved = (positions + move).astype(density.dtype)
    (now, slopes), (near, near_slopes) = _evaluate(density, positions), _evaluate(density, moved)
    expected = ((slopes + near_slopes) / 2 * (moved - positions.astype(density.dtype))).sum(-1)
    rounding = abs(near - now - expected) + eps * abs(slopes * positions).sum(-1)
    shift = may_shift * np.median(np.nan_to_num(now - energies, posinf=0, neginf=0))
    return _within(now - shift, energies, rounding + 4 * eps * (abs(now) + 1)) and _within(
        slopes, gradients, abs(near_slopes - slopes) + 1e-3 * abs(slopes) + eps
    )


def _within(now: np.ndarray, saved: np.ndarray, rounding: np.ndarray) -> bool:
    """One row's rounding can be small by chance, so each is allowed that of most rows too."""
    rounding = np.nan_to_num(rounding, nan=0, posinf=0)
    allowed = 10 * np.maximum(rounding, np.quantile(rounding, 0.8, axis=0))
    # Whether a huge value overflows is itself a matter of rounding.
    huge = float(np.finfo(np.float32).max) ** 0.5
    now, saved = (np.nan_to_num(x, nan=huge).clip(-huge, huge) for x in (now, saved))
    return bool(((abs(now - saved) <= allowed) | (np.minimum(abs(now), abs(saved)) == huge)).all())


def _agree_on_average(density: LogDensity, positions: np.ndarray, energies: np.ndarray) -> bool:
    """An energy from a batch is unbiased, so its errors must average to zero."""
    now = _evaluate(density, positions)[0]
    errors, eps = now - energies, np.finfo(density.dtype).eps
    if len(errors) < _FEWEST_DRAWS:
        return True
    rounding = 100 * eps * (np.median(abs(now)) + 1) + 0.01
    return bool(abs(errors.mean()) <= 6 * errors.std() / len(errors) ** 0.5 + rounding)
