from .comparison import plot_comparison as plot_comparison
from .descent import plot_descent as plot_descent
from .plots import (
    plot_autocorrelation as plot_autocorrelation,
    plot_bias as plot_bias,
    plot_marginals as plot_marginals,
    plot_ranks as plot_ranks,
    plot_trace as plot_trace,
)
from .predictions import plot_predictions as plot_predictions
from .writing import write_report as write_report
