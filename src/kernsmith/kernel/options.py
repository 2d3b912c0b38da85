"""Compiler options, with those that kernsmith must understand taken out."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernsmith.errors import UsageError

_INCLUDE_FLAGS = ("-I", "-isystem", "-iquote", "--include-path")
_DEFINE_FLAGS = ("-D", "--define-macro")
_FORCING_FLAGS = ("-include", "--pre-include", "-imacros")
_PATH_VARIABLES = {"c": ("CPATH", "C_INCLUDE_PATH"), "c++": ("CPATH", "CPLUS_INCLUDE_PATH")}


@dataclass(frozen=True)
class Options:
    include_dirs: tuple[Path, ...]
    defines: dict[str, str]
    rest: tuple[str, ...]

    @property
    def force_includes(self) -> bool:
        return any(option.startswith(_FORCING_FLAGS) for option in self.rest)


def parse_options(options: str | Iterable[str], include_dirs: Iterable[str | Path], language: str) -> Options:
    """Header directories are searched when the source is read, and defines may shape its signature."""
    directories: list[str | Path] = [include_dirs] if isinstance(include_dirs, str | Path) else list(include_dirs)
    defines, rest = {}, []
    words = iter(shlex.split(options) if isinstance(options, str) else options)
    for word in words:
        flag = next((flag for flag in (*_INCLUDE_FLAGS, *_DEFINE_FLAGS) if word.startswith(flag)), None)
        if flag is None:
            rest.append(word)
        elif not (value := word.removeprefix(flag).lstrip("= ") or next(words, "")):
            raise UsageError(f"the option {flag} needs a value")
        elif flag in _INCLUDE_FLAGS:
            directories.append(value)
        else:
            name, equals, text = value.partition("=")
            defines[name] = text if equals else "1"
    for variable in _PATH_VARIABLES.get(language, ()):
        directories += filter(None, os.environ.get(variable, "").split(os.pathsep))
    return Options(tuple(Path(each).absolute() for each in directories), defines, tuple(rest))
