import langevin_ppl.descent.methods

from .estimate import PointEstimate as PointEstimate
from .fit import fit_map as fit_map, fit_mle as fit_mle
from .objective import Objective as Objective, l2_from_prior as l2_from_prior
from .textbook.run import DescentRun as DescentRun
from .textbook.spectrum import Curvature as Curvature, curvature as curvature

gradient_descent = langevin_ppl.descent.methods.gradient_descent
stochastic_gradient_descent = langevin_ppl.descent.methods.stochastic_gradient_descent
