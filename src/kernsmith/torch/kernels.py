"""A user's kernel as an operator."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from kernsmith.errors import ArgumentError, UsageError
from kernsmith.ops.calling.function import Identified
from kernsmith.torch.operators import TorchOperator, run_op


def operator(
    kernel: Callable[..., Any],
    outputs: Mapping[int, Callable[..., Any]] | None = None,
    *,
    mutates: Collection[int] = (),
    backward: Callable[..., Any] | None = None,
) -> "KernelOperator":
    """A kernel as a function of tensors that `torch.compile`, autograd and `torch.vmap` can take.

    >>> square = operator(kernel.using(BLOCK=256), {0: lambda x, n: torch.empty_like(x)})
    >>> y = square(x, x.numel())

    Args:
        kernel: What `Kernel.using` or `ks.autotuned` gives.
        outputs: By its position among the kernel's arguments, a function that allocates each output. The operator
            takes the other arguments, passes them to these functions, and returns the output, or a tuple of several.
        mutates: The positions, among the kernel's arguments, of the tensors that it changes in place.
        backward: Takes the gradient of the result, the result, and the operator's arguments. It returns a tuple with
            the gradient of each argument, from which trailing numbers may be left out; or the first one's alone.
    """
    if not callable(kernel):
        raise UsageError(f"operator takes kernel.using(...) or ks.autotuned(kernel), not a {type(kernel).__name__}")
    outputs = {} if outputs is None else outputs
    if not (isinstance(outputs, Mapping) and all(_is_position(p) and callable(f) for p, f in outputs.items())):
        raise UsageError("outputs maps positions to functions, as in {0: lambda x, n: torch.empty_like(x)}")
    if not (isinstance(mutates, Collection) and all(_is_position(p) and p not in outputs for p in mutates)):
        raise UsageError(f"mutates lists the positions of arguments that are not outputs, such as [0], not {mutates!r}")
    if bool(outputs) == bool(mutates):
        raise UsageError("an operator either returns outputs or mutates its arguments: pass one of the two")
    if backward is not None and (mutates or not callable(backward)):
        raise UsageError("backward is a function, and goes with outputs: an operator that mutates has no gradient")
    return KernelOperator(kernel, dict(sorted(outputs.items())), tuple(mutates), backward)


def _is_position(value: object) -> bool:
    return type(value) is int and value >= 0


class KernelOperator(TorchOperator, Identified):
    """What `operator` returns. Call it with the kernel's arguments, apart from the outputs."""

    name, reads_arguments = "kernel", True

    def __init__(
        self,
        kernel: Callable[..., Any],
        outputs: dict[int, Callable[..., Any]],
        mutates: tuple[int, ...],
        backward: Callable[..., Any] | None,
    ) -> None:
        TorchOperator.__init__(self, self)
        Identified.__init__(self)
        self._kernel, self._outputs, self._mutates, self._backward = kernel, outputs, mutates, backward

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from kernsmith.torch import dynamo

            return dynamo.run_op(self, args)
        return run_op(self, args)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._kernel, self._outputs, self._mutates, self._backward)

    def written(self, count: int) -> Sequence[int]:
        return self._mutates

    def empty(self, args: Sequence[Any]) -> list[Any]:
        made = [allocate(*args) for allocate in self._outputs.values()]
        for position, tensor in zip(self._outputs, made, strict=True):
            if not isinstance(tensor, torch.Tensor) or tensor._base is not None or any(tensor is x for x in args):  # noqa: SLF001
                raise UsageError(f"the function for output {position} must return a new tensor, as torch.empty does")
        return made

    def run(self, args: Sequence[Any]) -> list[Any]:
        """A launch counts a write on each tensor that it may write, which shows any that was not declared."""
        listed, results = list(args), self.empty(args)
        for position, result in zip(self._outputs, results, strict=True):
            listed.insert(position, result)
        declared = {_memory(listed[p]) for p in (*self._outputs, *self._mutates) if p < len(listed)}
        read = [p for p, x in enumerate(listed) if _memory(x) not in (None, *declared) and not x.is_inference()]
        before = _versions(listed, read)
        self._kernel(*listed)
        for position, old, new in zip(read, before, _versions(listed, read), strict=True):
            if old != new:
                raise ArgumentError(
                    f"{self._kernel!r} may write its argument {position}, which the operator only reads: "
                    "declare that parameter const, or list it in outputs or mutates"
                )
        return results

    def joined(self, parts: Sequence[Any]) -> Any:
        return tuple(parts) if len(parts) > 1 else parts[0] if parts else None

    def require_derivative(self, args: Sequence[Any], wanted: Sequence[bool]) -> None:
        if self._backward is None:
            raise ArgumentError(
                f"argument {list(wanted).index(True)} of the operator of {self._kernel!r} needs a gradient, and it "
                "has no backward: give it outputs and a backward, or detach the tensor"
            )

    def kept(self, results: Sequence[Any]) -> Sequence[Any]:
        return results

    def gradients(self, args: Sequence[Any], kept: Any, grads: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
        assert self._backward
        given = self._backward(self.joined([grad.contiguous() for grad in grads]), self.joined(kept), *args)
        found = list(given) if isinstance(given, tuple | list) else [given]
        found += [None] * (len(args) - len(found))
        if len(found) > len(args):
            raise UsageError(f"the backward of {self._kernel!r} gives {len(found)} gradients for {len(args)} arguments")
        for position in (p for p, grad in enumerate(found) if wanted[p] and grad is None):
            raise UsageError(
                f"the backward of {self._kernel!r} gives no gradient for argument {position}, which needs one: "
                "return it, or detach that tensor"
            )
        return [grad if is_wanted else None for grad, is_wanted in zip(found, wanted, strict=True)]

    def batched(self, args: Sequence[Any], has_batch: Sequence[bool], expand: Callable[[Any], Any]) -> None:
        return None


def _memory(arg: Any) -> int | None:
    """Views of one tensor share their count of writes."""
    return arg.untyped_storage().data_ptr() if isinstance(arg, torch.Tensor) else None


def _versions(args: Sequence[Any], positions: Sequence[int]) -> list[int]:
    return [args[position]._version for position in positions]  # noqa: SLF001
