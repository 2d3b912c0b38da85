"""Triton's compiler, for CUDA devices. Its cubins are loaded, timed and launched as NVRTC's are."""

from kernsmith.backends.cuda import CudaBackend
from kernsmith.backends.triton.compiler import TritonCompiler
from kernsmith.build import Compiler


class TritonBackend(CudaBackend):
    def compiler(self) -> Compiler:
        return TritonCompiler()


BACKENDS = {"triton": TritonBackend()}
