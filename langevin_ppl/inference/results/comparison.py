"""`compare_estimates`: is a point estimate as good as the posterior here?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from langevin_ppl.density import LogDensity
from langevin_ppl.density.rounding import widening
from langevin_ppl.diagnostics import thresholds
from langevin_ppl.diagnostics.columns import scalar_columns
from langevin_ppl.diagnostics.diagnosis import scalar_positions
from langevin_ppl.diagnostics.formatting import MISSING, Shown, to_scale
from langevin_ppl.errors import InputError, require_count
from langevin_ppl.inference.results.held_out import LEVEL, predictive_scores
from langevin_ppl.inference.results.posterior import Posterior, warn_of_lost_settings
from langevin_ppl.optimize.estimate import ROWS_SHOWN, PointEstimate, by_scalar
from langevin_ppl.optimize.fit import best_estimate

_LAPLACE_DRAWS = 4000
LEGEND = (
    "A shift is the distance from the posterior mean in posterior SDs. A width is a standard error "
    "over the posterior SD. A quantile is the share of the posterior below the estimate."
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """Point estimates and the Laplace approximation beside a posterior, in original units.

    Attributes:
        table: A row per scalar: the posterior's `mean` and `sd` and, for each of the `labels`,
            such as "map", the columns `map`, `map_shift`, `map_width` and `map_quantile`.
            An estimate that failed its checks is NaN.
        labels: "map", "mle" and "laplace", as far as they exist.
        predictive: On held-out data, a row for the posterior and for each label: the mean
            `log_score`, its `difference` from the posterior's with `difference_se`, and the
            `coverage` of 90% predictive intervals.
        enough: Whether the MAP (without one, the MLE) can stand in for the posterior.
        borderline: Whether that is within Monte Carlo error of the limits, so that another seed
            might say otherwise. `enough` is then false.
        conclusion: The same in words, with the reasons.
        notes: The message of each estimate that did not converge, or that integrated sites out.
    """

    table: pd.DataFrame
    labels: tuple[str, ...]
    predictive: pd.DataFrame | None
    enough: bool
    conclusion: str
    notes: tuple[str, ...]
    posterior: Posterior
    borderline: bool = False

    def _most_different(self, count: int) -> pd.DataFrame:
        """The rows whose first estimate is furthest from the posterior, in the table's order."""
        table, label = self.table, self.labels[0]
        gaps = np.fmax(table[f"{label}_shift"].abs(), (table[f"{label}_width"] - 1).abs()).fillna(0)
        return table.iloc[np.sort(np.argsort(-gaps.to_numpy(), kind="stable")[:count])]

    def _blocks(self) -> list[str | pd.DataFrame]:
        if not self.labels:
            return [self.conclusion]
        shown = self._most_different(ROWS_SHOWN)
        cells = {}
        for column in shown:
            if column in ("mean", "sd", *self.labels):
                cells[column] = list(map(to_scale, shown[column], shown["sd"]))
            else:
                pattern = "+z.2f" if column.endswith("_shift") else ".2f"
                cells[column] = [
                    MISSING if np.isnan(x) else format(x, pattern) for x in shown[column]
                ]
        text = pd.DataFrame(cells, shown.index)
        units = ["mean", "sd", *self.labels]
        relative = text.drop(columns=[*units, "laplace_quantile"], errors="ignore")
        parts: list[str | pd.DataFrame] = [text[units], relative, LEGEND]
        if len(shown) < len(self.table):
            parts.append(f"These are the {len(shown)} that differ most, of {len(self.table):,}.")
        if self.predictive is not None:
            parts.append(f"On held-out data (coverage is of {LEVEL:.0%} intervals):")
            parts.append(self.predictive.map("{:z.3f}".format))
        return [*parts, *self.notes, self.conclusion]


