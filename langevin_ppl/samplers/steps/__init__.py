"""The mathematics of a step: integrators, transitions, preconditioners and the compiled loop."""

from langevin_ppl.samplers.steps.dynamics import Dynamics, advance
from langevin_ppl.samplers.steps.integrators import Point
from langevin_ppl.samplers.steps.preconditioner import Dense, LowRank
from langevin_ppl.samplers.steps.transitions import Chain, Noise, Tuning
