from .estimate import PointEstimate as PointEstimate
from .fit import fit_map as fit_map, fit_mle as fit_mle
from .objective import Objective as Objective, l2_from_prior as l2_from_prior
from .textbook.descent import gradient_descent as gradient_descent
from .textbook.run import DescentRun as DescentRun
from .textbook.spectrum import Curvature as Curvature, curvature as curvature
from .textbook.stochastic import stochastic_gradient_descent as stochastic_gradient_descent
