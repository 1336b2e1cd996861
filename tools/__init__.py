"""The command line, its reports and the benchmarks."""

import os

# The matrices are small: more threads are slower, and would disturb a loop on another core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
