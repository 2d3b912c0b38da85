"""The ready-made ops on JAX's arrays and tracers. JAX's array adapter sends their calls here."""

import functools
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernsmith.arrays import ArraySpec
from kernsmith.errors import ArgumentError
from kernsmith.jax.buffers import XlaBuffer, xla_results
from kernsmith.jax.ffi import Callee, custom_call
from kernsmith.jax.tracing import CallSignature, Primal, differentiable, is_traced, split_arguments
from kernsmith.ops.calling.function import OpFunction
from kernsmith.ops.gemm.descriptor import Scaled
from kernsmith.ops.gemm.quantized import Quantized

jax.tree_util.register_dataclass(Scaled)
jax.tree_util.register_dataclass(Quantized)


def run_op(function: OpFunction, args: Sequence[Any]) -> Any:
    """The op's result as JAX arrays. With another library's arrays too, it is launched as if JAX's were any others."""
    if function.writes and any(isinstance(out, jax.Array) for out in args[-function.writes :]):
        raise ArgumentError(f"out of {function.name} is a JAX array, which is read-only: omit out")
    if function.writes or not all(is_traced(arg) or isinstance(arg, numbers.Number | np.generic) for arg in args):
        return function.joined(function.run(args))
    signature, arrays = split_arguments(function.name, args)
    return function.joined(_compiled(function, signature)(*arrays))


@functools.cache
def _compiled(function: OpFunction, signature: CallSignature) -> Primal:
    results = function.results(signature.filled(signature.specs))

    def run(arguments: Sequence[XlaBuffer], made: Sequence[XlaBuffer]) -> None:
        token = xla_results.set(itertools.cycle(made))  # a first call allocates its result twice, once to plan
        try:
            function.run(signature.filled(arguments))
        finally:
            xla_results.reset(token)

    dtype = getattr(function, "input_dtype", None)
    specs = signature.specs if dtype is None else tuple(ArraySpec(dtype, spec.shape) for spec in signature.specs)
    call = custom_call(Callee(run, specs, tuple(results)), function.name)

    def narrowed(*arrays: Any) -> list[Any]:
        """Rounds a 64-bit result, as of int32 and float32 operands, unless JAX's 64-bit types are turned on."""
        if dtype is not None:
            with jax.enable_x64(True):
                arrays = tuple(jax.lax.convert_element_type(x, dtype) for x in arrays)
        return [jax.lax.convert_element_type(x, jax.dtypes.canonicalize_dtype(x.dtype)) for x in call(*arrays)]

    primal = jax.custom_batching.custom_vmap(narrowed)

    @primal.def_vmap  # type: ignore[untyped-decorator]
    def batched(length: int, has_batch: Sequence[bool], *arrays: Any) -> tuple[list[Any], list[bool]]:
        def member(slices: Sequence[Any]) -> list[Any]:
            return narrowed(*(x if own is None else own for x, own in zip(arrays, slices, strict=True)))

        def expand(array: Any) -> Any:
            return jnp.broadcast_to(array, (length, *array.shape))

        whole = function.batched(signature.filled(arrays), signature.flags(has_batch), expand)
        if whole is None:
            whole = jax.lax.map(member, [x if flag else None for x, flag in zip(arrays, has_batch, strict=True)])
        parts = jax.tree.leaves(whole)
        return parts, [True] * len(parts)

    return differentiable(
        primal,
        signature,
        function.require_derivative,
        lambda args, _, given, wanted: function.cotangents(args, function.joined(given), wanted),
    )
