"""The measurements behind the docs' figures. Run `python -m benchmarks --help`."""

import os
import sys

# `-m` puts this checkout first, which would hide another that PYTHONPATH names for comparison.
sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
