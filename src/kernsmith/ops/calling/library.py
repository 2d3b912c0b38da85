"""An op's kernels as one `NAME_launch`, for `export_library`.

An op is planned in Python for its arrays' very sizes and strides. So a library holds finished plans, each for the
arrays of one kernel, and takes as further arguments the sizes in which those differ.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

import numpy as np

from kernsmith.arrays import ALIGNMENT
from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Launch, Operand, Pointer, Value
from kernsmith.core import dtypes
from kernsmith.core.values import Config, show
from kernsmith.errors import UsageError
from kernsmith.export.library.description import (
    Apart,
    Argument,
    CapturedArgument,
    Condition,
    ExportedBuild,
    ExportedConfig,
    ExportedKernel,
    Formula3,
    KeyColumn,
    Step,
)
from kernsmith.export.library.interface import checked_name, is_number, library_name
from kernsmith.export.library.programs import compiled, cubin_of, opencl_source
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.capturing.file import NotCapturable, encode_dtype
from kernsmith.kernel.launch.prepared import clashing_distances
from kernsmith.kernel.spec import KernelSpec, Planned
from kernsmith.select.choice import Key, columns
from kernsmith.select.library.capturing import captured_value, capturing
from kernsmith.select.library.exportable import ExportRequest
from kernsmith.select.library.tracing import formula_of


@dataclass(frozen=True)
class ChosenCall:
    """One call of an op on one device, with its schedule."""

    spec: KernelSpec
    arguments: Arguments
    device: DeviceInfo
    config: Config
    #: As in tuned files.
    key: Key
    #: See `OpSpec.where_zero`.
    where_zero: tuple[str, KernelSpec, Arguments] | None


def exported_op(calls: Sequence[ChosenCall], request: ExportRequest) -> ExportedKernel:
    first = calls[0]
    name = library_name(first.spec.name) if request.name is None else checked_name(request.name)
    _check_request(name, calls, request)
    plans = [call.spec.plan(call.config, call.arguments) for call in calls]
    own, *others = (
        _arguments(name, call.arguments, each, call.device) for call, each in zip(calls, plans, strict=True)
    )
    if any(each != own for each in others) or len({call.device.backend for call in calls}) > 1:
        _refuse(name, "its kernels differ in their arguments, dtypes or backend; export each under a name of its own")

    sizes = [_sizes(call, planned) for call, planned in zip(calls, plans, strict=True)]
    differing = [
        each for each in dict.fromkeys(n for known in sizes for n in known) if len({k.get(each) for k in sizes}) > 1
    ]
    further = [Argument(each, f"s{index}", "size", np.dtype(np.int64)) for index, each in enumerate(differing)]
    options, notes, tests, seen = [], [], [], set[object]()
    for call, planned, known in zip(calls, plans, sizes, strict=True):
        values = {each.name: known.get(each.name, 1) for each in further}
        if (identity := (show(values), call.device.architecture)) in seen:
            _refuse(name, "two of its kernels have the same sizes; export each under a name of its own")
        seen.add(identity)
        test = " and ".join(f"{each.variable} == {values[each.name]}" for each in further)
        tests.append(test)
        is_planned = [Condition((test,), f"it was planned for {show(values)}")] * bool(further)
        options.append(
            ExportedConfig(call.config, _variants(call, planned, own, (*is_planned, *_alignments(call, own))))
        )
        notes += [f"For {show(values)}:" if further else "It takes only such arrays:", *_layouts(call, planned)]
    driver: Literal["cuda", "opencl"] = "cuda" if first.device.backend == "cuda" else "opencl"
    key, apart = _key(calls, tests), _apart(calls, plans)
    capture = capturing(first.spec, own, key, {}, lambda: _captured(calls, tests, own))
    indices = range(len(options))
    return ExportedKernel(
        name, name, driver, [*own, *further], options, capture, key, substitutes=indices, apart=apart, notes=notes
    )


def _by_call(tests: Sequence[str], values: Iterable[float]) -> str:
    """Returns a formula for the value of the first call whose test is true."""
    *earlier, (_, last) = zip(tests, map(formula_of, values), strict=True)
    return "".join(f"{value} if {test} else " for test, value in earlier if value != last) + last


def _key(calls: Sequence[ChosenCall], tests: Sequence[str]) -> list[KeyColumn]:
    """Only a capture needs it, since the sizes alone choose among the plans."""
    keys, key = [columns(call.key) for call in calls], []
    for name in (name for name in keys[0] if all(name in each for each in keys)):
        labels = [*dict.fromkeys(value for each in keys if isinstance(value := each[name], str))]
        numbers = (labels.index(value) if isinstance(value := each[name], str) else value for each in keys)
        key.append(KeyColumn(name, _by_call(tests, numbers), labels))
    return key


def _captured(
    calls: Sequence[ChosenCall], tests: Sequence[str], own: Sequence[Argument]
) -> tuple[dict[str, Any], list[CapturedArgument]]:
    kernel, *others = (call.spec.captured(None) for call in calls)
    if any(each != kernel for each in others):
        raise NotCapturable("its kernels compute different things; export each under a name of its own")

    def argument(position: int, each: Argument) -> CapturedArgument:
        if each.kind != "array":
            return captured_value(each, calls[0].arguments.values[position])
        views = [call.arguments.views[position] for call in calls]
        if any(min(view.strides, default=0) < 0 or view.spec.ndim != views[0].spec.ndim for view in views):
            raise NotCapturable(f"{each.name} has a negative stride, or differs in rank between its kernels")
        dtype = views[0].spec.dtype
        count = _by_call(tests, ((view.stop - view.start) // dtype.itemsize for view in views))
        shape = [_by_call(tests, axis) for axis in zip(*(view.spec.shape for view in views), strict=True)]
        strides = [_by_call(tests, axis) for axis in zip(*(view.strides for view in views), strict=True)]
        entry = {"name": each.name, "dtype": encode_dtype(dtype)}
        return CapturedArgument(entry, dtype.itemsize, not each.is_const, count, shape, strides)

    return kernel, [argument(*each) for each in enumerate(own)]


def _check_request(name: str, calls: Sequence[ChosenCall], request: ExportRequest) -> None:
    decided = dict.fromkeys(("args", "sizes", "grid"), "the op's `kernel`") | {"default": "schedule="}
    for keyword, instead in decided.items():
        if getattr(request, keyword) is not None:
            _refuse(name, f"an op's export takes no {keyword}; use {instead}")
    for arch in {each.removesuffix("a") for each in request.arch or ()} - {call.device.architecture for call in calls}:
        _refuse(name, f"an op is planned for its own device, and none of these kernels was made on {arch}")


def _arguments(name: str, arguments: Arguments, planned: Planned, device: DeviceInfo) -> list[Argument]:
    plan, views = planned.plan, arguments.views
    if plan.is_empty:
        _refuse(name, "its arrays are empty")
    if not planned.follows_signature:
        _refuse(name, "its result interleaves with an input, which holds only at these very addresses")
    if device.backend == "opencl" and any(view.start != view.address for view in views.values()):
        _refuse(name, "an array has a negative stride, and so cannot start at its OpenCL buffer's start")
    operands = (operand for launch in plan.launches for operand in launch.operands)
    scalars = {each.argument: each.dtype for each in operands if isinstance(each, Value)}

    def argument(position: int, own: str) -> Argument:
        if position in views:
            return Argument(own, f"a{position}", "array", views[position].spec.dtype, position not in plan.written)
        if (dtype := scalars.get(position)) is None:
            return Argument(own, f"a{position}", "built in")
        return Argument(own, f"a{position}", "number" if is_number(dtype) else "bytes", dtype)

    return [argument(*each) for each in enumerate(planned.names)]


def _sizes(call: ChosenCall, planned: Planned) -> dict[str, int]:
    """Returns the sizes that the op itself names, such as m, n and k, or else the axes of its first array."""
    own = {n: v for n, v in planned.scope.items() if type(v) is int and n not in (*planned.names, *call.config)}
    position, view = min(call.arguments.views.items(), key=lambda item: item[0])
    return own or {f"{planned.names[position]}_{axis}": size for axis, size in enumerate(view.spec.shape)}


def _alignments(call: ChosenCall, arguments: Sequence[Argument]) -> Iterator[Condition]:
    for position, view in call.arguments.views.items():
        array, alignment = arguments[position], math.gcd(view.address, ALIGNMENT)
        yield Condition((f"{array.low_bits} % {alignment} == 0",), f"{array.name} is not aligned to {alignment} bytes")


def _layouts(call: ChosenCall, planned: Planned) -> Iterator[str]:
    for position, view in call.arguments.views.items():
        strides = [stride // view.spec.dtype.itemsize for stride in view.strides]
        layout = "row-major" if view.contiguous else f"with strides of {strides} elements"
        yield f"  {planned.names[position]}: {dtypes.label(view.spec.dtype)} {list(view.spec.shape)}, {layout}"


def _variants(
    call: ChosenCall, planned: Planned, own: Sequence[Argument], conditions: tuple[Condition, ...]
) -> list[ExportedBuild]:
    """Returns the plan, and after it any other that Python would make where a number is 0."""
    by_name = {each.name: each for each in own}
    if call.where_zero is None or (number := by_name[call.where_zero[0]]).kind != "number":
        return [_variant(call, planned, own, conditions)]
    _, spec, arguments = call.where_zero
    shorter = spec.plan(call.config, arguments)
    if any(each.dtype != by_name[each.name].dtype for each in _arguments(spec.name, arguments, shorter, call.device)):
        _refuse(spec.name, f"its numbers have other types where {number.name} is 0; pass NumPy scalars")
    is_other = Condition((f"{number.variable} != 0",), f"{number.name} is 0")
    is_zero = Condition((f"{number.variable} == 0",), f"{number.name} is not 0")
    return [_variant(call, planned, own, (*conditions, is_other)), _variant(call, shorter, own, (*conditions, is_zero))]


def _variant(
    call: ChosenCall, planned: Planned, own: Sequence[Argument], conditions: tuple[Condition, ...]
) -> ExportedBuild:
    """The plan may take only some of the function's arguments."""
    plan, first, names = planned.plan, len(planned.names), [each.name for each in own]
    workspaces = tuple(str(plan.workspaces[first + index]) for index in range(len(plan.workspaces)))
    positions = [*map(names.index, planned.names), *range(len(own), len(own) + len(workspaces))]

    def moved(operand: Operand) -> Operand:
        if isinstance(operand, Pointer | Value) and operand.argument is not None:
            return replace(operand, argument=positions[operand.argument])
        return operand

    launches = (replace(each, operands=(*map(moved, each.operands),)) for each in plan.launches if 0 not in each.grid)
    return ExportedBuild(tuple(_step(each, call.device) for each in launches), conditions, workspaces)


