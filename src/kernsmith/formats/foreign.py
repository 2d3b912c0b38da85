"""Reading another tool's recording, of whichever format its contents show it to be."""

from pathlib import Path
from typing import Any

from kernsmith.errors import FormatError
from kernsmith.formats import kernel_tuner, t4
from kernsmith.formats.json_file import parse_json, read_text
from kernsmith.formats.recording import Recording

MAX_BYTES = 1 << 30


def read_recording(path: Path) -> Recording:
    match data := _parse(path, read_text(path, MAX_BYTES)):
        case {"cache": _}:
            return kernel_tuner.from_cache(path, data)
        case {"results": _}:
            return t4.from_t4(path, data)
        case {"ConfigurationSpace": _}:
            raise FormatError(f"{path} is a T1 search space, which holds no times: ks.read_t1 reads it")
    raise FormatError(f"{path} is not a recording: a kernsmith journal, a Kernel Tuner cache or T4 results")


def _parse(path: Path, text: str) -> Any:
    if text.endswith(",") and (data := kernel_tuner.parse_open_cache(text)):  # the usual open end: parse it once
        return data
    try:
        return parse_json(path, text)
    except FormatError:
        if data := kernel_tuner.parse_open_cache(text):
            return data
        raise
