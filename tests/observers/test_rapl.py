import contextlib
import math
from pathlib import Path
from types import SimpleNamespace

import kit
import pytest

import kernsmith as ks
from kernsmith.backends import find_device
from kernsmith.observers import Energy, energy
from kernsmith.observers.energy import CpuCounter

RANGE_UJ = 262_143_328_850
ZONES = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "dram",
    "intel-rapl:1": "package-1",
    "intel-rapl:2": "psys",
    "intel-rapl-mmio:0": "package-0",
}


@pytest.fixture
def powercap(tmp_path, monkeypatch):
    """A machine of two sockets, as /sys/class/powercap shows it."""
    monkeypatch.setenv("KERNSMITH_POWERCAP_DIR", str(tmp_path))
    (tmp_path / "intel-rapl").mkdir()
    for zone, name in ZONES.items():
        (tmp_path / zone).mkdir()
        for file, text in {"name": name, "energy_uj": 1_000_000, "max_energy_range_uj": RANGE_UJ}.items():
            (tmp_path / zone / file).write_text(f"{text}\n")
    return tmp_path


def test_each_package_counts_once_and_nothing_else_counts(powercap):
    counter = CpuCounter()
    for digit, zone in enumerate(ZONES):
        (powercap / zone / "energy_uj").write_text(f"{(1 + 10**digit) * 1_000_000}\n")
    assert counter.joules() == 1001


def test_a_counter_that_wraps_keeps_rising(powercap):
    counter, joules = CpuCounter(), []
    for microjoules in (RANGE_UJ - 2_000_000, 3_000_000, 4_000_000):
        (powercap / "intel-rapl:1" / "energy_uj").write_text(f"{microjoules}\n")
        joules.append(counter.joules())
    assert [each - joules[0] for each in joules] == pytest.approx([0, 5, 6])


@pytest.mark.system
def test_energy_on_the_cpu_is_what_its_packages_spend_on_a_launch(powercap):
    draft, file = powercap / "draft", powercap / "intel-rapl:0" / "energy_uj"
    spend = (
        f'static long spent; FILE *f = fopen("{draft}", "w"); fprintf(f, "%ld\\n", (spent += 250000) % {RANGE_UJ});'
        f'fclose(f); rename("{draft}", "{file}"); usleep(500);'
    )
    body, preamble = f"y[i] += a * x[i]; if (!i) {{ {spend} }}", "#include <stdio.h>\n#include <unistd.h>\n"
    best = kit.tune(kit.kernel("c", body, preamble=preamble), observers=[Energy(0.2)]).best
    assert best.metrics["energy"] == pytest.approx(0.25, rel=0.25)  # a busy machine blurs the window's ends


def test_the_energy_of_restoring_an_in_place_kernels_arrays_is_not_counted(monkeypatch):
    """A launch takes 2 ms at 300 W, and restoring 1 ms at 100 W."""
    load = SimpleNamespace(started=-math.inf)

    @contextlib.contextmanager
    def sustained(seconds, restores):
        period = 0.002 + 0.001 * restores
        load.watts, load.launches = (0.6 + 0.1 * restores) / period, lambda start, end: (end - start) / period
        yield load

    monkeypatch.setattr(energy, "counter_for", lambda *_: None)
    monkeypatch.setattr(energy, "watch", lambda *_: [energy.Edge(at, at * load.watts, 0) for at in range(5)])
    readings = Energy().observe(SimpleNamespace(device=None, time=0.002, restoring_time=0.001, sustained=sustained))
    assert readings == pytest.approx({"energy": 0.6, "power": 300, "energy_uncertainty": 0})


def test_a_machine_without_rapl_is_reported_when_the_observer_opens(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNSMITH_POWERCAP_DIR", str(tmp_path / "absent"))
    with pytest.raises(ks.DeviceError, match="absent has no RAPL package zone.*modprobe intel_rapl_msr"):
        Energy().open(find_device("c", None), {})


def test_a_counter_that_only_root_may_read_is_reported_with_the_way_out(powercap, monkeypatch):
    def read_text(path, read=Path.read_text):  # file modes would not stop a test that runs as root
        if path.name == "energy_uj":
            raise PermissionError(13, "Permission denied")
        return read(path)

    monkeypatch.setattr(Path, "read_text", read_text)
    with pytest.raises(ks.DeviceError, match="intel-rapl:0/energy_uj: Permission denied; .* run as root"):
        CpuCounter()
