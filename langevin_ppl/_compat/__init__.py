"""Every private or unstable use of JAX and NumPyro. tests/test_compat.py checks each one."""
