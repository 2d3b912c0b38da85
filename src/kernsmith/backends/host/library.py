"""A shared object loaded from memory, and calls into it."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernsmith import dtypes
from kernsmith.backends.contract import Span
from kernsmith.backends.host.compiler import NOTHING
from kernsmith.build import Binary
from kernsmith.dtypes import DType
from kernsmith.errors import LaunchError
from kernsmith.plan import Launch, Operand, Pointer, Value

_libc = ctypes.CDLL(None)
_OPENMP_RUNTIMES = ("libgomp.so.1", "libomp.so", "libomp.so.5", "libiomp5.so")


@dataclass(frozen=True)
class Call:
    run: Callable[[], None]
    run_nothing: Callable[[], None]  # the same arguments, passed to an empty function

    def __call__(self) -> None:
        self.run()


class Library:
    def __init__(self, binary: Binary) -> None:
        self._names = binary.names
        self._descriptor = os.memfd_create("kernsmith-kernel")
        self._path = f"/proc/self/fd/{self._descriptor}"
        try:
            with open(self._descriptor, "wb", closefd=False) as file:
                file.write(binary.image)
            self._handle = ctypes.CDLL(self._path)
        except OSError as error:
            os.close(self._descriptor)
            raise LaunchError(f"the binary does not load: {error}") from None

    def function(self, symbol: str) -> Callable[..., None]:
        address = ctypes.c_void_p.in_dll(self._handle, self._names[symbol]).value
        return _function_at(address)

    def bind(self, launch: Launch, arrays: Mapping[int, Span]) -> Call:
        addresses = {position: span.memory.ctypes.data + span.offset for position, span in arrays.items()}
        arguments = [to_ctypes(operand, addresses) for operand in launch.operands]
        nothing = _function_at(ctypes.addressof(ctypes.c_char.in_dll(self._handle, NOTHING)))
        return Call(*(functools.partial(f, *arguments) for f in (self.function(launch.entry), nothing)))

    def unload(self) -> None:
        # An OpenMP runtime's threads outlive the kernel, and would crash if their code were unmapped.
        for runtime in _OPENMP_RUNTIMES:
            with contextlib.suppress(OSError):
                ctypes.CDLL(runtime, os.RTLD_NOLOAD | os.RTLD_NODELETE)
        _libc.dlclose(ctypes.c_void_p(self._handle._handle))
        try:
            ctypes.CDLL(self._path, os.RTLD_NOLOAD)
        except OSError:
            # The loader knows a library by its path. One that stays (C++ statics can pin it) keeps its
            # descriptor, or the next binary would get the same path and this one's code.
            os.close(self._descriptor)


def _function_at(address: int | None) -> Callable[..., None]:
    """With no argument types declared, ctypes passes each argument as what it is."""
    function = ctypes.CFUNCTYPE(None)(address or 0)
    function.argtypes = None  # type: ignore[assignment]
    return function


def to_ctypes(operand: Operand, addresses: Mapping[int, int]) -> Any:
    if isinstance(operand, Pointer):
        return ctypes.c_void_p(addresses[operand.argument])
    if not isinstance(operand, Value):
        return ctypes.c_void_p(None)
    if dtypes.is_float(operand.dtype) and operand.dtype.itemsize == 2:
        # _Float16 and __bf16 travel in the low bits of a floating-point register.
        return ctypes.c_float.from_buffer_copy(operand.data + bytes(2))
    return _ctype(operand.dtype).from_buffer_copy(operand.data)


@functools.cache
def _ctype(dtype: DType) -> Any:
    """On x86-64 and AArch64, a complex number is passed as a struct of two reals is."""
    if dtype.subdtype:
        return _ctype(dtype.base) * (dtype.itemsize // dtype.base.itemsize)
    if dtype.kind == "c":
        part = _ctype(np.finfo(dtype).dtype)
        fields = [("real", part), ("imag", part)]
    elif dtype.names:
        fields = [(name, _ctype(dtype[name])) for name in dtype.names]
    elif dtype.kind in "biuf" and dtype != np.float16:
        return np.ctypeslib.as_ctypes_type(dtype)
    else:
        raise LaunchError(f"a C function cannot be given {dtypes.label(dtype)} by value; pass an array")
    struct = type("Struct", (ctypes.Structure,), {"_fields_": fields})
    if ctypes.sizeof(struct) != dtype.itemsize:
        raise LaunchError(f"{dtypes.label(dtype)} is not laid out as a C struct; make it with align=True")
    return struct
