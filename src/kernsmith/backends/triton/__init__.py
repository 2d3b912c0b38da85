"""Triton's compiler, for CUDA devices. Its cubins are loaded, timed and launched as NVRTC's are."""

from dataclasses import replace

from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.cuda import CudaBackend
from kernsmith.backends.triton.compiler import TritonCompiler
from kernsmith.build import Compiler, Unit
from kernsmith.core.extras import require


class TritonBackend(CudaBackend):
    def compiler(self) -> Compiler:
        return TritonCompiler()

    def prepare_compile_process(self) -> None:
        """Spares a compile process Triton's hash of its own library, which takes as long as several compiles.

        The hash keys Triton's cache, and each of our compiles starts with an empty one.
        """
        require("triton.runtime.cache", "triton").triton_key = lambda: "kernsmith"

    def instrumented(self, unit: Unit, device: DeviceInfo) -> Unit:
        return replace(unit, defines=(*unit.defines, ("delays", "true")))


BACKENDS = {"triton": TritonBackend()}
