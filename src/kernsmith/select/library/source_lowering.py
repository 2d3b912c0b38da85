"""The lowering of a user's own source, in CUDA, OpenCL or a host language."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import Any, NoReturn

import numpy as np

from kernsmith.arrays import ArraySpec
from kernsmith.backends.cuda.cubin import parameter_sizes
from kernsmith.backends.plan import Launch, Operand, Plan, Pointer, Value
from kernsmith.build import Unit
from kernsmith.core import dtypes
from kernsmith.core.dtypes import DType
from kernsmith.core.values import Config, show
from kernsmith.errors import ArgumentError, CompileError, LaunchError, UsageError
from kernsmith.export.library.description import Apart, Argument, ExportedBuild, LocalBytes, Program, Step
from kernsmith.export.library.host_sources import host_source
from kernsmith.export.library.interface import is_number
from kernsmith.export.library.programs import compiled_for, cubin_of, opencl_source
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.capturing.tables import ConfigTable
from kernsmith.kernel.geometry import Formula
from kernsmith.kernel.shape_kinds import SizeClasses, shape_kind
from kernsmith.kernel.signature import Signature
from kernsmith.kernel.source_spec import SourceSpec
from kernsmith.kernel.spec import Planned
from kernsmith.kernel.syntax.declarations import Parameter
from kernsmith.select.library.lowering import Lowering, LoweringContext, Requirements, Symbols

_IS_RESULT = re.compile(r"intent\s*\(\s*(in\s*)?out", re.IGNORECASE)


class SourceLowering(Lowering):
    def __init__(self, spec: SourceSpec, context: LoweringContext) -> None:
        self._spec, self._context = spec, context
        self._example = context.examples[0] if context.examples else None
        self._dtypes = [dtypes.named(each) if each and each.isidentifier() else None for each in context.dtypes or ()]
        self._kinds = None
        if self._example:
            self._dtypes = [each.dtype if isinstance(each, ArraySpec) else None for each in self._example]
            self._kinds = [*map(type, context.args or self._example)]
        parameters = self._first_parameters()
        self._arguments = [self._argument(position, each) for position, each in enumerate(parameters)]
        self._elements = [
            (self._dtypes[position] if self._dtypes else None) or each.type.dtype
            for position, each in enumerate(parameters)
        ]
        self.symbols = Symbols(spec.name, self._arguments, self._elements)
        arrays = [(position, parameters[position].type) for position in self.symbols.arrays]
        self.apart = [
            Apart(first, second)
            for (first, one), (second, other) in combinations(arrays, 2)
            if (one.restrict or other.restrict) and not (one.const and other.const)
        ]

    def requirements(self, config: Config) -> Requirements:
        values = self._spec.defines | config
        conditions = tuple(self.symbols.requirement(each, values) for each in self._spec.requires)
        return Requirements(conditions, self.symbols.sizes("grid", self._spec.geometry.grid, values))

    def variants(self, config: Config) -> list[ExportedBuild]:
        spec, values, needs = self._spec, self._spec.defines | config, self.requirements(config)
        unit, signature = self._specialised(config)
        if [self._argument(*each) for each in enumerate(signature.parameters or ())] != self._arguments:
            self._refuse(f"under {show(config)} its parameters have other types than under other configurations")
        operands = tuple(self._operand(position, values) for position in range(len(self._arguments)))
        block = self.symbols.sizes("block", spec.geometry.block, values)
        cluster = self.symbols.sizes("cluster", spec.cluster, values)
        shared_bytes = self.symbols.sizes("shared_bytes", spec.geometry.shared_bytes, values)[0]
        steps = (
            Step(each, operands, needs.grid, block, cluster, shared_bytes)
            for each in self._programs(unit, signature.entry, operands)
        )
        return [ExportedBuild((step,), needs.conditions) for step in steps]

    def size_classes(self, config: Config) -> SizeClasses:
        unit, signature = self._specialised(config)
        block = self.symbols.sizes("block", self._spec.geometry.block, self._spec.defines | config)
        x, y, z = (int(each) if each.isdecimal() else 1 for each in block)
        plan = Plan((Launch(unit, signature.entry, (), block=(x, y, z)),))
        arrays = [np.empty(0, self._elements[position] or np.uint8) for position in self.symbols.arrays]
        return shape_kind(self._spec, config, Planned(plan, (), {}), Arguments(self._spec.name, arrays)).classes

    def captured(self) -> dict[str, Any]:
        spec, symbols, kernel = self._spec, self.symbols, self._spec.captured(None)
        table, functions = kernel["table"], [each for each in spec.requires if callable(each)]
        formulas = {role: f for role, f in (spec.geometry._asdict() | {"cluster": spec.cluster}).items() if f.functions}
        scopes = [spec.defines | config for config in ConfigTable(kernel).space] if formulas or functions else []
        for role, formula in formulas.items():
            traced = [symbols.sizes(role, formula, scope)[: 1 if role == "shared_bytes" else 3] for scope in scopes]
            table[role] = [[*map(symbols.as_expression, sizes)] for sizes in traced]
        if functions:
            conditions = [[symbols.requirement(each, scope).formulas[0] for each in functions] for scope in scopes]
            table["suits"] = [symbols.as_expression(" and ".join(each)) for each in conditions]
        return kernel

    def built_in(self, position: int) -> Any:
        return Arguments(self._spec.name, self._context.args).values[position] if self._context.args else None

    def _specialised(self, config: Config) -> tuple[Unit, Signature]:
        return self._spec.specialise(config, self._dtypes, self._kinds)

    def _first_parameters(self) -> Sequence[Parameter]:
        errors = []
        for config in chain(self._context.configs, self._spec.space.examples()):
            try:
                parameters = self._specialised(config)[1].parameters
            except (UsageError, CompileError) as error:
                errors.append(error)
                continue
            if parameters is None:
                self._refuse("its declaration cannot be read; write its parameters out, with no macro from a library")
            if self._dtypes and len(parameters) != len(self._dtypes):
                raise ArgumentError(f"{self._spec.name} takes {len(parameters)} arguments, not {len(self._dtypes)}")
            return parameters
        if self._dtypes or not isinstance(errors[0], UsageError):
            raise errors[0]
        self._spec.fingerprint(next(self._spec.space.examples()))  # which raises if the source cannot be read at all
        raise UsageError(f"{self._spec.name} cannot be exported: {errors[0]}; or pass example arguments, as args=")

    def _argument(self, position: int, parameter: Parameter) -> Argument:
        ctype, name, variable = parameter.type, parameter.name, f"a{position}"
        given = self._example[position] if self._example else None
        if ctype.opaque:
            self._refuse(f"{name} is an {ctype.opaque}, and a library passes only buffers and values")
        if ctype.local:
            return Argument(name, variable, "built in")
        is_scalar = ctype.by_reference and not ctype.pointer  # of Fortran, where one may be a result
        is_given_array = bool(self._context.dtypes and self._context.dtypes[position])
        is_result = is_scalar and not ctype.const and (is_given_array or _IS_RESULT.search(parameter.declared))
        if ctype.pointer or is_result or (ctype.dtype is None and is_given_array):
            is_plain = ctype.lanes == 1 and not (ctype.is_char or ctype.indirect)
            return Argument(name, variable, "array", ctype.dtype if is_plain else None, ctype.const, is_scalar)
        dtype: DType | None = given.dtype if ctype.dtype is None and isinstance(given, np.generic) else ctype.dtype
        if dtype is None:
            self._refuse(f"the type of {name} ({parameter.declared}) is unknown; pass args= with a NumPy scalar for it")
        dtype = np.dtype([("lanes", dtype, (ctype.lanes,))]) if ctype.lanes > 1 else dtype
        return Argument(name, variable, "number" if is_number(dtype) else "bytes", dtype, ctype.const, is_scalar)

    def _operand(self, position: int, values: Config) -> Operand | LocalBytes:
        argument = self._arguments[position]
        if argument.kind == "array":
            return Pointer(position, not argument.is_const)
        if argument.dtype is not None:
            return Value(bytes(argument.dtype.itemsize), argument.dtype, position)
        if not hasattr(given := self.built_in(position), "nbytes"):
            self._refuse(f"nothing tells the size of {argument.name}; pass args= with a ks.LocalMemory for it")
        size = Formula(given.nbytes, "local memory")
        return LocalBytes(self.symbols.sizes(f"local memory {argument.name}", size, values)[0])

    def _programs(self, unit: Unit, entry: str, operands: Sequence[Operand | LocalBytes]) -> Iterator[Program]:
        """Yields one for each target that it compiles for, and raises CompileError if there is none."""
        backend, context = self._spec.backend, self._context
        match backend:
            case "c" | "c++" | "fortran":
                yield host_source(context.name, backend, unit, entry)
            case "opencl":
                yield opencl_source(unit, entry, context.device)
            case _:
                for target, binary in compiled_for(backend, unit, context.targets):
                    given = [len(each.data) if isinstance(each, Value) else 8 for each in operands]
                    if (declared := parameter_sizes(binary.image, binary.names[entry])) != given:
                        raise LaunchError(f"the parameters of {entry} have {declared} bytes, not {given}")
                    yield cubin_of(binary, target, entry, self._spec.constants)

    def _refuse(self, cause: str) -> NoReturn:
        raise UsageError(f"{self._spec.name} cannot be exported: {cause}")
