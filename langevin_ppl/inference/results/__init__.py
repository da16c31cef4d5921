"""`Posterior`, and what is computed from one."""
