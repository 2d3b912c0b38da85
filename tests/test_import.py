import subprocess
import sys

import kernsmith as ks


def test_importing_loads_nothing_heavy_and_is_quick():
    code = """
import sys, time, numpy
start = time.process_time()
import kernsmith
print(time.process_time() - start)
kernsmith.tune, kernsmith.Kernel
print(sorted({"cuda", "ml_dtypes", "pyopencl", "torch", "pandas", "rich", "scipy", "typer"} & set(sys.modules)))
"""
    seconds, heavy = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert float(seconds) < 0.1
    assert heavy == "[]"


def test_every_public_name_exists():
    assert all(getattr(ks, name) is not None for name in ks.__all__)
    assert not hasattr(ks, "tuen")