def compare_estimates(
    posterior: Posterior,
    *estimates: PointEstimate,
    held_out: Sequence[Any] | None = None,
    held_out_kwargs: Mapping[str, Any] | None = None,
    var_names: str | Sequence[str] | None = None,
    seed: int = 0,
) -> Comparison:
    """Set estimates beside the posterior of the same model, and say whether the MAP is enough.

    Args:
        estimates: From `fit_map` and `fit_mle`. If there are none, both are fitted here.
        held_out: Arguments of the model that hold other data, responses included, as do
            `held_out_kwargs`. With either, predictions are compared too.
        var_names: The sites to compare. All, by default.
    """
    seed = require_count("seed", seed, 0)
    labelled = _labelled(posterior, estimates, seed)
    positions = scalar_positions(posterior.diagnosis, var_names)
    names, columns = scalar_columns(posterior.samples)
    kept = columns[:, posterior.diagnosis.burn_in :, positions]
    # A regression's diagnosis names its rows by term, so estimates are matched by position.
    table = posterior.diagnosis.table[["mean", "sd"]].set_axis(names).iloc[positions]
    shared = table.index.isin(
        [name for e in labelled.values() for name in by_scalar(e.params).index]
    )
    rows = shared & (table["sd"] > 1e-12 * table["mean"].abs()).to_numpy()
    if not rows.any() and not posterior.diagnosis.ok:
        conclusion = "The chains did not move, so there is no posterior to compare estimates with."
        return Comparison(table[rows], (), None, False, conclusion, (), posterior)
    if not rows.any():
        raise InputError("No site both varies in the posterior and has an estimate to compare.")
    table, draws = table[rows].copy(), kept[..., rows].reshape(-1, rows.sum())

    points = {label: _usable(estimate) for label, estimate in labelled.items()}
    lead = min(labelled, key=lambda label: labelled[label].kind != "MAP")
    laplace = None
    if labelled[lead].covariance_factor is not None and labelled[lead].density is not None:
        laplace = labelled[lead].sample_laplace(min(_LAPLACE_DRAWS, 2 * len(draws)), seed=seed)
        points["laplace"] = tuple(
            by_scalar({site: moment(x.astype(float), axis=0) for site, x in laplace.items()})
            for moment in (np.mean, np.std)
        )
    for label, (value, error) in points.items():
        table[label] = value
        table[f"{label}_shift"] = (table[label] - table["mean"]) / table["sd"]
        table[f"{label}_width"] = error.reindex(table.index) / table["sd"]
        shares = pd.Series((draws < table[label].to_numpy()).mean(0), table.index)
        table[f"{label}_quantile"] = shares.where(table[label].notna())

    table = table.rename(index=dict(zip(names, posterior.diagnosis.table.index, strict=True)))
    predictive = None
    if held_out is not None or held_out_kwargs is not None:
        predictive = _predictive(posterior, labelled, laplace, held_out, held_out_kwargs, seed)
    errors = posterior.diagnosis.table[["mcse_mean", "mcse_sd"]].iloc[positions][rows]
    answer, conclusion = _conclude(posterior, labelled[lead], lead, table, errors, predictive)
    notes = tuple(
        f"{e.kind}: {e.message}" for e in labelled.values() if e.integrated or not e.converged
    )
    enough, borderline = answer == "yes", answer == "borderline"
    return Comparison(
        table, tuple(points), predictive, enough, conclusion, notes, posterior, borderline
    )


def with_scores(comparison: Comparison, estimate: PointEstimate) -> Comparison:
    """The comparison, concluded anew for `predictive` scores that were added to it."""
    posterior, table = comparison.posterior, comparison.table
    errors = posterior.diagnosis.table.loc[table.index, ["mcse_mean", "mcse_sd"]]
    label, scores = estimate.kind.lower(), comparison.predictive
    answer, conclusion = _conclude(posterior, estimate, label, table, errors, scores)
    enough, borderline = answer == "yes", answer == "borderline"
    return replace(comparison, enough=enough, conclusion=conclusion, borderline=borderline)


