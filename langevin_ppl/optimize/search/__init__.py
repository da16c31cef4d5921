"""Find an optimum and test it: BFGS, Newton's method, modes and curvature."""
