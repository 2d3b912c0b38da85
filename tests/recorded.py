"""Recordings for tests."""

import json
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
CACHE, T4, JOURNAL = (FIXTURES / name for name in ("kernel-tuner-cache.json", "t4-results.json", "journal-v1.jsonl"))


def write_cache(path, entries, names=("x",), **header):
    cache = {str(number): entry for number, entry in enumerate(entries)}
    path.write_text(json.dumps({**header, "tune_params_keys": list(names), "cache": cache}))
    return path


def write_times(path, milliseconds, **header):
    """The configurations are x=0, x=1, ...; None fails."""
    entries = [{"x": x, "time": time or "RuntimeFailedConfig"} for x, time in enumerate(milliseconds)]
    return write_cache(path, entries, **header)
