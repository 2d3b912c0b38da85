"""Triton kernels on kernsmith's pipeline: `autotune` in place of `triton.autotune`, and `Kernel` for `ks.tune`."""

from kernsmith.triton.autotuner import autotune
from kernsmith.triton.kernel import Kernel

__all__ = ["Kernel", "autotune"]
