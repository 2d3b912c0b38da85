import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    """Tests share binaries with each other, and never with the user."""
    for name in [name for name in os.environ if name.startswith("KERNSMITH_")]:
        del os.environ[name]
    os.environ["KERNSMITH_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["POCL_CACHE_DIR"] = str(tmp_path_factory.mktemp("pocl"))


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("KERNSMITH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["c", "c++", "opencl", CUDA])
def backend(request):
    return request.param


@pytest.fixture(params=["c", "opencl", CUDA])
def driver(request):
    """One backend for each kind of device."""
    return request.param


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def nvrtc():
    pytest.importorskip("cuda.bindings.nvrtc")
    from kernsmith.backends import get_backend

    return get_backend("cuda").compiler()