def _step(launch: Launch, device: DeviceInfo) -> Step:
    def formulas(x: int, y: int, z: int) -> Formula3:
        return str(x), str(y), str(z)

    program = (
        cubin_of(compiled("cuda", launch.unit, device.target), device.target, launch.entry, launch.constants)
        if device.backend == "cuda"
        else opencl_source(launch.unit, launch.entry, device.index)
    )
    grid, block, cluster = (formulas(*each) for each in (launch.grid, launch.block, launch.cluster))
    return Step(
        program, launch.operands, grid, block, cluster, str(launch.shared_bytes), launch.pdl, launch.cooperative
    )


def _apart(calls: Sequence[ChosenCall], plans: Sequence[Planned]) -> list[Apart]:
    """Returns the distances at which two arrays overlap under every one of the plans."""
    pairs: dict[tuple[int, int], Apart] = {}
    for views, planned in zip((call.arguments.views for call in calls), plans, strict=True):
        for first, second in planned.apart:
            above, below = clashing_distances(views[first], views[second])
            known = pairs.setdefault((first, second), Apart(first, second, below, above))
            pairs[first, second] = replace(known, below=max(below, known.below), above=min(above, known.above))
    return [*pairs.values()]


def _refuse(name: str, cause: str) -> NoReturn:
    raise UsageError(f"{name} cannot be exported: {cause}")
