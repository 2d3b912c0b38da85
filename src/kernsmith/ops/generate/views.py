"""Prints a field as the C functions through which every kernel reads and writes it. For a view called `a`:

a_Place              an offset for each source
a_batch(i), ...      the place of one index of a group; a_sum adds places
a_Raw, a_fetch       a vector of neighbours from each source, as stored
a_value(raw, i)      the field's function of the i-th of those
a_store              for a result: a vector of sums, through the function, to its sinks

Where there are several members, as in a stack of operands or of sums, their vectors follow one another.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernsmith.arrays import ALIGNMENT
from kernsmith.core.dtypes import DType
from kernsmith.ops.generate.fields import Coordinate, Extents, Field, Labels, Scalar, Source, TableSource, Tensor, runs
from kernsmith.ops.generate.program import Program
from kernsmith.ops.trace.c_code import I32, I64, CodeBuilder, Kind, Lookup


def widest_vector(lead: Tensor | None, sources: Sequence[Source], along: Labels, extents: Extents, most: int) -> int:
    """The most neighbours that one aligned access to `lead` takes, and that are neighbours in every source."""
    if lead is None or not along or lead.strides.get(along[0]) != 1:
        return 1
    per_element = lead.blocks.get(along[0], 1)
    width = min(most, max(_alignment(lead, along, extents) // lead.kind.itemsize, 1) * (per_element & -per_element))
    for source in (lead, *sources):
        first, *others = runs(source, along, extents)
        if others or (first.stride and isinstance(source, Tensor) and not source.padded):
            width = math.gcd(width, first.extent)
        if width % first.block:  # a vector lies within a block, or is made of whole ones
            width = math.gcd(width, first.block)
    return width


def _alignment(tensor: Tensor, along: Labels, extents: Extents) -> int:
    """The alignment of the start of every contiguous line, in bytes."""
    line = runs(tensor, along, extents)[0].labels if along else ()
    steps = (stride * tensor.kind.itemsize for label, stride in tensor.strides.items() if label not in line)
    return math.gcd(tensor.alignment, ALIGNMENT, *steps)


def print_places(
    program: Program, name: str, sources: Sequence[Source], groups: Mapping[str, Labels], extents: Extents
) -> None:
    count = max(len(sources), 1)
    program.add("", f"typedef struct {{ Index at[{count}]; }} {name}_Place;")
    sums = (f"x.at[{number}] += y.at[{number}];" for number in range(count))
    program.function(f"{name}_Place {name}_sum({name}_Place x, {name}_Place y)", *sums, "return x;")
    for group, labels in groups.items():
        statements = [f"{name}_Place place = {{{{0}}}};"]
        for number, source in enumerate(sources):
            statements += _walk(program, f"{name}{number}_{group}", f"place.at[{number}]", source, labels, extents)
        program.function(f"{name}_Place {name}_{group}(PARAMETERS, Index i)", *statements, "return place;")


def _walk(program: Program, stem: str, target: str, source: Source, labels: Labels, extents: Extents) -> list[str]:
    """The statements that add the offset of index `i` to `target`, one run at a time."""
    found, rest, statements = runs(source, labels, extents), "i", []
    for number, run in enumerate(found):
        own, name = rest, f"{stem}{number}"
        if number < len(found) - 1:
            statements.append(f"const Index {name} = {program.quotient(rest, f'{name}_extent', run.extent)};")
            own, rest = f"({rest} - {name} * sizes.{name}_extent)", name
        if run.stride:
            step = "" if run.stride == 1 else f" * {program.size(f'{name}_stride', run.stride)}"
            own = own if run.block == 1 else program.quotient(own, f"{name}_block", run.block)
            statements.append(f"{target} += {own}{step};")
    return statements


def _one_of(values: Any, position: int) -> Any:
    return values[position] if isinstance(values, tuple) else values


def selecting(number: str, values: Sequence[str]) -> list[str]:
    """The statements that return the value of that number, which the compiler knows once it has unrolled the loops."""
    return [*(f"if ({number} == {n}) return {value};" for n, value in enumerate(values[:-1])), f"return {values[-1]};"]


@dataclass(frozen=True)
class View:
    name: str
    field: Field
    groups: Mapping[str, Labels]
    along: str  # the group in which vectors lie
    vector: int
    extents: Extents
    real: DType

    def print_reader(self, program: Program, element: Kind) -> None:
        self._print_fetch(program, ())
        name, members = self.name, self.field.members
        program.add(f"typedef {element.c_type} {name}_Element;")
        program.define(**{f"{name}_MEMBERS": len(members)})
        for member in range(len(members)):
            code = CodeBuilder(self.real)
            value = _one_of(self.field.compute(*self._values(program, code)), member)
            head = f"{name}_Element {name}_member{member}(PARAMETERS, const {name}_Raw* raw, int i)"
            program.formula(head, code, value, element)
        values = [
            f"{name}_member{member}(ARGUMENTS, raw, i - {member * self.vector})" for member in range(len(members))
        ]
        head = f"{name}_Element {name}_value(PARAMETERS, const {name}_Raw* raw, int i)"
        program.function(head, *selecting(f"i / {self.vector}", values))

        plain = [each.plain for each in members if each.plain and self._is_copied_whole(each.plain, element)]
        program.define(**{f"{name}_PLAIN": len(plain) == len(members)})
        if len(plain) == len(members):
            addresses = [f"{self._pointer(program, each)} + place.at[{number}]" for number, each in enumerate(plain)]
            head = f"GLOBAL const {name}_Element* {name}_address(PARAMETERS, {name}_Place place, int member)"
            program.function(head, *selecting("member", addresses))

    def print_writer(self, program: Program, total: Kind, sinks: Sequence[Tensor], members: int = 1) -> None:
        """Prints the functions that pass sums through the field's function, and store its first values in `sinks`."""
        self._print_fetch(program, sinks)
        name, computing, storing = self.name, [], []
        for output, sink in enumerate(sinks):
            self.print_output(program, output, sink.kind, total, members)
            number, values = len(self.field.sources) + output, f"values{output}"
            computing.append(f"{name}_Packet{number} {values};")
            computing.append(self._each(f"{values}.at[i] = {name}_output{output}(ARGUMENTS, raw, i, sums);"))
            storing.append(self._access(program, number, sink, values, written=True))
        head = f"void {name}_store(PARAMETERS, {name}_Place place, const {name}_Raw* raw, const Sum* sums)"
        program.function(head, *computing, *storing)

    def print_output(self, program: Program, output: int, kind: Kind, total: Kind, members: int) -> None:
        """Prints the function that gives one of the field's values for the i-th of a vector of sums."""
        code, name = CodeBuilder(self.real), self.name
        sums = [code.load(f"sums[i + {member * self.vector}]", total) for member in range(members)]
        value = _one_of(self.field.compute(*sums, *self._values(program, code)), output)
        head = f"{kind.c_type} {name}_output{output}(PARAMETERS, const {name}_Raw* raw, int i, const Sum* sums)"
        program.formula(head, code, value, kind)

    def print_prefetch(self, program: Program) -> None:
        """Prints a function that prefetches whole matrices into L2, and rows and columns such as a bias into L1."""
        wanted = (
            f'asm volatile("prefetch.global.L{level} [%0];" ::"l"({self._pointer(program, source)} + place.at[{n}]));'
            for n, source in enumerate(self.field.sources)
            if isinstance(source, Tensor)
            if (level := sum(bool(source.strides.keys() & self.groups[group]) for group in ("row", "column")))
        )
        program.function(f"void {self.name}_prefetch(PARAMETERS, {self.name}_Place place)", *wanted)

    def _print_fetch(self, program: Program, sinks: Sequence[Tensor]) -> None:
        name, sources = self.name, self.field.sources
        program.define(**{f"{name}_VECTOR": self.vector})
        print_places(program, name, (*sources, *sinks), self.groups, self.extents)
        members, statements = [], []
        for number, source in enumerate((*sources, *sinks)):
            if isinstance(source, Tensor):
                count, alignment = self._packet(source)
                element = source.kind.c_type
                if number < len(sources) and self._is_in_words(source):
                    element, count = "u32", count * source.kind.itemsize // 4
                program.add(f"typedef PACKET({element}, {count}, {alignment}) {name}_Packet{number};")
                if number < len(sources):
                    members.append(f"{name}_Packet{number} x{number};")
                    statements.append(self._access(program, number, source, f"raw.x{number}"))
            elif isinstance(source, Coordinate):
                members.append(f"Index x{number};")
                statements.append(f"raw.x{number} = place.at[{number}];")
        program.add(f"typedef struct {{ {' '.join(members) or 'u8 nothing;'} }} {name}_Raw;")
        head = f"{name}_Raw {name}_fetch(PARAMETERS, {name}_Place place)"
        program.function(head, f"{name}_Raw raw{'' if members else ' = {0}'};", *statements, "return raw;")

    def _packet(self, tensor: Tensor) -> tuple[int, int]:
        """How many elements a fetch takes, and how they are aligned."""
        step, size = self._step(tensor), tensor.kind.itemsize
        count = self.vector // self._block(tensor) if step else 1
        line = _alignment(tensor, self.groups[self.along] if step == 1 else (), self.extents)
        return count, math.gcd(line, size * (count if step == 1 else 1))

    def _is_copied_whole(self, tensor: Tensor, element: Kind) -> bool:
        """Whether a vector's elements lie in the tensor just as they are, and are aligned as a whole."""
        return tensor.kind == element and self._packet(tensor)[1] == min(self.vector * element.itemsize, ALIGNMENT)

    def _is_in_words(self, tensor: Tensor) -> bool:
        """Whether narrow elements are held in 32-bit words, lest the compiler give each a register."""
        return tensor.kind.itemsize < 4 <= self._packet(tensor)[1]

    def _step(self, source: Source) -> int:
        """The stride from one element of a fetch to the next; 0 if one element serves the whole vector."""
        along = self.groups[self.along]
        return source.strides.get(along[0], 0) if along and self.vector > self._block(source) else 0

    def _block(self, source: Source) -> int:
        along = self.groups[self.along]
        return source.blocks.get(along[0], 1) if along and isinstance(source, Tensor) else 1

    def _step_text(self, number: int, source: Source) -> str:
        return (
            str(step) if (step := self._step(source)) in (0, 1) else f"sizes.{self.name}{number}_{self.along}0_stride"
        )

    def _access(self, program: Program, number: int, tensor: Tensor, packet: str, written: bool = False) -> str:
        address = f"{self._pointer(program, tensor, written)} + place.at[{number}]"
        if is_whole := self._step(tensor) in (0, 1):
            memory = f"*(GLOBAL {'' if written else 'const '}{self.name}_Packet{number}*)({address})"
        else:
            memory, packet = f"({address})[i * {self._step_text(number, tensor)}]", f"{packet}.at[i]"
        statement = f"{memory} = {packet};" if written else f"{packet} = {memory};"
        return statement if is_whole else self._each(statement, self._packet(tensor)[0])

    def _each(self, statement: str, count: int = 0) -> str:
        return f"UNROLL for (int i = 0; i < {count or self.vector}; ++i) {statement}"

    @staticmethod
    def _pointer(program: Program, tensor: Tensor, written: bool = False) -> str:
        return program.pointer(tensor.argument, tensor.kind.c_type, written)

    def _values(self, program: Program, code: CodeBuilder) -> list[Any]:
        values = []
        for number, source in enumerate(self.field.sources):
            i = "i" if (block := self._block(source)) == 1 else f"i / {block}"
            match source:
                case Tensor() if self._is_in_words(source):
                    size = source.kind.itemsize
                    word = f"raw->x{number}.at[{i} / {4 // size}] >> {i} % {4 // size} * {8 * size}"
                    values.append(code.load(f"({source.kind.c_type})({word})", source.kind))
                case Tensor():
                    values.append(code.load(f"raw->x{number}.at[{i if self._step(source) else 0}]", source.kind))
                case Coordinate() if source.period:
                    is_known = self._step(source) == 1 and self.vector % source.period == 0  # at compile time
                    offset = "i" if is_known else f"(raw->x{number} + i * {self._step_text(number, source)})"
                    values.append(code.load(f"(i32)({offset} & {source.period - 1})", Kind(I32)))
                case Coordinate():
                    values.append(
                        code.load(f"(i64)(raw->x{number} + i * {self._step_text(number, source)})", Kind(I64))
                    )
                case Scalar():
                    values.append(code.load(program.scalar(source), Kind(source.dtype)))
                case TableSource():
                    pointer = program.pointer(source.argument, Kind.of(source.dtype).c_type)
                    length, stride = (
                        program.size(f"table{source.argument}_{n}", getattr(source, n)) for n in ("size", "stride")
                    )
                    values.append(Lookup(code, pointer, source.dtype, length, stride))
        return values
