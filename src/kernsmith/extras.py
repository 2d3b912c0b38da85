"""Optional packages, imported on first use."""

import importlib
from typing import Any

from kernsmith.errors import DeviceError


def require(module: str, extra: str) -> Any:
    """Import `module`, or say in one line which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DeviceError(
            f'{module} cannot be imported ({error}): in a kernsmith checkout, run pip install ".[{extra}]"'
        ) from None
