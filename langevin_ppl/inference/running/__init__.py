"""Run a kernel to its target: the driver, its plan, checkpoints, devices and progress."""
