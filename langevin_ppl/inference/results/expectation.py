"""Monte Carlo integration: the posterior mean of a function, with its standard error."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from langevin_ppl.diagnostics.convergence import standard_error_of_mean
from langevin_ppl.diagnostics.formatting import to_scale
from langevin_ppl.diagnostics.thresholds import FEWEST_DRAWS
from langevin_ppl.errors import InputError, LangevinWarning

_MOST_CONTROLS = 300
_DRAWS_PER_CONTROL = 40
_DRAWS_VERIFIED = 64


@dataclass(frozen=True, eq=False, repr=False)
class Expectation:
    """An estimate of a posterior mean. It unpacks as `estimate, mcse`.

    Attributes:
        estimate: A float, or an array with the shape of the function's value.
        mcse: Its Monte Carlo standard error, with autocorrelation allowed for. It does not
            include step-size bias, which the diagnosis reports.
    """

    estimate: Any
    mcse: Any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.estimate, self.mcse))

    def __float__(self) -> float:
        return float(self.estimate)

    def __repr__(self) -> str:
        if np.ndim(self.estimate):
            return f"{self.estimate}\n± {self.mcse}"
        scale = max(10 * self.mcse, 1e-6 * abs(self.estimate))
        return f"{to_scale(self.estimate, scale)} ± {self.mcse:.2g}"


def evaluate(function: Callable[..., Any], samples: Mapping[str, np.ndarray]) -> np.ndarray:
    """`function` at every draw, as `[chain, draw, ...]`."""
    import jax

    def at(index: Any) -> dict[str, np.ndarray]:
        return {site: draws[index] for site, draws in samples.items()}

    if not callable(function):
        raise InputError(
            f"{function!r} is not callable. Give a function of one draw, such as "
            "lambda draw: draw['x'] ** 2."
        )
    shape = next(iter(samples.values())).shape[:2]
    with jax.enable_x64(True), np.errstate(all="ignore"):
        # NumPy raises on an index that is out of range, where JAX would quietly clamp it.
        first = np.asarray(function(at((0, 0))))
        if first.dtype.kind not in "biuf":
            raise InputError(f"The function returned {first!r}. Return a real number or an array.")
        batched = jax.vmap(lambda draw: jax.numpy.asarray(function(draw)))
        # Plain NumPy and `if` cannot be traced. A real fault is raised again by the loop below.
        with contextlib.suppress(Exception):
            traced = np.asarray([batched(at(chain)) for chain in range(shape[0])], dtype=float)
            # Tracing calls the function once for many draws, which freezes its random numbers.
            times = np.linspace(0, shape[1] - 1, _DRAWS_VERIFIED).astype(int)
            direct = np.asarray([function(at((0, time))) for time in times], dtype=float)
            rounding = 1e-4 * np.ptp(direct, axis=0)
            if np.allclose(traced[0, times], direct, rtol=1e-6, atol=rounding):
                return traced
        values = [np.asarray(function(at(index))) for index in np.ndindex(shape)]
    return np.asarray(values, dtype=float).reshape(*shape, *first.shape)


def _control_sets(positions: np.ndarray, gradients: np.ndarray) -> Iterator[np.ndarray]:
    """Functions of mean zero by Stein's identity: g = ∇log p, then also (w - w̄) gᵀ + I."""
    yield gradients
    dimension = gradients.shape[-1]
    centred = positions - positions.mean(axis=(0, 1))
    if dimension * (dimension + 3) // 2 > _MOST_CONTROLS:
        yield np.concatenate([gradients, centred * gradients + 1], axis=-1)
        return
    i, j = np.triu_indices(dimension)
    products = centred[..., i] * gradients[..., j] + centred[..., j] * gradients[..., i]
    yield np.concatenate([gradients, products + 2 * (i == j)], axis=-1)


def _coefficients(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Least squares of `values` on as many of the best `controls` as the draws can support."""
    values, controls = (x.reshape(-1, x.shape[-1]) for x in (values, controls))
    values, controls = values - values.mean(axis=0), controls - controls.mean(axis=0)
    scale, value_scale = (np.where(x.any(axis=0), x.std(axis=0), 1) for x in (controls, values))
    controls = controls / scale
    relevance = np.abs(controls.T @ values / value_scale).max(axis=1)
    kept = np.argsort(-relevance)[: min(_MOST_CONTROLS, len(values) // _DRAWS_PER_CONTROL)]
    coefficients = np.zeros((controls.shape[1], values.shape[1]))
    coefficients[kept] = np.linalg.lstsq(controls[:, kept], values)[0]
    return coefficients / scale[:, None]


def _controlled(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Subtract the controls, fitted on the other half of the run so that no overfit is counted."""
    early, late = np.s_[:, : values.shape[1] // 2], np.s_[:, values.shape[1] // 2 :]
    parts = [
        values[used] - controls[used] @ _coefficients(values[other], controls[other])
        for used, other in ((early, late), (late, early))
    ]
    return np.concatenate(parts, axis=1)


def _mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = values.mean(axis=(0, 1))
    if values.shape[1] < FEWEST_DRAWS:
        return mean, np.full_like(mean, np.nan)
    return mean, standard_error_of_mean(np.moveaxis(values, -1, 0))


def _stein_identity_holds(positions: np.ndarray, gradients: np.ndarray) -> bool:
    """It fails where the density jumps, which shows as E[g] ≠ 0 or E[(w - w̄) g] ≠ -1."""
    mean, error = _mean_and_error(gradients)
    moment, moment_error = _mean_and_error((positions - positions.mean(axis=(0, 1))) * gradients)
    # An unadjusted step moves the second identity a little, which the controls then correct.
    return bool(
        (np.abs(mean) <= 5 * error).all() and (np.abs(moment + 1) <= 5 * moment_error + 0.2).all()
    )


def integrate(values: np.ndarray, stein: tuple[np.ndarray, np.ndarray] | None) -> Expectation:
    """The mean of `[chain, draw, ...]` values, helped by positions and gradients if given."""
    if not np.isfinite(values).all():
        chain, draw = np.argwhere(~np.isfinite(values))[0, :2]
        raise InputError(
            f"The function is not finite at draw {draw} of chain {chain}, so it has no mean. "
            "Check it for division by zero and for log or sqrt of a negative number."
        )
    flat = values.reshape(*values.shape[:2], -1)
    estimate, mcse = _mean_and_error(flat)
    if stein is not None:
        positions, gradients = (np.asarray(x, dtype=float) for x in stein)
        if _stein_identity_holds(positions, gradients):
            for controls in _control_sets(positions, gradients):
                rival, rival_mcse = _mean_and_error(_controlled(flat, controls))
                estimate, mcse = np.where(rival_mcse < mcse, (rival, rival_mcse), (estimate, mcse))
        else:
            warnings.warn(
                "Control variates were not used: the gradients do not balance over the draws, as "
                "happens when the density has a jump or the draws are biased.",
                LangevinWarning,
                stacklevel=3,
            )
    if values.ndim == 2:
        return Expectation(estimate.item(), mcse.item())
    return Expectation(estimate.reshape(values.shape[2:]), mcse.reshape(values.shape[2:]))
