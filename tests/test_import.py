import collections
import re
import subprocess
import sys
from pathlib import Path

import kit

import kernsmith as ks

#: Makes the optional packages that are named fail to import, slowly enough that other threads queue up behind.
WITHOUT = """
import time

class Without:
    def find_spec(self, name, path, target):
        if name.partition(".")[0] in {!r}:
            time.sleep(0.05)
            raise ModuleNotFoundError(f"No module named {{name!r}}")

sys.meta_path.insert(0, Without())
"""


def test_importing_loads_nothing_heavy_and_is_quick():
    code = """
import sys, time, numpy
start = time.process_time()
import kernsmith
print(time.process_time() - start)
kernsmith.tune, kernsmith.Kernel
print(sorted({"cuda", "jax", "ml_dtypes", "pyopencl", "torch", "pandas", "rich", "scipy", "typer"} & set(sys.modules)))
"""
    seconds, heavy = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert float(seconds) < 0.1
    assert heavy == "[]"


def test_every_public_name_exists():
    assert all(getattr(ks, name) is not None for name in ks.__all__)
    assert not hasattr(ks, "tuen")


def test_no_module_fails_to_import_for_want_of_an_extra():
    """Threads that wait for an import that fails are handed half a module."""
    extras = ["cuda", "cupy", "jax", "pandas", "plotly", "pynvml", "pyopencl", "ray", "torch", "triton"]
    code = """
import importlib, pathlib
root = pathlib.Path(ks.__file__).parent
for path in sorted(root.rglob("*.py")):
    name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
    # `ks.Ray` asks for Ray before it imports any other module of its package.
    if path.parent.name == "torch" or (path.parent.name == "jax" and path.stem != "__init__"):
        continue  # these are reached only with that library's arrays in hand
    if path.stem != "__main__" and (path.parent.name != "cluster" or path.stem == "cluster"):
        print(importlib.import_module(name).__name__)
"""
    assert "kernsmith.backends.cuda.device" in kit.run_script(WITHOUT.format(extras) + code).split()


def test_without_the_cuda_wheels_threads_that_make_the_first_call_together_fall_back_or_name_the_extra():
    code = """
import threading
from concurrent.futures import ThreadPoolExecutor
together, ones = threading.Barrier(8), np.ones((8, 8), np.float32)

def first_call(backend):
    together.wait()
    try:
        return ks.ops.matmul(ones, ones, backend=backend).sum()
    except ks.DeviceError as error:
        return error

with ThreadPoolExecutor(8) as threads:
    print(*threads.map(first_call, [None, "cuda"] * 4), sep="\\n")
"""
    lines = kit.run_script(WITHOUT.format(["cuda"]) + code).splitlines()
    assert lines[::2] == ["512.0"] * 4
    assert [line.endswith('pip install ".[cuda]"') for line in lines[1::2]] == [True] * 4


def test_no_two_classes_share_a_name_but_the_public_kernels():
    texts = (path.read_text(encoding="utf-8") for path in Path(ks.__file__).parent.rglob("*.py"))
    names = collections.Counter(name for text in texts for name in re.findall(r"(?m)^class ([A-Z]\w*)", text))
    assert {name: count for name, count in names.items() if count > 1} == {"Kernel": 2}
