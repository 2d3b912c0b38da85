"""A kernel's programs, steps and variants as the C tables that `templates/library/types.c` describes."""

import json
from collections.abc import Iterable

from kernsmith.backends.plan import Null, Offset, Operand, Pointer, TensorMap, Value
from kernsmith.core.values import encode_config
from kernsmith.errors import UsageError
from kernsmith.export import c_text
from kernsmith.export.c_text import LONGEST_STRING
from kernsmith.export.library.c_formulas import FormulaWriter
from kernsmith.export.library.description import (
    Cubin,
    ExportedBuild,
    ExportedKernel,
    LocalBytes,
    OpenCLSource,
    Program,
    Step,
)

_MOST_EXTENT, _MOST_BYTES = 2**32 - 1, 2**53
_BYTES_PER_LINE = 32


class Tables:
    """Writes the tables, and a `case` of `ks_plan` for each variant."""

    def __init__(self, kernel: ExportedKernel, formulas: FormulaWriter) -> None:
        self._kernel, self._formulas = kernel, formulas
        self._data: dict[tuple[str, str], str] = {}  # the name of each array, by its type and its contents
        self._steps: list[str] = []
        self._variants: list[str] = []
        self._options: list[str] = []
        self.programs: dict[Program, int] = {}
        self.plans: list[str] = []
        self.most_sizes = 0
        for index, option in enumerate(kernel.options):
            config = c_text.string(json.dumps(encode_config(option.config)))
            self._options.append(braced(config, len(self._variants), len(option.variants)))
            for variant in option.variants:
                self._add_variant(variant, index)

    def text(self) -> str:
        programs = [self._program(each) for each in self.programs if isinstance(each, Cubin | OpenCLSource)]
        tables = {"ks_step": self._steps, "ks_variant": self._variants, "ks_option": self._options}
        tables |= {"ks_program": programs} if programs else {}
        data = (f"static const {kind} {name}[] {contents};" for (kind, contents), name in self._data.items())
        return "\n".join([*data, *(array(kind, f"{kind}s", rows) for kind, rows in tables.items())])

    def _add_variant(self, variant: ExportedBuild, option: int) -> None:
        sizes: list[str] = []
        first_step = len(self._steps)
        for step in variant.steps:
            self._add_step(step, sizes)
        self._variants.append(braced(option, first_step, len(variant.steps), len(sizes), len(variant.workspaces)))
        sizes += [self._size(each, 0, _MOST_BYTES) for each in variant.workspaces]
        tests = (
            f"if (!({self._formulas.truth(each)}) || !ks_ok) return {c_text.string(each.otherwise)};"
            for each in variant.conditions
        )
        lines = [*tests, *(f"ks_sizes[{index}] = {size};" for index, size in enumerate(sizes)), "break;"]
        self.plans.append("\n      ".join([f"    case {len(self.plans)}:", *lines]))
        self.most_sizes = max(self.most_sizes, len(sizes))

    def _add_step(self, step: Step, sizes: list[str]) -> None:
        program, geometry = self.programs.setdefault(step.program, len(self.programs)), len(sizes)
        sizes += [self._size(each, 0, _MOST_EXTENT) for each in step.grid]
        sizes += [self._size(each, 1, _MOST_EXTENT) for each in (*step.block, *step.cluster)]
        sizes.append(self._size(step.shared_bytes, 0, _MOST_EXTENT))
        operands = [self._operand(each, sizes) for each in step.operands]
        listed = self._array("ks_operand", operands) if operands else 0
        self._steps.append(braced(program, geometry, int(step.pdl), int(step.cooperative), len(operands), listed))

    def _size(self, formula: str, least: int, most: int) -> str:
        if formula.isdecimal() and least <= int(formula) <= most:
            return formula
        return f"ks_whole({self._formulas.number(formula)}, {least}, {most}.0, &ks_ok)"

    def _operand(self, operand: Operand | LocalBytes, sizes: list[str]) -> str:
        match operand:
            case LocalBytes(formula):
                sizes.append(self._size(formula, 1, _MOST_EXTENT))
                return braced("KS_LOCAL", len(sizes) - 1, 0, 0)
            case TensorMap():
                lists = (braced(*each or [0]) for each in (operand.extents, operand.strides, operand.box))
                described = braced(len(operand.extents), operand.data_type, operand.swizzle_bytes, *lists)
                return braced("KS_TENSOR_MAP", operand.argument, 0, self._array("ks_tensor_map", [described]))
            case Pointer(argument) if type(operand) is Pointer:
                return braced("KS_ARGUMENT", argument, "sizeof(void *)", 0)
            case Value(data, _, None):
                return braced("KS_FIXED", 0, len(data), self._bytes(data))
            case Value(data, _, argument):
                return braced("KS_ARGUMENT", argument, len(data), 0)
            case Null() | Offset():
                return braced("KS_FIXED", 0, 8, self._bytes(bytes(8)))
        raise UsageError(f"{self._kernel.name} cannot be exported: a library cannot pass a {type(operand).__name__}")

    def _program(self, program: Cubin | OpenCLSource) -> str:
        entry = c_text.string(program.entry)
        if isinstance(program, OpenCLSource):
            lines = program.text.encode(errors="surrogateescape").splitlines(keepends=True)
            pieces = [line[at : at + LONGEST_STRING] for line in lines for at in range(0, len(line), LONGEST_STRING)]
            code = self._array("char *const", map(c_text.string, pieces))
            return braced(entry, 0, c_text.string(program.options), code, len(pieces), 0)
        constants = [braced(c_text.string(name), self._bytes(data), len(data)) for name, data in program.constants]
        listed = self._array("ks_constant", constants) if constants else 0
        return braced(entry, c_text.string(program.target), 0, self._bytes(program.image), len(constants), listed)

    def _bytes(self, data: bytes) -> str:
        starts = range(0, len(data) or 1, _BYTES_PER_LINE)
        lines = (",".join(map(str, data[at : at + _BYTES_PER_LINE] or [0])) for at in starts)
        return self._array("unsigned char", lines, "__attribute__((aligned(64))) ")

    def _array(self, kind: str, rows: Iterable[str], attributes: str = "") -> str:
        """Returns the name of an array with these contents, which all who ask for it share."""
        return self._data.setdefault((kind, f"{attributes}= {_listed(rows)}"), f"ks_data_{len(self._data)}")


def braced(*fields: object) -> str:
    return f"{{{', '.join(map(str, fields))}}}"


def array(kind: str, name: str, rows: Iterable[str]) -> str:
    return f"static const {kind} {name}[] = {_listed(rows)};"


def _listed(rows: Iterable[str]) -> str:
    return "".join(["{\n", *(f"    {row},\n" for row in rows), "}"])
