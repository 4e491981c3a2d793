"""The Python API and the command line."""

import os

# How long torch's threads spin before they sleep, which OpenMP reads when torch is imported. Its default is some
# milliseconds, so on a busy machine a thread would use up its turn on a core by waiting for one that has none.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
