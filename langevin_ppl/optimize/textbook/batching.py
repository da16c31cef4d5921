"""An objective read in batches of uniformly drawn rows, and the noise that this makes."""

from typing import Any

import jax
import numpy as np

from langevin_ppl.density.minibatch import find_rows
from langevin_ppl.errors import require_count
from langevin_ppl.optimize.objective import Objective
from langevin_ppl.optimize.search.oracle import Iterate
from langevin_ppl.optimize.textbook import loops

_DEFAULT_BATCH = 32
# A block of batches is fetched at once, and should still be in the cache when it is read.
_NUMBERS_FETCHED = 2**19
_LONGEST_BLOCK = 2048


class Batcher:
    """Draws rows on the host, where it costs no compilation, and feeds the compiled loops."""

    def __init__(
        self, objective: Objective, batch_size: int | None, plate: str | None, seed: int
    ) -> None:
        self.random = np.random.default_rng(require_count("seed", seed, 0))
        self.density, rows = objective.density, find_rows(objective.density, plate=plate)
        self.count = rows.count
        self.size = min(_DEFAULT_BATCH, rows.count) if batch_size is None else batch_size
        self.select, terms = rows.in_two_stages(self.size)
        self.function = objective.function._replace(terms=terms)
        row_length = 1 + sum(array.size for array in self.select.data) // self.count
        self.block = int(np.clip(_NUMBERS_FETCHED // (self.size * row_length), 1, _LONGEST_BLOCK))

    def _draw(self, batches: int) -> np.ndarray:
        return self.random.integers(self.count, size=(batches, self.size), dtype=np.int32)

    def _cast(self, *arrays: Any) -> Any:
        return jax.tree.map(lambda x: np.asarray(x, self.density.dtype), arrays)

    def steps(
        self,
        factor: np.ndarray | None,
        position: np.ndarray,
        step_sizes: np.ndarray,
        weights: np.ndarray,
        *,
        anchor_gradient: np.ndarray | None = None,
        optimizer: Any = None,
        state: Any = None,
    ) -> tuple[np.ndarray, Any, np.ndarray]:
        """Up to `block` steps. Returns the end, the state and Σ weight · (w − `position`)."""
        count = len(step_sizes)
        rows = np.zeros((self.block, self.size), np.int32)
        rows[:count] = self._draw(count)
        padded = self._cast(*(np.resize(x, self.block) for x in (step_sizes, weights)))
        factor, position, anchor = self._cast(factor, position, anchor_gradient)
        batches = loops.Batches(rows, padded[0], padded[1], np.int32(count))
        with self.density.precision():
            end, state, total = loops.descend_by_batches(
                self.function, self.select, factor, position, batches, state, anchor, optimizer
            )
        return np.array(end, float), state, np.array(total, float)

    def blocks(self, step_sizes: np.ndarray) -> list[np.ndarray]:
        return np.split(step_sizes, range(self.block, len(step_sizes), self.block))

    def _gradients(self, factor: np.ndarray | None, *positions: np.ndarray) -> list[np.ndarray]:
        """Whitened stochastic gradients at each position, all from the same fresh batches."""
        rows = self._draw(int(np.clip(8192 // self.size, 32, 1024)))
        with self.density.precision():
            found = [
                loops.batch_gradients(self.function, self.select, x, rows)
                for x in self._cast(*positions)
            ]
        gradients = [np.array(each, float) for each in found]
        return gradients if factor is None else [each @ factor for each in gradients]

    def variance(self, factor: np.ndarray | None, point: Iterate) -> float:
        """σ² = E‖g − ∇F‖² for one batch."""
        return float(self._gradients(factor, point.position)[0].var(0, ddof=1).sum())

    def smoothness(self, factor: np.ndarray | None, point: Iterate, whole: float) -> float:
        """The L that a batch meets, E‖Hv‖² / E vᵀHv, which is well above `whole` for few rows."""
        return max(whole, self.stiffest(factor, point.position, whole, rounds=1))

    def stiffest(
        self, factor: np.ndarray | None, position: np.ndarray, guess: float, rounds: int = 3
    ) -> float:
        """The same from batches alone: each round turns v toward the steepest direction."""
        direction = self.random.standard_normal(len(position if factor is None else factor.T))
        # In float32, a move much shorter than this would be lost in rounding.
        shortest = 100 * np.finfo(self.density.dtype).eps * np.linalg.norm(position)
        found = 0.0
        for _ in range(rounds):
            with np.errstate(all="ignore"):
                direction *= 0.01 / (np.linalg.norm(direction) * guess**0.5)
                move = direction if factor is None else factor @ direction
                stretch = max(1.0, shortest / np.linalg.norm(move))
                before, after = self._gradients(factor, position, position + stretch * move)
                change = (after - before) / stretch
                ratio = (change**2).sum(1).mean() / np.abs(change @ direction).mean()
            if not np.isfinite(ratio):
                break
            found, direction = max(found, float(ratio)), change.mean(0)
        return found