def _labelled(posterior: Any, estimates: Sequence[Any], seed: int) -> dict[str, PointEstimate]:
    if not isinstance(posterior, Posterior) or not all(
        isinstance(estimate, PointEstimate) for estimate in estimates
    ):
        kinds = ", ".join(type(each).__name__ for each in (posterior, *estimates))
        raise InputError(
            f"compare_estimates was given {kinds}. Give the result of sample_posterior first, "
            "then those of fit_map or fit_mle."
        )
    labelled: dict[str, PointEstimate] = {}
    for estimate in estimates or _fit_both(posterior, seed):
        for site in _latent_sites(posterior):
            shape = posterior.samples[site].shape[2:]
            if site not in estimate.params or estimate.params[site].shape != shape:
                raise InputError(
                    f"The posterior has a site {site!r} of shape {shape}, and the {estimate.kind} "
                    "does not. Fit both with the same model and data."
                )
        earlier = sum(other.kind == estimate.kind for other in labelled.values())
        labelled[estimate.kind.lower() + f"_{earlier + 1}" * bool(earlier)] = estimate
    return labelled


def _fit_both(posterior: Posterior, seed: int) -> list[PointEstimate]:
    if (sampled := posterior.density) is None:
        raise InputError("A loaded posterior has no model to fit. Pass the estimates as well.")
    posterior._require_unchanged()
    density = partial(
        LogDensity,
        sampled.model,
        *sampled.model_args,
        model_kwargs=sampled.model_kwargs,
        prior_factors=sampled.prior_factors,
    )
    makers = (partial(density, target=target) for target in ("posterior", "likelihood"))
    with sampled.precision():
        return [widening(partial(best_estimate, make, seed=seed)) for make in makers]


def _latent_sites(posterior: Posterior) -> list[str]:
    return [site for site in posterior.samples if site not in posterior.diagnosis.deterministic]


def _usable(estimate: PointEstimate) -> tuple[pd.Series, ...]:
    """Values and standard errors, without the values that are an accident of the search."""
    value, error = by_scalar(estimate.params), by_scalar(estimate.standard_errors)
    keep = np.isfinite(error) | (estimate.outcome in ("converged", "boundary") and ~np.isinf(error))
    return value.where(keep), error.where(keep)


def _predictive(
    posterior: Posterior,
    labelled: Mapping[str, PointEstimate],
    laplace: Mapping[str, np.ndarray] | None,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
    seed: int,
) -> pd.DataFrame:
    densities = [x for x in (posterior.density, *(e.density for e in labelled.values())) if x]
    if not densities:
        raise InputError("Loaded results have no model to predict with. Fit an estimate again.")
    if not isinstance(args, tuple | list | None):
        raise InputError("held_out is not a tuple. Give the model's arguments, as in (X, y).")
    if fitted := [site for density in densities for site in density.sites.params]:
        raise InputError(
            f"An estimate has optimised the numpyro.param {fitted[0]!r}, which the posterior held "
            "fixed, so they predict with different models. Make it a sample site."
        )
    sites, start = _latent_sites(posterior), posterior.diagnosis.burn_in
    draws = {
        "posterior": {site: np.concatenate(posterior.samples[site][:, start:]) for site in sites}
    }
    for label, estimate in labelled.items():
        if estimate.outcome in ("converged", "boundary"):
            draws[label] = {site: estimate.params[site][None] for site in sites}
    if laplace is not None:
        draws["laplace"] = dict(laplace)
    if posterior.density is not None:
        posterior._require_unchanged()
    if kwargs is None:
        warn_of_lost_settings(densities[0].model_kwargs, "held_out_kwargs")
    model = partial(densities[0].model, *(args or ()), **(kwargs or {}))
    return predictive_scores(
        model, draws, seed, {x for each in densities for x in each.prior_factors}
    )


class _Gap(NamedTuple):
    """How far a difference is past its limit, in units of what another seed could change."""

    excess: float
    text: str


