"""The registered operators, and the way to them through autocast, `torch.func` and autograd.

Each op has two: `kernsmith::NAME` gives new tensors, and `kernsmith::NAME_out` writes those that it is given. Both take
the call's tensors, its numbers, a `pattern` that says how those interleave, and the function as text. A call that
PyTorch only differentiates goes round the dispatcher, which would cost more than the launch.
"""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from kernsmith.arrays.torch_adapter import has_tangent, is_traced
from kernsmith.errors import ArgumentError
from kernsmith.ops.gemm.function import Product
from kernsmith.torch.encoding import decode, encode
from kernsmith.torch.incoming import on_plain_tensors

_NAMES = ("matmul", "transpose", "copy", "add", "box_filter", "spmv", "kernel")
_WITHOUT_STRIDES = ("spmv", "kernel")  # these take only contiguous tensors
_ARGUMENTS = "Tensor[] tensors, Scalar[]? numbers, str pattern, str function"  # torch.export saves no empty list
_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
_AS_THEY_ARE = (torch.Tensor, np.generic)
_AUTOCAST = (torch.float32, torch.float16, torch.bfloat16)
_private = torch._C  # noqa: SLF001


class TorchOperator:
    """An `OpFunction` in PyTorch's terms."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def written(self, count: int) -> Sequence[int]:
        """The positions, among this many arguments, of those that it writes."""
        return range(count - self.function.writes, count)

    def empty(self, args: Sequence[Any]) -> list[Any]:
        """Tensors like those that running it would give."""
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        like = next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0])
        return [
            like.new_empty(spec.shape, dtype=getattr(torch, spec.dtype.name)) for spec in self.function.results(args)
        ]

    def forward(self, args: Sequence[Any], wanted: Sequence[bool]) -> tuple[Sequence[Any], Sequence[Any]]:
        """Its results, and the tensors to keep for `gradients`."""
        if isinstance(self.function, Product) and (both := self.function.keeping_slope(args, wanted)):
            result, slope = _launch(TorchOperator(both), args)
            return [result], [slope]
        results = _launch(self, args)
        return results, self.kept(results)

    @property
    def reads_arguments(self) -> bool:
        """Whether `gradients` needs the arguments' values. The other ops are linear, so their shapes and types do."""
        return isinstance(self.function, Product)

    def kept(self, results: Sequence[Any]) -> Sequence[Any]:
        """Those of its results that `gradients` needs."""
        return ()

    def gradients(self, args: Sequence[Any], kept: Any, grads: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
        """PyTorch's gradient of a complex tensor is the conjugate of its cotangent."""
        slope = () if torch.is_grad_enabled() else kept  # a second derivative cannot pass through a stored slope
        given = [_conjugate(grad.contiguous() if self.function.name in _WITHOUT_STRIDES else grad) for grad in grads]
        found = self.function.cotangents(args, self.function.joined(given), wanted, *slope)
        pairs = zip(found, args, strict=True)
        return [None if grad is None else _conjugate(_beside(grad, arg)) for grad, arg in pairs]


def _conjugate(tensor: Any) -> Any:
    return tensor.conj().resolve_conj() if tensor.is_complex() else tensor


def _beside(tensor: Any, other: Any) -> Any:
    return tensor if tensor.device == other.device else tensor.to(other.device)


def _operator_of(function: Any) -> TorchOperator:
    return function if isinstance(function, TorchOperator) else TorchOperator(function)


def run_op(function: Any, args: Sequence[Any]) -> Any:
    """The result of an op's call that the adapter has intercepted."""
    return function.joined(apply(function, args))


def apply(function: Any, args: Sequence[Any]) -> Sequence[Any]:
    """The tensors that a function gives, by the way that PyTorch's state asks for."""
    operator, args = _operator_of(function), as_tensors(args)
    if isinstance(function, Product) and _private._is_any_autocast_enabled():  # noqa: SLF001
        for position in function.lowered():
            args[position] = _autocast(args[position])
    if not _private._are_functorch_transforms_active():  # noqa: SLF001
        if is_traced(torch, args):
            return _dispatch(operator, args)
        return _recorded(operator, args) if _needs_gradient(args) else operator.function.run(args)
    if _private._functorch.peek_interpreter_stack().key() == _private._functorch.TransformType.Functionalize:  # noqa: SLF001
        return _dispatch(operator, args)
    if _needs_gradient(args):
        _require_derivative(operator, args)
    if operator.written(len(args)):
        raise ArgumentError(f"{function.name} cannot write a tensor under torch.vmap or torch.func: take its result")
    return _Transformed.apply(operator, *args)  # type: ignore[no-any-return]


def as_tensors(args: Sequence[Any]) -> list[Any]:
    """Makes tensors of other libraries' arrays, which share their memory."""
    return [arg if isinstance(arg, _AS_THEY_ARE) or not hasattr(arg, "shape") else torch.as_tensor(arg) for arg in args]


def _autocast(arg: Any) -> Any:
    if isinstance(arg, torch.Tensor) and arg.dtype in _AUTOCAST and torch.is_autocast_enabled(kind := arg.device.type):
        return arg.to(torch.get_autocast_dtype(kind))
    return arg


def _needs_gradient(args: Sequence[Any]) -> bool:
    is_required = any(isinstance(arg, torch.Tensor) and arg.requires_grad for arg in args)
    return (is_required and torch.is_grad_enabled()) or has_tangent(forward_ad, *args)


def _require_derivative(operator: TorchOperator, args: Sequence[Any]) -> None:
    """Raises ArgumentError if autograd cannot record a call that `_needs_gradient`."""
    if has_tangent(forward_ad, *args):
        raise _no_forward_mode(operator)
    operator.function.require_derivative(args, [isinstance(arg, torch.Tensor) and arg.requires_grad for arg in args])


def _recorded(operator: TorchOperator, args: Sequence[Any]) -> Sequence[Any]:
    """Runs it with a record for autograd.

    A graph that was traced below autograd has the products that also store their slopes, and may be differentiated too.
    """
    if isinstance(function := operator.function, Product) and function.gives_slope:
        return [_recorded(TorchOperator(part), args)[0] for part in function.parts()]
    _require_derivative(operator, args)
    return _Differentiated.apply(operator, *args)  # type: ignore[no-any-return]


def _no_forward_mode(operator: TorchOperator) -> ArgumentError:
    return ArgumentError(f"{operator.function.name} has no forward-mode derivative: use backward, vjp or jacrev")


def _launch(operator: TorchOperator, args: Sequence[Any]) -> Sequence[Any]:
    """Runs it with no record for autograd: at once, or through the dispatcher if something is tracing."""
    return _dispatch(operator, args) if is_traced(torch, args) else operator.function.run(args)


def _dispatch(operator: TorchOperator, args: Sequence[Any]) -> Sequence[Any]:
    """Calls the registered operator."""
    function, written = operator.function, operator.written(len(args))
    outs, *rest = packed(function.name, args, written)
    if not written:
        return getattr(torch.ops.kernsmith, function.name).default(*rest, encode(function))  # type: ignore[no-any-return]
    getattr(torch.ops.kernsmith, f"{function.name}_out").default(outs, *rest, encode(function))
    return []


def packed(name: str, args: Sequence[Any], written: Sequence[int] = ()) -> tuple[list[Any], list[Any], Any, str]:
    """The tensors that are written, the other tensors, the numbers, and a letter for each argument: o, t, n or -."""
    lists: dict[str, list[Any]] = {"o": [], "t": [], "n": [], "-": []}
    pattern = ""
    for position, arg in enumerate(args):
        arg = arg.item() if isinstance(arg, np.generic) else arg
        if isinstance(arg, torch.Tensor):
            letter = "o" if position in written else "t"
        elif arg is None or isinstance(arg, _NUMBERS):
            letter = "-" if arg is None else "n"
        else:
            raise ArgumentError(f"argument {position} of {name} is a {type(arg).__name__}, not a tensor or a number")
        lists[letter].append(arg)
        pattern += letter
    return lists["o"], lists["t"], lists["n"] or None, pattern


def unpacked(outs: Sequence[Any], tensors: Sequence[Any], numbers: Sequence[Any], pattern: str) -> list[Any]:
    sources = {"o": iter(outs), "t": iter(tensors), "n": iter(numbers or ())}
    return [None if letter == "-" else next(sources[letter]) for letter in pattern]


def _save(ctx: Any, operator: TorchOperator, args: Sequence[Any], kept: Sequence[Any]) -> None:
    if not operator.reads_arguments:
        args = [SimpleNamespace(shape=arg.shape, dtype=arg.dtype, device=arg.device) for arg in args]
    ctx.operator, ctx.others = operator, [None if isinstance(arg, torch.Tensor) else arg for arg in args]
    tensors = [arg if isinstance(arg, torch.Tensor) else None for arg in args]
    ctx.save_for_backward(*tensors, *kept)


def _backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
    saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
    args = [other if tensor is None else tensor for tensor, other in zip(saved, ctx.others, strict=False)]
    return None, *on_plain_tensors(lambda plain: ctx.operator.gradients(args, saved[len(args) :], plain, wanted), grads)


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    """Records a call for autograd. It has no `setup_context`, with which each call would take far longer."""

    @staticmethod
    def forward(ctx: Any, operator: TorchOperator, *args: Any) -> tuple[Any, ...]:
        results, kept = operator.forward(args, ctx.needs_input_grad[1:])
        _save(ctx, operator, args, kept)
        return tuple(results)

    backward = staticmethod(_backward)


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    """The same, in the form that `torch.func` needs."""

    @staticmethod
    def forward(operator: TorchOperator, *args: Any) -> tuple[Any, ...]:
        return tuple(_launch(operator, args))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        if any(wanted := ctx.needs_input_grad[1:]):
            inputs[0].function.require_derivative(inputs[1:], wanted)
        _save(ctx, inputs[0], inputs[1:], inputs[0].kept(output))

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> None:
        raise _no_forward_mode(ctx.operator)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], operator: TorchOperator, *args: Any) -> tuple[Any, Any]:
        results = _mapped(operator, args, axes[1:], info.batch_size)
        return tuple(results), (0,) * len(results)


