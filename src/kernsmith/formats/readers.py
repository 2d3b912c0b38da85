"""Reads a Kernel Tuner cache, T4 results or KTT's results as a `Recording`. The contents tell which a file has."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernsmith.errors import FormatError, shorten
from kernsmith.formats import ktt, t4
from kernsmith.formats.cache_file import Cache, as_cache
from kernsmith.formats.cache_layout import read_document
from kernsmith.formats.conventions import (
    BOOKKEEPING,
    MS_PER_SECOND,
    OVERHEADS,
    EntryReader,
    names_in,
    note_of,
    objectives_in,
    size_in,
)
from kernsmith.formats.recording import UNNAMED_DEVICE, Entry, Recording


def read_recording(path: Path) -> Recording:
    return as_recording(path, read_document(path))


def as_recording(path: Path, data: Any) -> Recording:
    match data := ktt.as_t4(path, data):
        case {"cache": _}:
            return _from_cache(path, as_cache(path, data))
        case {"results": _}:
            return t4.from_t4(path, data)
        case {"ConfigurationSpace": _}:
            raise FormatError(
                f"{path} is a T1 search space, which holds no times: ks.read_t1 and `kernsmith tune` read it"
            )
    raise FormatError(f"{path} is not a recording: a kernsmith journal, a Kernel Tuner cache, or T4 or KTT results")


def _from_cache(path: Path, cache: Cache) -> Recording:
    header, objectives = cache.header, objectives_in(cache.header, names_in(cache.header["objective"]))
    parameters = EntryReader(header["tune_params_keys"], list(objectives))
    entries = parameters.distinct(_cache_entries(path, cache, parameters))
    kernel, device = str(header["kernel_name"]), str(header["device_name"] or UNNAMED_DEVICE)
    return Recording(
        kernel, device, entries, subject=size_in(header), objectives=objectives, is_scored=parameters.is_scored
    )


def _cache_entries(path: Path, cache: Cache, parameters: EntryReader) -> Iterator[Entry]:
    unmeasured = {*cache.header["tune_params_keys"], *BOOKKEEPING}
    for key, fields in cache.entries.items():
        try:
            measured = {name: value for name, value in fields.items() if name not in unmeasured}
            entry = parameters.outcome(fields, measured, fields.get("times"), MS_PER_SECOND)
            times = {name: fields.get(field) for field, name in OVERHEADS.items()} | {"runtimes": fields.get("times")}
            yield entry._replace(note=note_of(fields.get("timestamp"), times, MS_PER_SECOND))
        except (OverflowError, TypeError, ValueError) as error:
            raise FormatError(f'{path}: the entry "{shorten(key)}": {error}') from None
