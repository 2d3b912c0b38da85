"""Finds the file of `cache=`, and tells whether it is for this kernel, this device and these parameters."""

import contextlib
import itertools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernsmith.compat.entries import Entry, typed
from kernsmith.core.json_file import to_json_data
from kernsmith.errors import UsageError, warn
from kernsmith.formats import cache_layout
from kernsmith.formats.cache_file import Cache, CacheWriter, as_cache, read_cache_file

#: The field of our entries that says what was measured, and under which check. Kernel Tuner passes it on unread.
STAMP = "kernsmith_key"
_CALLABLE = "callable"


def path_of(cache: Any) -> Path:
    """Returns the cache's path. It gets the suffix ".json", unless only a file without that exists."""
    if not isinstance(cache, str | os.PathLike):
        raise UsageError(f"cache is a file's name, not {cache!r:.60}")
    name = os.path.expanduser(cache)
    with_suffix = Path(name.removesuffix(".json") + ".json")
    return (Path(name) if os.path.isfile(name) and not with_suffix.exists() else with_suffix).absolute()


def header_for(kernel_name: str, problem_size: Any, tune_params: Mapping[str, Any], objective: Any) -> dict[str, Any]:
    return {
        "kernel_name": kernel_name,
        "problem_size": _CALLABLE if callable(problem_size) else to_json_data(problem_size),
        "tune_params_keys": list(tune_params),
        "tune_params": tune_params,
        "objective": objective,
    }


def recorded(path: Path) -> Cache:
    """Reads a cache, with its failures as objects. Kernel Tuner's own entries keep every field that it would show."""
    document = cache_layout.read_document(path)
    cache, stored = as_cache(path, document), document["cache"]
    whole = {key: unstamped(e) if STAMP in e else typed(stored[key] | e) for key, e in cache.entries.items()}
    return Cache(cache.header, whole)


def unstamped(entry: Mapping[str, Any]) -> Entry:
    return typed({name: value for name, value in entry.items() if name != STAMP})


def for_simulation(cache: Any) -> Cache:
    if not (cache and (path := path_of(cache)).exists()):
        raise UsageError(
            "simulation_mode needs a cache" + (f", and there is no file {path_of(cache)}" if cache else "=")
        )
    return recorded(path)


def for_tuning(
    path: Path, header: Mapping[str, Any], disagreement: Callable[[Mapping[str, Entry]], str]
) -> CacheWriter:
    """Opens a cache to add to it.

    The file is renamed if it is for another problem size, or if `disagreement` finds one among Kernel Tuner's entries.
    In the second case the new file starts with our own entries, whose stamps tell whether they hold.
    """
    if not (path.exists() and path.stat().st_size):
        return CacheWriter(path, header)
    stored = read_cache_file(path)
    require_same(stored.header, {**header, "problem_size": None})
    theirs = {key: entry for key, entry in stored.entries.items() if STAMP not in entry}
    if not is_same_size(size := stored.header["problem_size"], header["problem_size"]):
        _set_aside(path, f"was for the problem size {size}")
    elif theirs and (found := disagreement(theirs)):
        _set_aside(path, f"no longer holds for this kernel ({found})")
        with contextlib.closing(CacheWriter(path, header)) as writer:
            for key in (key for key in stored.entries if key not in theirs):
                writer.append(key, stored.entries[key])
    return CacheWriter(path, header)


def _set_aside(path: Path, reason: str) -> None:
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    try:
        path.rename(aside)
    except OSError as error:
        raise UsageError(
            f"the cache {path} {reason}, and cannot be renamed ({error.strerror}); name another file in cache="
        ) from None
    warn(f"the cache {path} {reason}, and is now {aside.name}")


def require_same(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    fields = {"device_name": "device", "kernel_name": "kernel", "tune_params_keys": "tunable parameters"}
    differing = [name for name in fields if name in wanted and stored[name] != wanted[name]]
    differing += ["problem_size"] * (not is_same_size(stored["problem_size"], wanted["problem_size"]))
    for name in differing:
        what = fields.get(name, name)
        if name == "tune_params_keys" and set(stored[name]) == set(wanted[name]):
            what = "order of tunable parameters"
        raise UsageError(
            f"the cache has results for different {what}: {stored[name]!r}, and this run has {wanted[name]!r}; "
            "name another file in cache="
        )


def is_same_size(stored: Any, wanted: Any) -> bool:
    sizes = [np.ravel(np.array(each, object)).tolist() for each in (stored, wanted)]
    return stored is None or wanted in (None, _CALLABLE) or sizes[0] == sizes[1]