def _mapped(operator: TorchOperator, args: Sequence[Any], axes: Sequence[int | None], size: int) -> list[Any]:
    """The results for a batch, along their first axes: of one call if the function has a rule, and else of a loop."""
    function, has_batch = operator.function, [axis is not None for axis in axes]
    moved = [arg if axis is None else arg.movedim(axis, 0) for arg, axis in zip(args, axes, strict=True)]
    if (result := function.batched(moved, has_batch, lambda tensor: tensor.expand(size, *tensor.shape))) is not None:
        return list(result) if isinstance(result, tuple) else [result]

    def members(pick: Callable[..., Any]) -> list[Any]:
        return [pick(arg) if flag else arg for arg, flag in zip(moved, has_batch, strict=True)]

    if not size:
        return [x.new_empty((0, *x.shape)) for x in operator.empty(members(lambda x: x.new_empty(x.shape[1:])))]
    each = [apply(function, members(lambda x, i=index: x[i].contiguous())) for index in range(size)]
    return [torch.stack(parts) for parts in zip(*each, strict=True)]


def _run(outs: Sequence[Any], tensors: Sequence[Any], numbers: Sequence[Any], pattern: str, function: str) -> Any:
    return decode(function).run(unpacked(outs, tensors, numbers, pattern))


def _run_out(*given: Any) -> None:
    _run(*given)


