"""From a design to a NumPyro model: families, links, priors and coordinates."""
