"""Loading `FILE.py:MODEL` and the `--data` that it is called with."""
