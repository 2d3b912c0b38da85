"""One configuration of a host kernel, as source that can be linked beside the others.

All configurations define the same names, and a linker would refuse that, or keep only one copy of an inline function.
So each gets names of its own: by macros in C, by a namespace in C++, and by editing its words in Fortran. The result is
compiled, and its symbols show whether any name is still shared.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from kernsmith.backends import find_device
from kernsmith.backends.host.compiler import ENTRY, NOTHING, USES_OPENACC, USES_OPENMP
from kernsmith.backends.host.symbols import defined_symbols
from kernsmith.backends.library_headers import compile_with_libraries
from kernsmith.build import Binary, SourceFile, Sources, Unit
from kernsmith.core.digest import digest
from kernsmith.errors import CompileError, UsageError
from kernsmith.export.library.description import HostSource
from kernsmith.export.library.programs import compiled, self_contained

_TOOLS_OWN = re.compile(rf"{ENTRY}\d+|{NOTHING}|_(init|fini|end|edata|_bss_start)|\.gomp_.*|__BLNK__")
_IN_A_MODULE = re.compile(r"_MOD_|^_Q|_mp_")
_FLAT_NAME = re.compile(r'"kernsmith_((?:header|library)_\d+\.h)"')
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*("[^"\n]*"|<[^>\n]*>)')
_MODULE = re.compile(r"(?im)(?:^|;)[ \t]*(?:module|submodule[ \t]*\(.*\))[ \t]*(\w+)[ \t]*(?:[!;]|$)")
#: A C name, a comment that is no directive, a string or a word.
_FORTRAN_TOKEN = re.compile(r"""(?i)(\bname\s*=\s*["'])(\w+)(["'])|!(?!\$).*|"[^"\n]*"|'[^'\n]*'|\b([a-z]\w*)""")
_OPENMP_IN_C = re.compile(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+omp\b|_Pragma[ \t]*\(.*\bomp\b|\bomp\.h|\b_OPENMP\b")
_PACKAGE_OPTIONS = {"OpenMP": "-fopenmp", "OpenACC": "-fopenacc"}


def host_source(kernel: str, language: Literal["c", "c++", "fortran"], unit: Unit, entry: str) -> HostSource:
    """Returns a configuration's source with names of its own. Raises CompileError if it does not compile."""
    target = find_device(language, None).target
    unit, binary = _as_compiled(language, unit, target)
    unit = self_contained(unit, entry)
    tag = digest(kernel, unit.key)[:8]
    names = _PrivateNames(f"{kernel}-{tag}", f"_ks{tag}", [*filter(_is_users, defined_symbols(binary.image))])
    if language == "fortran":
        files, symbol = _in_fortran(names, unit, entry, binary.names[entry])
    else:
        files, symbol = _in_c(names, unit, entry, language), names.getter

    (main, text), *others = files.items()
    headers = tuple(SourceFile(name, each, name) for name, each in others)
    sources = Sources(SourceFile(unit.sources.main.name, text, main), headers)
    try:
        symbols = defined_symbols(compiled(language, Unit(sources, (), unit.options, (symbol,)), target).image)
    except CompileError as error:
        raise UsageError(f"{entry} cannot be exported: with names of its own, it fails with {error.reason}") from error
    for name in (name for name, is_weak in symbols.items() if _is_users(name) and not is_weak):
        if names.suffix not in name:
            raise UsageError(f"{entry} cannot be exported: every configuration would define {name}; make it private")

    code = "\n".join(files.values())
    uses = {"OpenMP": USES_OPENMP, "OpenACC": USES_OPENACC} if language == "fortran" else {"OpenMP": _OPENMP_IN_C}
    packages = [each for each, words in uses.items() if words.search(code)]
    packages += [each for each, option in _PACKAGE_OPTIONS.items() if option in unit.options]
    return HostSource(language, (*files.items(),), symbol, symbol == names.getter, unit.options, (*packages,))


class _PrivateNames:
    """The start of one configuration's file names, the end of its symbols, and the symbols as they were."""

    def __init__(self, stem: str, suffix: str, symbols: Collection[str]) -> None:
        self.stem, self.suffix, self.symbols = stem, suffix, symbols
        self.getter = f"kernsmith_address{suffix}"

    def files(self, unit: Unit, ending: str, main: str, headers: Collection[SourceFile], mark: str) -> dict[str, str]:
        texts = {self.stem + ending: main}
        texts |= {f"{self.stem}-{each.name.removeprefix('kernsmith_')}": each.text for each in headers}
        said = mark.format(f"Written by kernsmith: one configuration of {unit.sources.main.origin}.")
        return {name: f"{said}\n" + _FLAT_NAME.sub(rf'"{self.stem}-\1"', text) for name, text in texts.items()}


def _is_users(symbol: str) -> bool:
    return not _TOOLS_OWN.fullmatch(symbol)


def _as_compiled(language: str, unit: Unit, target: str) -> tuple[Unit, Binary]:
    """Returns the unit with its library headers shielded from its parameters, as far as it needs that."""

    def compile_once(shielded: Unit) -> tuple[Unit, Binary]:
        final = replace(shielded, parameters=frozenset())
        return final, compiled(language, final, target)

    return compile_with_libraries(compile_once, unit)


def _in_c(names: _PrivateNames, unit: Unit, entry: str, language: str) -> dict[str, str]:
    """Returns the files of a C or C++ unit, which end with a function that gives the kernel's address."""
    sources, opening = unit.sources, f"inline namespace kernsmith{names.suffix} {{"

    def with_libraries_outside(file: SourceFile) -> SourceFile:
        def moved(match: re.Match[str]) -> str:
            line = 1 + file.text.count("\n", 0, match.start())
            is_library = match[1] in sources.library_includes
            return f"}}\n{match[0]}\n{opening}\n#line {line}\n" if is_library else match[0]

        is_edited = language == "c++" and not sources.is_library(file.name)
        return replace(file, text=_INCLUDE.sub(moved, file.text)) if is_edited else file

    main, *headers = map(with_libraries_outside, sources.files)
    plain = sorted(name for name in names.symbols if name.isidentifier() and not name.startswith("_Z"))
    getter = f"void (*{names.getter}(void))(void)"
    address = unit.address(entry) if language == "c++" else f"&{entry}"
    lines = [
        *(f"#define {name} {name}{names.suffix}" for name in plain),
        replace(unit, sources=replace(sources, main=main)).text(),
        f'#ifdef __cplusplus\nextern "C"\n#endif\n{getter} {{ return (void (*)(void)){address}; }}',
    ]
    text = "\n".join([opening, *lines, "}"] if language == "c++" else lines) + "\n"
    marked = [replace(each, text=each.marked()) for each in headers]
    return names.files(unit, ".c" if language == "c" else ".cpp", text, marked, "/* {} */")


def _in_fortran(names: _PrivateNames, unit: Unit, entry: str, symbol: str) -> tuple[dict[str, str], str]:
    """Returns the files, and the name that C refers to. `symbol` is the procedure's, as it was compiled."""
    texts = [unit.text(), *(f"{each.text}\n" for each in unit.sources.headers)]
    modules = [name for text in texts for name in _MODULE.findall(text) if name.lower() != "procedure"]
    plain = [name for name in names.symbols if not _IN_A_MODULE.search(name)]
    words = {word.lower() for word in (*modules, *plain, *(name.removesuffix("_") for name in plain))}

    def renamed(match: re.Match[str]) -> str:
        if match[2] in plain:
            return f"{match[1]}{match[2]}{names.suffix}{match[3]}"
        return match[0] + names.suffix * ((match[4] or "").lower() in words)

    main, *others = (_FORTRAN_TOKEN.sub(renamed, text) for text in texts)
    module, _, procedure = entry.rpartition("::")
    if symbol in plain:
        is_external = symbol.endswith("_") and symbol != entry
        symbol = f"{symbol[:-1]}{names.suffix}_" if is_external else symbol + names.suffix
    else:  # each compiler spells a module's procedures in its own way, so Fortran is asked for the address
        symbol, module = names.getter, module or next(each for each in modules if each.lower() in symbol.lower())
        procedure += names.suffix * (procedure.lower() in words)
        lines = [
            f"function {symbol}() bind(c)",
            "use, intrinsic :: iso_c_binding, only: c_funloc, c_funptr",
            f"use {module}{names.suffix}, only: kernsmith_entry => {procedure}",
            f"type(c_funptr) :: {symbol}",
            f"{symbol} = c_funloc(kernsmith_entry)",
            "end function",
        ]
        main += "".join(f"      {line}\n" for line in lines)  # valid in both source forms
    headers = [replace(each, text=text) for each, text in zip(unit.sources.headers, others, strict=True)]
    return names.files(unit, "." + unit.sources.main.name.rpartition(".")[2], main, headers, "! {}"), symbol
