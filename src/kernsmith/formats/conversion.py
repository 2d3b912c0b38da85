"""Conversions between recordings. They go through `Cache`, which has room for all that the others hold."""

import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kernsmith.core import values
from kernsmith.core.json_file import to_json_data
from kernsmith.formats import ktt, t4
from kernsmith.formats.cache_file import Cache, as_cache
from kernsmith.formats.conventions import MS_PER_SECOND, OVERHEADS, failure_fields, invalidity_for
from kernsmith.formats.readers import as_recording
from kernsmith.formats.recording import Entry, Recording

#: A result's key in its cache, where the values do not give it: JSON keeps no tuple apart from a list.
_KEY = "cache_key"


def cache_of_document(path: Path, document: Any) -> Cache:
    """Convert the parsed contents of a Kernel Tuner cache, or of T4 or KTT results, to a `Cache`."""
    as_recording(path, document)  # what cannot be replayed is refused, in the same words
    return as_cache(path, document) if "cache" in document else _cache_of_t4(path, ktt.as_t4(path, document))


def cache_of_recording(path: Path, recording: Recording) -> Cache:
    entries = {_key(entry.config.values()): to_json_data(_fields(entry)) for entry in _in_one_order(recording)}
    names = list(recording.entries[0].config)
    header = {"device_name": recording.device, "kernel_name": recording.kernel, "tune_params_keys": names}
    return as_cache(path, {**header, "cache": entries})


def t4_of_cache(cache: Cache) -> dict[str, Any]:
    results = []
    for key, entry in cache.entries.items():
        result = t4.t4_result(entry, cache.header["tune_params_keys"], cache.header["objective"])
        results.append(result if key == _key(result["configuration"].values()) else {**result, _KEY: key})
    return t4.t4_document(results, cache.header)


def outcome_fields(status: str, seconds: float | None, metrics: Mapping[str, float], reason: str) -> dict[str, Any]:
    """Give the fields of a cache's entry other than its parameters."""
    if status != "ok":
        return {**dict.fromkeys(OVERHEADS, 0), **failure_fields(invalidity_for(status)), "reason": reason}
    return {**metrics, **({} if seconds is None else {"time": seconds * MS_PER_SECOND}), **dict.fromkeys(OVERHEADS, 0)}


def _key(config: Iterable[Any]) -> str:
    return ",".join(str(values.normalise(value)) for value in config)


def _in_one_order(recording: Recording) -> Iterable[Entry]:
    """Put every entry's parameters in one order, since runs that share a store may list them differently."""
    names = recording.entries[0].config
    return (entry._replace(config={name: entry.config[name] for name in names}) for entry in recording.entries)


def _fields(entry: Entry) -> dict[str, Any]:
    return {**entry.config, **outcome_fields(entry.status, entry.seconds, entry.metrics, entry.reason), **entry.config}


def _cache_of_t4(path: Path, document: Mapping[str, Any]) -> Cache:
    header, results = dict(t4.metadata_of(document)), document["results"]
    conventions, first = t4.conventions_of(path, document), results[0] if results else {}
    header.pop("timeunit", None)
    header.setdefault("device_name", header.get("device"))
    names, listed = list(first.get("configuration", ())), header.get("tune_params_keys")
    if isinstance(listed, list) and (not results or sorted(map(str, listed)) == sorted(names)):
        names = listed  # a tool that sorts keys must not change the order that makes a cache's keys

    def keyed(result: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        config = {name: result["configuration"][name] for name in names}
        return str(result.get(_KEY) or _key(config.values())), {**config, **_outcome(result, conventions), **config}

    header["objective"] = conventions.objectives or header.get("objective")
    return as_cache(path, {**header, "tune_params_keys": names, "cache": dict(t4.each_result(path, results, keyed))})


def _outcome(result: Mapping[str, Any], conventions: t4.Conventions) -> dict[str, Any]:
    measured, times = t4.measurements_of(result), t4.times_of(result)
    fields = measured.values
    # The schema's name is "compilation_time", which Kernel Tuner does not use.
    times = {"compilation": times.get("compilation_time"), **times}
    own_scale, scale = (MS_PER_SECOND / count for count in conventions.per_second(measured))
    if runs := times.get("runtimes"):
        fields["times"] = [float(run) * scale for run in runs]
    if (invalidity := t4.invalidity_of(result)) != "correct":
        fields.pop("time", None)
        fields |= failure_fields(invalidity)
    elif fields.get("time", 0) in (None, "") and any(
        fields.get(name) is not None for name in {*conventions.objectives} - {"time"}
    ):
        del fields["time"]  # it has a score, so the lack of a time is no failure
    elif "time" in fields:
        fields["time"] = _milliseconds(fields["time"], own_scale)
    elif runs and not any(name in fields for name in conventions.objectives):  # a score's file stays one without times
        fields["time"] = statistics.fmean(fields["times"])
    fields |= {field: float(times.get(name) or 0) * scale for field, name in OVERHEADS.items()}
    return fields | ({"timestamp": result["timestamp"]} if "timestamp" in result else {})


def _milliseconds(time: Any, scale: float) -> Any:
    try:
        return float(time) * scale
    except (TypeError, ValueError):
        return time or "RuntimeFailedConfig"  # a failure's name, or no time at all
