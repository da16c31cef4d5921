"""Tuning: where chains start, and the windows in which the step and preconditioner are learnt."""