def _fake(tensors: Sequence[Any], numbers: Sequence[Any], pattern: str, function: str) -> list[Any]:
    return _operator_of(decode(function)).empty(unpacked((), tensors, numbers, pattern))


def _autograd(op: Any, tensors: Sequence[Any], numbers: Sequence[Any], pattern: str, function: str) -> Any:
    if _needs_gradient(tensors):
        return list(_recorded(_operator_of(decode(function)), unpacked((), tensors, numbers, pattern)))
    with _private._AutoDispatchBelowAutograd():  # noqa: SLF001
        return op(tensors, numbers, pattern, function)


def _autograd_out(op: Any, outs: Any, tensors: Any, numbers: Any, pattern: str, function: str) -> None:
    if _needs_gradient(args := unpacked(outs, tensors, numbers, pattern)):
        _require_derivative(_operator_of(decode(function)), args)
    torch.autograd.graph.increment_version(outs)  # of fake tensors too, which no launch sees
    with _private._AutoDispatchBelowAutograd():  # noqa: SLF001
        op(outs, tensors, numbers, pattern, function)


def _vmap(info: Any, axes: Any, tensors: Any, numbers: Any, pattern: str, function: str) -> tuple[Any, Any]:
    args, own = unpacked((), tensors, numbers, pattern), unpacked((), axes[0], [None] * len(pattern), pattern)
    results = _mapped(_operator_of(decode(function)), args, own, info.batch_size)
    return results, [0] * len(results)


def _register() -> Any:
    library = torch.library.Library("kernsmith", "DEF")
    for name in _NAMES:
        tags = (
            torch.Tag.pt2_compliant_tag,
            torch.Tag.needs_exact_strides if name in _WITHOUT_STRIDES else torch.Tag.flexible_layout,
        )
        library.define(f"{name}({_ARGUMENTS}) -> Tensor[]", tags=tags)
        library.define(f"{name}_out(Tensor(a!)[] outs, {_ARGUMENTS}) -> ()", tags=tags)
        kernels: dict[str, tuple[Callable[..., Any], ...]] = {
            name: (functools.partial(_run, ()), _fake, _autograd),
            f"{name}_out": (_run_out, lambda *given: None, _autograd_out),
        }
        for own, (run, fake, autograd) in kernels.items():
            op = getattr(torch.ops.kernsmith, own).default
            library.impl(own, run, "CompositeExplicitAutograd")
            library.impl(own, functools.partial(autograd, op), "Autograd")
            torch.library.register_fake(op, fake, lib=library)
        torch.library.register_vmap(f"kernsmith::{name}", _vmap, lib=library)
    return library


_library = _register()  # the operators last as long as this does
