"""A unit as a library holds it: a cubin, one OpenCL text, or host source. Each is compiled first, where it can be."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from kernsmith.backends import find_device, get_backend
from kernsmith.backends.plan import Constant
from kernsmith.build import Binary, SourceFile, Unit
from kernsmith.cache import BinaryCache
from kernsmith.errors import CompileError, DeviceError, UsageError
from kernsmith.export.library.description import Cubin, OpenCLSource

_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*"(kernsmith_header_\d+\.h)".*')
_ONCE = re.compile(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+once\b.*")
_MOST_CHARACTERS = 16 << 20


def compiled(backend: str, unit: Unit, target: str) -> Binary:
    return BinaryCache().build(get_backend(backend).compiler(), unit, target)


def compiled_for(backend: str, unit: Unit, targets: Sequence[str]) -> list[tuple[str, Binary]]:
    """Returns a binary for each target that the unit compiles for. Raises CompileError if there is none."""
    binaries, errors = [], []
    for target in targets:
        try:
            binaries.append((target, compiled(backend, unit, target)))
        except CompileError as error:
            if error.transient:
                raise
            errors.append(error)
    if not binaries:
        raise errors[0]
    return binaries


def cubin_of(binary: Binary, target: str, entry: str, constants: Sequence[Constant] = ()) -> Cubin:
    if textures := [each.symbol for each in constants if type(each) is not Constant]:
        raise UsageError(f"{entry} cannot be exported: {textures[0]} is a texture")
    named = tuple((binary.names[each.symbol], each.data) for each in constants)
    return Cubin(target, binary.image, binary.names[entry], named)


def opencl_source(unit: Unit, entry: str, device: int | str | None = None) -> OpenCLSource:
    """Returns a unit as one text. Raises CompileError if a device is present, and it does not compile for that."""
    portable = self_contained(unit, entry)
    with contextlib.suppress(DeviceError):
        compiled("opencl", unit, find_device("opencl", device).target)
    headers = {header.name: header for header in portable.sources.headers}

    def inlined(text: str, within: frozenset[str]) -> str:
        def header(match: re.Match[str]) -> str:
            if (name := match[1]) in within:  # where its guard would leave nothing of it
                return ""
            body, once = _ONCE.subn("", inlined(headers[name].text, within | {name}))
            guard = name.replace(".", "_")
            return f"#ifndef {guard}\n#define {guard}\n{body}\n#endif" if once else body

        if len(text := _INCLUDE.sub(header, text)) > _MOST_CHARACTERS:
            raise UsageError(f"{entry} cannot be exported: with its headers written out, its source is too long")
        return text

    return OpenCLSource(inlined(portable.text(), frozenset()), entry, " ".join(unit.options))


def self_contained(unit: Unit, entry: str) -> Unit:
    """Returns a unit that names no path of this machine, or refuses one that needs other files than its own."""
    sources = unit.sources
    if sources.salt:
        raise UsageError(
            f"{entry} cannot be exported as source, since only a compiler can tell which headers it includes: "
            "name each in an #include line, and none by a macro, an option or __has_include"
        )
    if sources.reads_files:
        files = ", ".join(path.name for path, _ in sources.input_files) or "other files"
        raise UsageError(f"{entry} cannot be exported as source, since it is built with {files}: include their source")

    def renamed(file: SourceFile) -> SourceFile:
        return replace(file, origin=re.sub(r"[^\w.+-]", "_", PurePath(file.origin).name.strip("<>"), flags=re.ASCII))

    return replace(
        unit, sources=replace(sources, main=renamed(sources.main), headers=(*map(renamed, sources.headers),))
    )
