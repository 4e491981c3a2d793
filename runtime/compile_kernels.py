"""Compiles numba's loops into its cache, so that no run has to: `python -m joyride.runtime.compile_kernels`."""

from ..envs import resizing_kernel
from ..networks.kernels import loops, patch_loops
from ..replay.records import chunk_kernel

__all__ = ["chunk_kernel", "loops", "patch_loops", "resizing_kernel"]
