"""All that an exported library knows of a kernel.

A *formula* is the text of an expression over variables. Each argument that is a number or a size has one, and
`Argument.low_bits` names another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from kernsmith.backends.plan import Operand
from kernsmith.core.dtypes import DType
from kernsmith.core.values import Config

Formula3: TypeAlias = tuple[str, str, str]
ONES: Formula3 = ("1", "1", "1")
#: The formula for what Python could not compute, such as a division by zero.
UNDEFINED = "(1 // 0)"


@dataclass(frozen=True)
class Argument:
    """An argument of the kernel, or a size of one of its arrays, which C cannot read from a pointer."""

    name: str
    variable: str
    #: "bytes" is a struct or the like, which the caller passes by address. It does not pass what is "built in".
    kind: Literal["array", "number", "bytes", "built in", "size"]
    #: Of the value, or of an array's elements; None for an array of anything but plain numbers.
    dtype: DType | None = None
    is_const: bool = False
    #: Whether Fortran takes it as a scalar, by its address.
    by_reference: bool = False

    @property
    def low_bits(self) -> str:
        """The variable that has an address or an integer modulo 64, which a double might not hold whole."""
        return f"{self.variable}_low"


@dataclass(frozen=True)
class Cubin:
    """A CUDA kernel for one target, with the contents of its `__constant__` variables."""

    target: str
    image: bytes = field(repr=False)
    entry: str
    constants: tuple[tuple[str, bytes], ...] = ()


@dataclass(frozen=True)
class OpenCLSource:
    """An OpenCL kernel as one text, with its build options."""

    text: str = field(repr=False)
    entry: str
    options: str


@dataclass(frozen=True)
class HostSource:
    """A host function, in files that define no name which another configuration's do."""

    language: Literal["c", "c++", "fortran"]
    #: Each name and text. The first is compiled, and includes the others.
    files: tuple[tuple[str, str], ...] = field(repr=False)
    #: The C name of the function, or else of one that returns its address.
    symbol: str
    returns_address: bool
    options: tuple[str, ...]
    #: The CMake packages that it needs: OpenMP, OpenACC.
    packages: tuple[str, ...]


Program: TypeAlias = Cubin | OpenCLSource | HostSource


@dataclass(frozen=True)
class LocalBytes:
    """OpenCL local memory, of the size that a formula gives."""

    formula: str


@dataclass(frozen=True)
class Step:
    """One launch. The positions in its operands are those of the kernel's own arguments, and then of workspaces."""

    program: Program
    operands: tuple[Operand | LocalBytes, ...]
    grid: Formula3 = ONES
    block: Formula3 = ONES
    cluster: Formula3 = ONES
    shared_bytes: str = "0"
    pdl: bool = False
    cooperative: bool = False


@dataclass(frozen=True)
class Condition:
    """Holds if any of its formulas is true. `otherwise` ends the sentence "the configuration cannot run, since"."""

    formulas: tuple[str, ...]
    otherwise: str


@dataclass(frozen=True)
class ExportedBuild:
    """A configuration as it is built for one target, and for the arguments that meet some conditions."""

    steps: tuple[Step, ...]
    conditions: tuple[Condition, ...] = ()
    #: The bytes of each.
    workspaces: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExportedConfig:
    """A configuration that the library may choose. The first of its variants that suits a call is run."""

    config: Config
    variants: Sequence[ExportedBuild]


@dataclass(frozen=True)
class KeyColumn:
    """A part of the key. If it has `labels`, its formula gives the index of one."""

    name: str
    formula: str
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Row:
    """A tuned choice."""

    device: str
    architecture: str
    columns: Mapping[str, float | str]
    has_other_dtypes: bool
    option: int


@dataclass(frozen=True)
class LearnedModel:
    """A model's C++ header, the name of its struct, the columns that it reads, and the option for each of its own."""

    header: str
    struct: str
    features: Sequence[str]
    options: Sequence[int | None]


@dataclass(frozen=True)
class Apart:
    """Two arrays that must not overlap: the second's address must not lie between these bounds from the first's."""

    first: int
    second: int
    below: int = -1
    above: int = 1


@dataclass(frozen=True)
class CapturedArgument:
    """One of the kernel's own arguments in a capture."""

    #: The fields of its object in the header that are the same for every launch.
    entry: Mapping[str, Any]
    item_bytes: int = 0
    is_written: bool = False
    #: Formulas for the elements of its memory, and for its lengths; None where the library must find out.
    count: str | None = None
    shape: Sequence[str | None] = ()
    #: Formulas, in bytes; none if its elements are packed.
    strides: Sequence[str] = ()

    @property
    def is_array(self) -> bool:
        return bool(self.shape) or self.count is not None


@dataclass(frozen=True)
class Capturing:
    """What a library writes under `KERNSMITH_CAPTURE`."""

    #: The start of a file's name, and the fields of its header that are the same for every launch.
    stem: str
    header: Mapping[str, Any]
    arguments: Sequence[CapturedArgument]
    #: Why nothing can be captured, if that is so.
    refusal: str = ""


@dataclass(frozen=True)
class ExportedKernel:
    """One `NAME_launch`."""

    name: str
    #: The name that it shares with the same kernel on other dtypes.
    family: str
    driver: Literal["host", "opencl", "cuda"]
    arguments: Sequence[Argument]
    options: Sequence[ExportedConfig]
    capture: Capturing
    key: Sequence[KeyColumn] = ()
    #: Of two that are equally near, the earlier is taken.
    rows: Sequence[Row] = ()
    model: LearnedModel | None = None
    #: The options to try, in order, where no choice suits.
    substitutes: Sequence[int] = ()
    #: Whether a key with no choice of its own is an error, unless the model answers for it.
    needs_exact_key: bool = False
    apart: Sequence[Apart] = ()
    #: Lines for the header, on what the caller must pass.
    notes: Sequence[str] = ()
