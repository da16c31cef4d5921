"""The report on a regression: what it found, whether the model suits, and last how it was made."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from langevin_ppl.diagnostics.intervals import end_names
from langevin_ppl.diagnostics.thresholds import RELIABLE_K
from langevin_ppl.regression.fit import RegressionFit
from langevin_ppl.regression.model.weights import sample_rows
from langevin_ppl.regression.results import display
from langevin_ppl.regression.results.criticism import check_statistics, criticise
from langevin_ppl.regression.results.scores import cross_validate
from langevin_ppl.regression.results.survival import is_right_censored
from langevin_ppl.report import (
    comparison,
    group_effects,
    posterior,
    regression_findings,
    regression_plots,
)
from langevin_ppl.report.page import Banner, Block, Gallery, Page, Section
from langevin_ppl.report.predictions import drawn_rows
from langevin_ppl.report.survival import survival_figures

# Scores cost rows times draws, so of a larger table they use a random sample.
_ROWS_SCORED = 10_000
_STATISTICS = {"data": "Data", "higher": "Share simulated higher"}


def _banner(fit: RegressionFit) -> Banner:
    checks = fit.model_checks
    kind = "caution" if not checks.ok else "good" if checks.checked else "neutral"
    return Banner(f"Model: {checks.headline}", kind, checks.problems, checks.remarks)


def _against_the_data(fit: RegressionFit, rows: np.ndarray, interval: float) -> Section:
    response, rng = fit._design.formula.response, np.random.default_rng(0)
    criticism = criticise(fit._mixture(), fit._observations.take(rows), rng)
    support, residuals = criticism.support, criticism.residuals
    labels = fit._design.levels.get(response, [])
    figures, is_censored = {}, "censored" in fit._observations.additions
    caption = "If the model suits, the data look like one more of its simulations."
    if not is_censored or fit.prior_only:
        figure = regression_plots.plot_replicates(criticism, response, labels, interval)
        figures["simulations"] = figure
    elif is_right_censored(fit._observations):
        figures = survival_figures(fit, rows, interval)
        caption = "If the model suits, its curves follow the steps of Kaplan and Meier's estimate."
    else:
        caption = "The model is taken to fill in each censored row."
    if not fit.prior_only and not fit._family.has_eta_by_level:
        along = {"fitted value": criticism.fitted}
        if fit._source is not None:
            table = fit._source.table().iloc[rows]
            named = (name for each in fit.model_checks.findings for name in each.columns[:1])
            along |= {
                x: table[x].to_numpy() for x in named if x in table and table[x].dtype.kind in "iuf"
            }
        for name, x in along.items():
            figures[f"residuals along {name}"] = regression_plots.plot_residuals(residuals, x, name)
        figures["sorted residuals"] = regression_plots.plot_normal_quantiles(residuals)
        caption += (
            " Its residuals, which are standard Normal in every family, then form a level band "
            "between the dotted lines, and when sorted follow the straight one."
        )
        if fit._design.groupings:
            caption += " Small groups fit their own rows, which narrows the residuals."
    if len(rows) < fit.num_observations:
        caption += f" These are {len(rows):,} random rows."
    blocks: list[Block] = [Gallery(figures, caption)]
    if support.statistics and not (labels or is_censored):
        ends = {end: f"Simulated, {name}" for end, name in end_names(interval).items()}
        table = check_statistics(criticism, interval).rename(columns=_STATISTICS | ends)
        blocks.append(
            Section("Statistics of the data and the simulations", [table], not fit.prior_only)
        )
    if fit.prior_only:
        return Section("What the priors predict", blocks)
    return Section("Model checks", [*blocks, _cross_validation(fit)])


def _cross_validation(fit: RegressionFit) -> Section:
    data, total, label, sampled = fit._observations, fit.num_observations, "", ""
    if len(data.y) > _ROWS_SCORED:
        rows = sample_rows(data, _ROWS_SCORED, np.random.default_rng(0))
        data = replace(data.take(rows), weights=None)
        label = ", estimated"
        sampled = f" Here it is estimated from {_ROWS_SCORED:,} random rows of {total:,}."
    scores = cross_validate(fit._mixture(), data)
    (elpd, error), scale = scores.total(scores.elpd), total / data.counts.sum()
    figures = {
        f"Log score (elpd){label}": f"{scale * elpd:,.1f} ± {scale * error:,.1f}",
        "Effective number of parameters": f"{scale * scores.effective_parameters:,.1f}",
        f"Rows with Pareto k above {RELIABLE_K}": (
            f"{scores.num_unreliable:,} of {math.ceil(data.counts.sum()):,}"
        ),
    }
    guide = (
        f"How well each row's {fit._design.formula.response} would be predicted from the other "
        f"rows. Higher is better; compare_models ranks fits by it, on all rows.{sampled}"
    )
    if scores.num_unreliable:
        guide += " Rows with a high Pareto k sway the fit, and make this estimate unreliable."
    return Section("Leave-one-out cross-validation (LOO)", [guide, figures])


def page(fit: RegressionFit, interval: float = 0.9) -> Page:
    """The findings, the checks of the model, the MAP, and folded away, the priors and sampler."""
    whole = posterior.sampling_page(fit.comparison.posterior, interval)
    sections = [Section("Coefficients", [display.coefficient_table(fit, interval)])]
    lead: list[str] = []
    if fit._has_rows and all(np.isfinite(x).all() for x in fit.posterior.samples.values()):
        rows = drawn_rows(fit)
        with np.errstate(all="ignore"):
            lead, findings = regression_findings.findings(fit, rows, interval)
            sections = [
                findings,
                regression_findings.coefficients(fit, interval),
                *(
                    [group_effects.section(fit, interval)]
                    if fit._design.groupings and not fit.prior_only
                    else []
                ),
                _against_the_data(fit, rows, interval),
            ]
            if fit.comparison.labels and fit.estimates.notna().any(axis=None):
                sections.append(comparison.brief_section(fit.comparison))
    priors = pd.Series(fit.priors, name="Prior").to_frame()
    sections.append(Section("Priors", [priors], is_folded=not fit.prior_only))
    assurance = "These are independent draws from the priors."
    if not fit.prior_only:
        sections.append(Section("Sampler details", whole.sections, is_folded=True))
        assurance = (
            "It passed every check: the chains agree, and are worth at least "
            f"{fit.posterior.diagnosis.ess:,.0f} independent draws."
        )
    notes = [*fit.conflicts, *fit.notes, *whole.notes]
    title, banners = display.title(fit), [_banner(fit)]
    return Page(title, whole.problems, sections, assurance, notes, banners, "Computation", lead)
