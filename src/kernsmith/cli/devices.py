"""`kernsmith devices`."""

from kernsmith.backends import survey
from kernsmith.errors import DeviceError


def devices() -> None:
    """List each backend's devices, or say what it lacks."""
    for backend, found in survey().items():
        if isinstance(found, DeviceError):
            print(f"{backend:7} -  {found}")
            continue
        for device in found:
            facts = [
                device.kind,
                f"{device.platform} {device.driver}".strip(),
                device.architecture,
                f"{device.compute_units} compute units",
                f"{device.memory_bytes / 2**30:.0f} GiB",
            ]
            print(f"{backend:7} {device.index}  {device.name} ({', '.join(facts)})")
