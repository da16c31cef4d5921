"""The mathematics of a step: integrators, transitions, preconditioners and the compiled loop."""
