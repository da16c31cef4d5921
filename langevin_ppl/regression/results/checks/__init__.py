"""Whether a model suits its data. running.py runs the checks, and misfit.py has their tests."""
