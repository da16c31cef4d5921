"""The report on a run of draws."""

import math
import platform
from importlib import metadata
from typing import Any

import numpy as np

from langevin_ppl import __version__
from langevin_ppl.diagnostics import Diagnosis
from langevin_ppl.diagnostics.columns import Columns
from langevin_ppl.diagnostics.diagnosis import facts, least_certain, shown_positions
from langevin_ppl.diagnostics.formatting import formatted
from langevin_ppl.diagnostics.intervals import percent, tail_probabilities
from langevin_ppl.inference.diagnosing import diagnose
from langevin_ppl.inference.results.posterior import Posterior
from langevin_ppl.report import plots, replicates
from langevin_ppl.report.page import Page, Picture, Section

_TABLE_ROWS = 60
_HEADINGS = {
    "sd": "SD",
    "mcse_mean": "MCSE mean",
    "mcse_sd": "MCSE SD",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "r_hat": "R-hat",
    "autocorr_time": "autocorr. time",
}
_PLOTS = (
    (
        "Traces",
        plots.plot_trace,
        "Each colour is a chain. Good chains overlap and show no trend. Any burn-in is shaded red.",
    ),
    (
        "Autocorrelation",
        plots.plot_autocorrelation,
        "How much a draw resembles the one so many steps before. Inside the grey band, draws are "
        "nearly independent. The dashed line marks the thinning lag.",
    ),
    (
        "Rank plots",
        plots.plot_ranks,
        "Where each chain's draws fall among those of all chains. Chains that agree are level "
        "with the dashed lines.",
    ),
)


def _summary(diagnosis: Diagnosis, interval: float) -> Section:
    table, positions = diagnosis.table, shown_positions(diagnosis, _TABLE_ROWS)
    shown, tails = table.iloc[positions].drop(columns="tail_index"), tail_probabilities(interval)
    draws = Columns.of(diagnosis.samples).after(diagnosis.burn_in).each(np.array(positions))
    with np.errstate(invalid="ignore"):
        shown[["q5", "q95"]] = [np.quantile(each, tails) for each in draws]
    headings = _HEADINGS | {"q5": percent(tails[0]), "q95": percent(tails[1])}
    guide = (
        "MCSE is the error that comes from having finitely many draws. ESS is the number of "
        "independent draws that they are worth. R-hat is 1 when the chains agree."
    )
    for what, count in (("table shows", _TABLE_ROWS), ("plots show", plots.PANELS_SHOWN)):
        if len(table) > count:
            guide += f" The {what} {least_certain(diagnosis, count)}."
    return Section("Summary", [formatted(shown).rename(columns=headings), guide, facts(diagnosis)])


def _bias(diagnosis: Diagnosis) -> Section:
    bias = diagnosis.bias
    figures: dict[str, str] = {"Status": bias.status}
    if bias.status != "exact" and math.isfinite(bias.mean_error):
        figures["Largest shift of a mean"] = f"{bias.mean_error:.3f} SD"
    if bias.status != "exact" and math.isfinite(bias.sd_error):
        figures["Largest error of an SD"] = f"{bias.sd_error:+.1%}"
    blocks: list[Any] = [bias.message, figures]
    if bias.table is not None:
        caption = "Estimates with two standard errors. The grey band is 0.1 SD either side."
        blocks.append(Picture(plots.plot_bias(diagnosis), caption))
    return Section("Step-size bias", blocks)


def _settings(result: Any) -> dict[str, Any]:
    if isinstance(result, Posterior):
        given = dict(result.settings)
        if remedies := given.get("remedies"):
            given["remedies"] = [
                "{action} for {cause}".format(**x).replace("_", " ") for x in remedies
            ]
        settings = {name.replace("_", " "): _setting(x) for name, x in given.items()}
        return {**settings, "gradient evaluations": f"{result.gradient_evaluations:,}"}
    if hasattr(result, "sampler") and hasattr(result, "num_warmup"):
        return {
            "sampler": type(result.sampler).__name__,
            "num warmup": result.num_warmup,
            "thinning": result.thinning,
            "seed": "not recorded by MCMC",
        }
    return {"sampler and seed": "unknown: the draws came without them"}


def _setting(value: Any) -> Any:
    if isinstance(value, dict):
        return "; ".join(f"{name} {_setting(item)}" for name, item in value.items()) or "none"
    if isinstance(value, list | tuple):
        shown = ", ".join(str(_setting(item)) for item in value[:16])
        return shown + ", …" * (len(value) > 16) or "none"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.4g}"
    return value


def versions() -> dict[str, str]:
    """The software that is writing the report."""
    libraries = ", ".join(
        f"{x} {metadata.version(x)}" for x in ("numpyro", "jax", "arviz", "numpy")
    )
    python = platform.python_version()
    return {"report made with": f"langevin-ppl {__version__}, {libraries}, Python {python}"}


def page(result: Any, interval: float = 0.9) -> Page:
    """The report on anything that `diagnose` takes."""
    whole = sampling_page(result, interval)
    # A regression's posterior may hold sufficient statistics in place of its data.
    if type(result) is Posterior:
        whole.sections[1:1] = replicates.sections(result, interval)
    return whole


def sampling_page(result: Any, interval: float) -> Page:
    """The part that is about the draws alone. Its first section is the summary."""
    diagnosis = diagnose(result)
    marginals = Picture(
        plots.plot_marginals(diagnosis, interval=interval),
        "The distribution of all draws in grey, and of each chain in colour. The black bar is the "
        f"{percent(interval)} interval, and its dot the median.",
    )
    sections = [
        _summary(diagnosis, interval),
        *(Section(title, [Picture(plot(diagnosis), caption)]) for title, plot, caption in _PLOTS),
        Section("Marginals", [marginals]),
        _bias(diagnosis),
        Section("Settings and versions", [{**_settings(result), **versions()}]),
    ]
    unchecked = " Step-size bias was not checked." * (diagnosis.bias.status == "not checked")
    assurance = (
        f"The chains have settled, agree, and are worth at least {diagnosis.ess:,.0f} independent "
        f"draws.{unchecked} No check can see a mode that no chain found, or that a model is wrong."
    )
    return Page("Posterior report", diagnosis.problems, sections, assurance, diagnosis.notes)
