"""Results as NetCDF files that ArviZ opens directly."""

from langevin_ppl.storage.results import load, save

__all__ = ["load", "save"]
