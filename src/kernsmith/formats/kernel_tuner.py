"""Kernel Tuner's cache files."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernsmith.errors import FormatError, shorten
from kernsmith.formats.conventions import Parameters
from kernsmith.formats.recording import UNNAMED_DEVICE, Entry, Recording, latest

_BOOKKEEPING = {"times", "timestamp"} | {
    f"{step}_time" for step in ("compile", "verification", "benchmark", "strategy", "framework")
}
_MS_PER_SECOND = 1e3
_CACHE_START = re.compile(r'"cache"\s*:\s*\{')
_KEY = re.compile(r'[\s,]*("(?:[^"\\]|\\.)*+")\s*:\s*')


def from_cache(path: Path, data: Mapping[str, Any]) -> Recording:
    names = data.get("tune_params_keys", data.get("tune_params"))
    if not (isinstance(names, list | dict) and all(isinstance(name, str) for name in names)):
        raise FormatError(f'{path}: a Kernel Tuner cache lists its parameters\' names in "tune_params_keys"')
    if not isinstance(data["cache"], dict):
        raise FormatError(f'{path}: "cache" is not an object with an entry for each configuration')
    kernel, device = data.get("kernel_name") or path.name, data.get("device_name") or UNNAMED_DEVICE
    return Recording(str(kernel), str(device), latest(_entries(path, data["cache"], list(names))))


def _entries(path: Path, cache: Mapping[str, Any], names: list[str]) -> Iterator[Entry]:
    parameters, unmeasured = Parameters(names), {*names, *_BOOKKEEPING}
    for key, fields in cache.items():
        try:
            if not isinstance(fields, dict):
                raise TypeError("it is not an object")
            measured = {name: value for name, value in fields.items() if name not in unmeasured}
            yield parameters.outcome(fields, measured, fields.get("times"), _MS_PER_SECOND)
        except (OverflowError, TypeError, ValueError) as error:
            raise FormatError(f'{path}: the entry "{shorten(key)}": {error}') from None


def parse_open_cache(text: str) -> dict[str, Any] | None:
    """The whole entries of a cache that a run left without its closing braces. None if it is something else."""
    if not (start := _CACHE_START.search(text)):
        return None
    decoder, position = json.JSONDecoder(), start.end()
    try:
        data: dict[str, Any] = json.loads(text[:position] + "}}")
    except (RecursionError, ValueError):
        return None
    cache = data["cache"] = {}
    try:
        while key := _KEY.match(text, position):
            cache[key[1][1:-1]], position = decoder.raw_decode(text, key.end())
    except json.JSONDecodeError as error:
        position = error.pos
    except (RecursionError, ValueError):
        return None
    rest = text[position:]
    is_torn, is_half_closed = "}" not in rest, not rest.strip(",} \t\n")
    return data if is_torn or is_half_closed else None  # else the damage is not at the end
