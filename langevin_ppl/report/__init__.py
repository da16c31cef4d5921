"""One HTML file that a colleague can read, and the plots in it."""

from langevin_ppl.report.comparison import plot_comparison
from langevin_ppl.report.plots import (
    plot_autocorrelation,
    plot_bias,
    plot_marginals,
    plot_ranks,
    plot_trace,
)
from langevin_ppl.report.writing import write_report

__all__ = [
    "plot_autocorrelation",
    "plot_bias",
    "plot_comparison",
    "plot_marginals",
    "plot_ranks",
    "plot_trace",
    "write_report",
]
