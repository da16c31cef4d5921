from .diagnosing import diagnose as diagnose
from .many import sample_many as sample_many
from .results.comparison import Comparison as Comparison, compare_estimates as compare_estimates
from .results.expectation import Expectation as Expectation
from .results.posterior import Posterior as Posterior
from .sampling import sample_posterior as sample_posterior
