"""On Hopper a kernel may start before the last one ends, so it must touch no global memory until it has waited."""

import re
import subprocess

import numpy as np
import pytest
import scipy.sparse
from products import gpu, kernel_for

from kernsmith import ops
from kernsmith.kernel.arguments import Arguments
from kernsmith.ops.generate.program import Program
from kernsmith.ops.memory.box import BoxFilter
from kernsmith.ops.memory.kernel import MemorySpec
from kernsmith.ops.memory.maps import Add, Transpose
from kernsmith.ops.sparse.formats import FORMATS, SpmvSpec
from kernsmith.ops.sparse.matrix import Matrix

HOPPER = gpu("sm_90")
WAIT = "ACQBULK"  # griddepcontrol.wait
ACCESSES = {"LD", "ST", "LDG", "STG", "LDGSTS", "ATOM", "ATOMG", "RED", "REDG", "UTMALDG", "UTMASTG"}


@pytest.fixture
def sass(nvrtc, tmp_path):
    """Gives a unit's instructions by address, through the disassembler that comes with Triton."""
    tool = pytest.importorskip("triton").knobs.nvidia.nvdisasm.path

    def disassemble(unit):
        (cubin := tmp_path / "kernel.cubin").write_bytes(nvrtc.compile(unit, HOPPER.target).image)
        text = subprocess.check_output([tool, "--print-code", cubin], text=True)
        labels = dict(re.findall(r"(\S+):\n(?=(?:\S+:\n)*\s*/\*(\w+)\*/)", text))
        text = re.sub(r"`\((\S+)\)", lambda match: f"-> {labels[match[1]]}" if match[1] in labels else "", text)
        return {int(address, 16): line for address, line in re.findall(r"/\*(\w{4,})\*/\s+(.*?)\s*;", text)}

    return disassemble


def opcode(line):
    return re.match(r"(?:@\S+ )?(\w+)", line)[1]


def accesses_before_the_wait(instructions):
    """The accesses that some path from the kernel's entry reaches with no wait on it."""
    reached, ahead = set(), [0]
    while ahead:
        if (address := ahead.pop()) in reached or (line := instructions[address]) == WAIT:
            continue
        reached.add(address)
        assert opcode(line) not in ("BRX", "JMX"), "an indirect branch cannot be followed"
        if opcode(line) in ("BRA", "CALL"):
            ahead.append(int(line.rpartition("-> ")[2], 16))
        if not re.fullmatch(r"EXIT|BPT.TRAP.*|RET.*|BRA -> \w+", line):
            ahead.append(address + 16)
    return [instructions[each] for each in sorted(reached) if opcode(instructions[each]) in ACCESSES]


def test_the_compiler_takes_no_value_from_before_the_wait(sass, tmp_path):
    """Through a restrict pointer, it would otherwise use the first load of each element for the second too."""
    (file := tmp_path / "twice.cl").write_text("""KERNEL kernsmith_twice(KERNEL_PARAMETERS) {
      const f32 early = the_x[0] * the_y[0];
      AWAIT_INPUTS();
      the_y[1] = early + the_x[0] + the_y[0];
    }""")
    program = Program(HOPPER, (), ("x", "y"), wide=False)
    program.sizes(n=1)
    program.pointer(0, "f32")
    program.pointer(1, "f32", written=True)
    lines = list(sass(program.launch(file, 1, 32, 0).unit).values())
    late = [line.split()[0] for line in lines[lines.index(WAIT) :] if opcode(line) == "LDG"]
    assert sorted(late) == ["LDG.E", "LDG.E.CONSTANT"]


def units():
    a, vector = np.empty((512, 512), np.float32), np.ones(512)
    for operation in (Transpose(None), Add(), BoxFilter(3, "inside"), BoxFilter(31, "inside")):
        spec = MemorySpec(operation, [*(a for _ in operation.inputs), a.copy()], HOPPER)
        yield from spec.units(spec.default, ())
    matrix = Matrix(scipy.sparse.identity(512))
    for format in FORMATS.values():
        arguments = Arguments("spmv", [*format.pack(matrix), vector, vector.copy()])
        yield from SpmvSpec(format, HOPPER).units_for(format.scheduled({}), arguments)
    half = np.empty((512, 512), np.float16)
    spec = kernel_for("sm_90", ops.Gemm(epilogue=lambda x, bias: x + bias), half, half, half[0], out=half.copy()).spec()
    for loop in spec.loops:
        for splits in (1, 2) if loop == "dot" else (1, 2, 0):
            yield from spec.units(spec.checked_config({"LOOP": loop, "SPLIT_K": splits}, "the test"), ())
    spec = kernel_for("sm_90", ops.Gemm(), half[:8], ops.quantize(np.ones_like(half), "int4"), out=half[8:16]).spec()
    for loop in ("unpack", "unpack_wgmma"):
        yield from spec.units(spec.checked_config({"LOOP": loop}, "the test"), ())
    spec = kernel_for("sm_90", ops.Gemm(emulate=True), a, a, out=a.copy()).spec()
    yield from spec.units(spec.checked_config({"LOOP": "wgmma"}, "the test"), ())


@pytest.mark.system
def test_no_kernel_touches_global_memory_before_it_waits(sass):
    for unit in units():
        instructions = sass(unit)
        assert ACCESSES & {*map(opcode, instructions.values())}
        assert not accesses_before_the_wait(instructions), unit.symbols
        assert accesses_before_the_wait({at: "NOP" if line == WAIT else line for at, line in instructions.items()})
