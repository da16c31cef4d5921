"""Tuning: where chains start, and the windows in which the step and preconditioner are learnt."""

from langevin_ppl.samplers.adaptation.initial import InitialPositions, initial_positions
from langevin_ppl.samplers.adaptation.mode_start import ModeStart, points_at
from langevin_ppl.samplers.adaptation.tuner import FEWEST_CHAINS, TunedChains, TuningReport
from langevin_ppl.samplers.adaptation.windows import StepTotals
