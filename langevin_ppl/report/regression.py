"""The report on a regression: the posterior's, with the coefficients and checks of the model."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics import adapter
from langevin_ppl.diagnostics.thresholds import RARE_STATISTIC, RELIABLE_K
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.model.program import Observations
from langevin_ppl.regression.results import display
from langevin_ppl.regression.results.criticism import Criticism, check_statistics, criticise
from langevin_ppl.report import comparison, posterior, regression_plots
from langevin_ppl.report.page import Page, Picture, Section

# The checks cost rows times draws, so a larger table is checked on a random sample of its rows.
_ROWS_CHECKED = 2_000


def _coefficients(fit: RegressionFit) -> Section:
    caption = "Each term has its own axis, in the units of the data. The grey line is zero."
    if len(fit.terms) > regression_plots.MOST_TERMS:
        caption += f" These are the {regression_plots.MOST_TERMS} terms furthest from it, in SDs."
    blocks = [
        " ".join(display.setting(fit)),
        display.coefficient_table(fit),
        Picture(regression_plots.plot_coefficients(fit), caption),
    ]
    return Section("Coefficients", blocks)


def _predictive_check(fit: RegressionFit, criticism: Criticism) -> Section:
    table = check_statistics(criticism)
    rare = list(table.index[np.minimum(table["higher"], 1 - table["higher"]) < RARE_STATISTIC])
    finding = "Data simulated from the fit resemble the real data in every statistic below."
    if rare:
        finding = (
            f"Data simulated from the fit rarely match the real data in: {', '.join(rare)}. "
            "Another family, a transform or a further term may describe them better."
        )
    headings = {"lower": "replicates 5%", "upper": "replicates 95%", "higher": "share higher"}
    figure = regression_plots.plot_predictive_check(criticism, fit._design.formula.response)
    caption = "If the model is right, the data in black look like one more of the blue replicates."
    blocks = [finding, Picture(figure, caption), table.rename(columns=headings)]
    return Section("Posterior predictive check", blocks)


def _residuals(criticism: Criticism) -> Section:
    caption = (
        "Each residual is the Normal score of a row's place in its predictive distribution. If the "
        "model is right, they form a level band on the left and follow the line on the right."
    )
    return Section("Residuals", [Picture(regression_plots.plot_residuals(criticism), caption)])


def _cross_validation(fit: RegressionFit, data: Observations) -> Section:
    groups = {
        "posterior": fit._groups(data)["posterior"],
        "log_likelihood": fit._log_likelihood(data),
    }
    scores = adapter.loo(adapter.container(groups))
    elpd, total, share = scores["elpd"], fit.num_observations, len(data.y) / fit.num_observations
    unreliable = int(np.sum(~(scores["pareto_k"] <= RELIABLE_K)))
    error = elpd.std() * total / math.sqrt(len(elpd))
    figures = {
        "Expected log predictive density": f"{total * elpd.mean():,.1f} ± {error:,.1f}",
        "Effective number of parameters": f"{scores['p'] / share:,.1f}",
        f"Rows with Pareto k above {RELIABLE_K}": f"{unreliable:,} of {len(elpd):,}",
    }
    guide = (
        "ArviZ's estimate of how well each row would be predicted from the others. Among models "
        "of the same rows and response, higher is better."
    )
    if unreliable:
        guide += " Rows with a high Pareto k sway the fit, and make this estimate unreliable."
    return Section("Leave-one-out cross-validation (LOO)", [guide, figures])


def page(fit: RegressionFit) -> Page:
    """The answer first, then the checks of the model, then those of the sampler."""
    rng, data = np.random.default_rng(0), fit._observations
    notes = [*fit.conflicts, *fit.notes]
    if len(data.y) > _ROWS_CHECKED:
        data = data.take(np.sort(rng.choice(len(data.y), _ROWS_CHECKED, replace=False)))
        notes.append(f"The predictive check, residuals and LOO use {_ROWS_CHECKED:,} random rows.")
    priors = pd.Series(fit.priors, name="prior").to_frame()
    sections = [_coefficients(fit), Section("Priors", [priors, *fit.conflicts])]
    if all(np.isfinite(draws).all() for draws in fit.posterior.samples.values()):
        with np.errstate(all="ignore"):
            criticism = criticise(fit._mixture(), data, rng)
            sections += [_predictive_check(fit, criticism), _residuals(criticism)]
            sections += [_cross_validation(fit, data), comparison.section(fit.comparison)]
    whole = posterior.page(fit.comparison.posterior)
    sections += [replace(whole.sections[0], title="Sampling"), *whole.sections[1:]]
    return replace(whole, title=display.title(fit), sections=sections, notes=[*notes, *whole.notes])
