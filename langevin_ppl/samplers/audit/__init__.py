"""Checks of draws against the density itself, for what a shorter step would get wrong too."""

from langevin_ppl.samplers.audit.findings import Sample, audit
