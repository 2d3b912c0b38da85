"""Results in the T4 format, which several auto-tuners write."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernsmith.errors import FormatError, hint, shorten
from kernsmith.formats.conventions import FAILURES, Parameters
from kernsmith.formats.recording import UNNAMED_DEVICE, Entry, Recording, latest

_MAJOR_VERSION = 1
_PER_SECOND = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "millisecond", "milliseconds", "miliseconds"), 1e3),  # as published files spell it
    **dict.fromkeys(("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s", "microsecond", "microseconds"), 1e6),
    **dict.fromkeys(("ns", "nanosecond", "nanoseconds"), 1e9),
}


def from_t4(path: Path, data: Mapping[str, Any]) -> Recording:
    """The format names neither the kernel nor the device."""
    version = shorten(str(data.get("schema_version", _MAJOR_VERSION)), 20)
    if (major := version.partition(".")[0]).isdecimal() and int(major) > _MAJOR_VERSION:
        raise FormatError(f"{path} is T4 of version {version}, and this kernsmith reads version {_MAJOR_VERSION}")
    if not isinstance(data["results"], list):
        raise FormatError(f'{path}: "results" is not a list')
    metadata = data.get("metadata")
    unit = metadata.get("timeunit") if isinstance(metadata, dict) else None
    return Recording(path.name, UNNAMED_DEVICE, latest(_entries(path, data["results"], unit or "ms")))


def _entries(path: Path, results: list[Any], unit: object) -> Iterator[Entry]:
    for number, result in enumerate(results, start=1):
        try:
            if not (isinstance(result, dict) and isinstance(config := result.get("configuration"), dict)):
                raise TypeError('it has no "configuration"')
            if number == 1:
                names, parameters = config.keys(), Parameters(list(config))
            if config.keys() != names:
                raise ValueError(f"it and the first do not both have {', '.join(sorted(config.keys() ^ names))}")
            yield _entry(result, parameters, unit)
        except (OverflowError, TypeError, ValueError) as error:
            raise FormatError(f"{path}: result {number}: {error}") from None


def _entry(result: Mapping[str, Any], parameters: Parameters, unit: object) -> Entry:
    config, invalidity = result["configuration"], str(result.get("invalidity", "correct")).lower()
    if invalidity in FAILURES:
        return parameters.failure(config, invalidity)
    if invalidity != "correct":
        raise ValueError(f"no invalidity {shorten(invalidity)!r}{hint(invalidity, ['correct', *FAILURES])}")
    if result.get("correctness") == 0:
        return parameters.failure(config, "correctness")
    measured = {}
    for measurement in result.get("measurements") or ():
        if not (isinstance(measurement, dict) and isinstance(name := measurement.get("name"), str)):
            raise TypeError('a measurement has no "name"')
        if name.lower() == "time":
            name, unit = "time", measurement.get("unit") or unit
        measured[name] = measurement.get("value")
    if not (per_second := _PER_SECOND.get(str(unit).strip().lower())):
        raise ValueError(f"no unit of time {shorten(repr(unit), 40)} (choose from s, ms, us, ns)")
    times = result.get("times")
    return parameters.outcome(config, measured, times.get("runtimes") if isinstance(times, dict) else None, per_second)
