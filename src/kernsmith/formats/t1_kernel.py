"""A T1 problem as a `Kernel`, with its device and what its outputs should be."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernsmith.build import SourceFile
from kernsmith.checking.options import Check
from kernsmith.core.dtypes import Array
from kernsmith.core.expression import Expression
from kernsmith.core.files import read_text
from kernsmith.errors import FormatError, UsageError, hint, shorten
from kernsmith.formats.t1 import errors_naming
from kernsmith.formats.t1_arguments import T1Arguments
from kernsmith.formats.t1_problem import T1Problem
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.geometry import Formula
from kernsmith.kernel.kernel import Kernel
from kernsmith.kernel.source import MAX_BYTES
from kernsmith.kernel.source_spec import Source

_LANGUAGES = ("CUDA", "OpenCL", "C", "C++", "Fortran")
_BLOCK_NAMES, _GRID_NAMES = ([f"{what}_size_{axis}" for axis in "xyz"] for what in ("block", "grid"))


class Checks(NamedTuple):
    """What a T1 file says is right, as the keywords of `ks.tune` that have these names."""

    expect: Any = None
    rtol: dict[Any, float] | None = None
    atol: dict[Any, float] | None = None
    check: Check | None = None


def backend_of(problem: T1Problem) -> str:
    if (backend := problem.language.strip().lower()) not in map(str.lower, _LANGUAGES):
        known = ", ".join(_LANGUAGES)
        raise FormatError(f"{problem.path}: its Language is {shorten(problem.language)}, and kernsmith runs {known}")
    return backend


def kernel_of(problem: T1Problem, arguments: T1Arguments) -> Kernel:
    backend, path = backend_of(problem), problem.require_source()
    with errors_naming(problem.path):
        has_grid = backend in ("cuda", "opencl")
        block = _block(problem) if has_grid else ["1"] * 3
        grid = _grid(problem, block) if has_grid else ["1"] * 3
        # A file with a problem size was written for Kernel Tuner, whose kernels may count on its defines.
        is_kernel_tuners = has_grid and problem.problem_size is not None
        passed = set(arguments.names) if backend != "cuda" else set()  # OpenCL's constant memory is an argument
        return Kernel(
            _with_sizes(path, problem, block, grid) if is_kernel_tuners else path,
            problem.kernel_name,
            backend=backend,
            space=problem.space,
            block=block,
            grid=grid,
            shared_bytes=problem.shared_bytes if backend == "cuda" else None,
            constants={name: data for name, data in arguments.constant.items() if name not in passed},
            defines={"kernel_tuner": 1} if is_kernel_tuners and "kernel_tuner" not in problem.parameters else None,
            options=problem.compiler_options,
            include_dirs=[path.parent] if is_kernel_tuners else [],
        )


def device_of(problem: T1Problem) -> int | str | None:
    if problem.device_name or (problem.device_id is None and problem.platform_id is None):
        return problem.device_name
    if backend_of(problem) != "opencl":
        return problem.device_id
    from kernsmith.backends.opencl import platforms

    return platforms.index_of(problem.platform_id or 0, problem.device_id or 0)


def checks_of(kernel: Kernel, arguments: T1Arguments) -> Checks:
    """Translate the references. As in KTT, a threshold bounds each difference, each relative one, or their sum."""
    rtol, atol, sums = {}, {}, {}
    for position, (expected, method, threshold) in arguments.references.items():
        if threshold is not None and method == "SideBySideRelativeComparison":
            rtol[position] = threshold
        elif threshold is not None:
            rtol[position], atol[position] = 0.0, threshold
            if method == "AbsoluteDifference":
                sums[position] = expected, threshold
    expect = {position: reference.expected for position, reference in arguments.references.items()}
    return Checks(expect or None, rtol, atol, _summing(kernel, arguments, sums) if sums else None)


def _summing(kernel: Kernel, arguments: T1Arguments, sums: Mapping[int, tuple[Array, float]]) -> Check:
    names = kernel.spec().named(Arguments(kernel.name, arguments.values)).names  # the source's, not the file's

    def check(outputs: Mapping[str, Array]) -> None:
        for position, (expected, threshold) in sums.items():
            total = np.abs(outputs[names[position]].astype(np.float64) - expected).sum()
            if total > threshold:
                raise ValueError(f"the differences in {names[position]} sum to {total:.3g}, over {threshold:g}")

    return check


def _block(problem: T1Problem) -> list[str]:
    if problem.local_size:
        return _formulas(problem, problem.local_size, "LocalSize")
    if _BLOCK_NAMES[0] not in problem.parameters:
        raise UsageError(f"it has no LocalSize, and no parameter {_BLOCK_NAMES[0]} to stand for one")
    return [name if name in problem.parameters else "1" for name in _BLOCK_NAMES]


def _grid(problem: T1Problem, block: Sequence[str]) -> list[str]:
    """Give the grid's formulas. Divisors come first: Kernel Tuner reads only those, so GlobalSize is often wrong."""
    if problem.global_size and (problem.problem_size is None or not any(problem.grid_divisors)):
        sizes = _formulas(problem, problem.global_size, "GlobalSize")
        if problem.global_size_type != "OpenCL":
            return sizes
        return [f"ceil_div({size}, {threads})" for size, threads in zip(sizes, block, strict=True)]
    if problem.problem_size is None:
        raise UsageError("it has neither a GlobalSize nor a ProblemSize")
    given = problem.problem_size if isinstance(problem.problem_size, list) else [problem.problem_size]
    sizes = _formulas(problem, [*map(str, given), "1", "1", "1"][:3], "ProblemSize")
    divisors = [
        " * ".join(f"({each})" for each in _formulas(problem, own, f"GridDiv{axis}")) if own else threads
        for axis, own, threads in zip("XYZ", problem.grid_divisors, block, strict=True)
    ]
    return [f"ceil_div({size}, {divisor})" for size, divisor in zip(sizes, divisors, strict=True)]


def _formulas(problem: T1Problem, texts: Sequence[str], key: str) -> list[str]:
    """Check the formulas of the field `key`, and write out `ProblemSize`, a name that a kernel's geometry lacks."""
    if (size := problem.problem_size) is not None:
        written = f"({', '.join(map(str, size))},)" if isinstance(size, list) else f"({size})"
        texts = [re.sub(r"\bProblemSize\b", lambda _: written, text) for text in texts]
    for text in texts:
        for name in (name for name in Expression(text, key).names if name not in problem.parameters):
            raise UsageError(f"its {key} names {name}, which is no parameter{hint(name, problem.parameters)}")
    return list(texts)


def _with_sizes(path: Path, problem: T1Problem, block: Sequence[str], grid: Sequence[str]) -> Source:
    """Give the source, behind a define for each size of the launch that it mentions and that is no parameter."""
    text = read_text(path, MAX_BYTES)
    sizes = zip((*_BLOCK_NAMES, *_GRID_NAMES), (*block, *grid), strict=True)
    wanted = {n: Formula(size, n) for n, size in sizes if n not in problem.parameters and re.search(rf"\b{n}\b", text)}
    if not wanted:
        return path
    marked = SourceFile("", text, str(path)).marked()
    return lambda config: "".join(f"#define {name} {size.count(config)}\n" for name, size in wanted.items()) + marked