def _parameter_gaps(table: pd.DataFrame, label: str, errors: pd.DataFrame) -> list[_Gap]:
    shifts, widths = table[f"{label}_shift"].abs(), table[f"{label}_width"]
    misfits = np.maximum(widths, 1 / widths).fillna(np.inf)
    mean_error, sd_error = np.nan_to_num(errors.to_numpy().T / table["sd"].to_numpy()).clip(1e-9)
    # The SD is uncertain in a shift too, as its unit.
    shift_error = np.hypot(mean_error, thresholds.SHIFT_LIMIT * sd_error)
    shifted = (shifts - thresholds.SHIFT_LIMIT) / shift_error / thresholds.BORDERLINE_ERRORS
    widened = np.log(misfits / thresholds.WIDTH_LIMIT) / sd_error / thresholds.BORDERLINE_ERRORS
    far, name = shifted.idxmax(), widened.idxmax()
    size = "missing" if np.isnan(widths[name]) else f"{widths[name]:.2f} times its posterior SD"
    return [
        _Gap(shifted[far], f"{far} lies {shifts[far]:.2f} SDs from its posterior mean"),
        _Gap(widened[name], f"the standard error of {name} is {size}"),
    ]


def _predictive_gaps(plug_in: pd.Series, full: pd.Series) -> list[_Gap]:
    allowed = max(thresholds.SCORE_LIMIT, 2 * np.nan_to_num(plug_in.difference_se))
    loss = np.inf if np.isnan(plug_in.difference) else -plug_in.difference
    uncovered = min(full.coverage, LEVEL) - plug_in.coverage
    return [
        _Gap(
            (loss / allowed - 1) / thresholds.BORDERLINE_SHARE,
            f"its log score is {-plug_in.difference:.3f} lower per held-out value",
        ),
        _Gap(
            (uncovered / thresholds.COVERAGE_LIMIT - 1) / thresholds.BORDERLINE_SHARE,
            f"its {LEVEL:.0%} intervals cover {plug_in.coverage:.0%} of the held-out values, "
            f"and the posterior's {full.coverage:.0%}",
        ),
    ]


def _conclude(
    posterior: Posterior,
    estimate: PointEstimate,
    label: str,
    table: pd.DataFrame,
    errors: pd.DataFrame,
    predictive: pd.DataFrame | None,
) -> tuple[Literal["yes", "no", "borderline"], str]:
    kind, advice = estimate.kind, "Use the posterior."
    if not estimate.converged:
        return "no", f"The {kind} is not enough here: its outcome is {estimate.outcome!r}. {advice}"
    if not posterior.diagnosis.ok:
        return "no", (
            f"Whether the {kind} is enough cannot be said, because the posterior failed its own "
            "checks. Mend the problems in its diagnosis first."
        )
    gaps = _parameter_gaps(table, label, errors)
    if predictive is not None:
        gaps += _predictive_gaps(predictive.loc[label], predictive.loc["posterior"])
    if reasons := [gap.text for gap in gaps if gap.excess > 1]:
        return "no", f"The {kind} is not enough here: {'; '.join(reasons)}. {advice}"
    if reasons := [gap.text for gap in gaps if gap.excess > -1]:
        return "borderline", (
            f"Whether the {kind} is enough is borderline here: {'; '.join(reasons)}, which is "
            "within Monte Carlo error of the limit. Use the posterior if a difference of that "
            "size matters, or raise target_ess to settle it."
        )
    shift, widths = table[f"{label}_shift"].abs().max(), table[f"{label}_width"]
    predictions = "were not compared" if predictive is None else "on held-out data are as good"
    return "yes", (
        f"The {kind} is enough here: it lies within {shift:.2f} SDs of every posterior mean, and "
        f"its standard errors within {np.maximum(widths, 1 / widths).max() - 1:.0%} of the SDs. "
        f"Predictions {predictions}."
    )
