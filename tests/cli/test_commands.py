import functools
import os
import re
import subprocess
import sys

import pytest
from kit import kernsmith

import kernsmith as ks


def test_devices_lists_every_backend_and_says_what_one_lacks():
    done = kernsmith("devices", env=os.environ | {"CXX": "no-such-compiler"})
    assert done.returncode == 0
    assert re.search(r"^cuda .*\n(.*\n)*opencl +0 .*\n(.*\n)*c +0 .*\nc\+\+ +- .*no-such-compiler", done.stdout)


@pytest.mark.system
@pytest.mark.parametrize(("backend", "budget"), [("opencl", 2), pytest.param("cuda", 32, marks=pytest.mark.gpu)])
def test_the_demo_beats_the_naive_kernel(cli, backend, budget):
    def gain():
        done = cli("demo", "--backend", backend, "--budget", budget)
        assert (done.status, "failed" in done.err, "Examined in" in done.out) == (0, False, True), done.err
        return float(re.search(r"is ([\d.]+)× as fast as the naive one; both are verified", done.out)[1])

    # The two are timed one after the other, so a change in the machine's load may hide the gain once.
    assert any(gain() >= 1.2 for _ in range(4))


@pytest.mark.system
def test_the_demo_prints_json_alone(cli, monkeypatch):
    monkeypatch.setattr(ks, "tune", functools.partial(ks.tune, exam=False))
    data = cli("demo", "--backend", "opencl", "--budget", "1", "--json").json()
    assert data["gain"] == data["naive"]["time"] / data["best"]["time"]
    assert data["best"]["verified"]


def test_a_users_mistake_gets_no_traceback():
    done = kernsmith("demo", "--backend", "opencl", "--device", "abacus")
    assert done.returncode == 1
    assert done.stderr.startswith("kernsmith: opencl has no device 'abacus'")


def test_a_missing_extra_is_one_line_with_its_command():
    code = "import sys; sys.modules['pyopencl'] = None; sys.argv[1:] = ['demo', '--backend=opencl']; import kernsmith.__main__"  # noqa: E501
    (line,) = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    ).stderr.splitlines()
    assert 'pip install ".[cpu]"' in line
