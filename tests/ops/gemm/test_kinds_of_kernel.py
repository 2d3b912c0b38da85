"""Each kind of CUDA kernel for products sits the exam, and runs under compute-sanitizer, at sizes that no tile divides.

Run as a script, this file is what the sanitizer watches.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pytest
from products import assert_product, laid_out, values

import kernsmith as ks
from kernsmith import ops

pytestmark = pytest.mark.gpu


class Kind(NamedTuple):
    schedule: dict
    dtype: type = np.float16
    sizes: tuple = (136, 200, 328)
    options: Mapping = MappingProxyType({})


def tile(m, n, **more):
    return {"TILE_M": m, "TILE_N": n, **more}


def on_hopper(m, n, stages, **more):
    return tile(m, n, PART_M=64, STAGES=stages, CLUSTER="none", STORE="tma", SWAP=False) | more


LONG, TF32, EMULATED = (264, 392, 1096), {"tf32": True}, {"emulate": True}
KINDS = {
    "fma": {
        "two stages": Kind(tile(64, 64, STAGES=2)),
        "packed and split": Kind({"STAGES": 1, "SHARED": "padded", "SPLIT_K": 2, "PACK": "b"}),
        "stream-K": Kind({"SPLIT_K": 0}, np.float32, LONG),
        "complex64": Kind(tile(64, 64, TILE_K=4, PART_M=8, PART_N=8, SPLIT_K=0), np.complex64),
        "deep": Kind({"SPLIT_K": 256}, np.float32, (24, 16, 20_003)),
    },
    "dot": {
        "teams": Kind(tile(4, 8, TILE_K=64, PART_M=2, PART_N=2, STAGES=2)),
        "split": Kind({"SPLIT_K": 2}),
        "vector": Kind({}, np.float32, (1031, 1, 2053)),
    },
    "mma": {
        "three stages": Kind(tile(64, 64, STAGES=3)),
        "packed and split": Kind({"STAGES": 2, "SHARED": "padded", "SPLIT_K": 2, "PACK": "b"}),
        "stream-K": Kind({"SPLIT_K": 0}, sizes=LONG),
        "TF32": Kind({}, np.float32, options=TF32),
        "emulated": Kind({}, np.float32, options=EMULATED),
        "float64": Kind(tile(128, 128, TILE_K=16, PART_M=64, PART_N=32, STAGES=3, SPLIT_K=0), np.float64),
        "complex128": Kind(tile(64, 64, TILE_K=8, PART_M=32, PART_N=32), np.complex128),
        "persistent": Kind(tile(128, 32, TILE_K=32, PART_M=32, PART_N=32, STAGES=2), sizes=(90_001, 24, 24)),
    },
    "unpack": {
        "whole": Kind(tile(32, 64, TILE_K=256, STAGES=3)),
        "split": Kind({"TILE_K": 128, "STAGES": 2, "SPLIT_K": 2}),
    },
    "unpack_wgmma": {
        "halves of K": Kind(tile(32, 64, TILE_K=512, PART_N=64, STAGES=2, CLUSTER="k2")),
        "split": Kind(tile(64, 128, TILE_K=128, STAGES=2, CLUSTER="none", SPLIT_K=2)),
    },
    "wgmma": {
        "multicast": Kind(on_hopper(128, 128, 2, CLUSTER="m")),
        "split": Kind(on_hopper(64, 48, 3, STORE="direct", SPLIT_K=2)),
        "stream-K": Kind(on_hopper(128, 64, 3, SPLIT_K=0), sizes=LONG),
        "ping-pong": Kind(on_hopper(64, 64, 3, STORE="pingpong"), sizes=(1032, 1160, 136)),
        "swapped": Kind(on_hopper(128, 72, 3, SWAP=True)),
        "halves of K": Kind(on_hopper(128, 128, 3, CLUSTER="k2")),
        "quarters of K": Kind(on_hopper(64, 56, 4, CLUSTER="k4", STORE="direct", SWAP=True), sizes=(56, 392, 1096)),
        "TF32": Kind({}, np.float32, options=TF32),
        "emulated": Kind({}, np.float32, options=EMULATED),
        "complex64, emulated": Kind({}, np.complex64, options=EMULATED),
    },
}


def products(loop, kind):
    """With aligned rows, and then with odd columns: the product, its schedule and its operands."""
    rng, unpacks = np.random.default_rng(0), loop.startswith("unpack")
    schedule = {"LOOP": loop, "SPLIT_K": 1, "PACK": "none"} | kind.schedule
    gemm = ops.Gemm(epilogue=lambda acc, bias: acc + bias, backend="cuda", schedule=schedule, **kind.options)
    for less, layout, weights in ((0, "rows", "int4"), (5, "columns", "int8")):
        m, n, k = (size - less * (size > less) for size in kind.sizes)
        k += -k % 32 * unpacks
        a, b, bias = (values(rng, shape, kind.dtype) for shape in ((m, k), (k, n), (n,)))
        if kind.options == TF32:  # numbers that it holds exactly
            a, b = (each.astype(np.float16).astype(np.float32) for each in (a, b))
        yield gemm, schedule, (laid_out(a, layout), ops.quantize(b, weights, (32, 1)) if unpacks else b, bias)


@pytest.mark.parametrize(("loop", "name"), [(loop, name) for loop in KINDS for name in KINDS[loop]])
def test_it_passes_the_exam(loop, name):
    gemm, schedule, operands = next(products(loop, KINDS[loop][name]))
    kernel = gemm.kernel(*operands)
    config = kernel.spec().checked_config(schedule, name)
    trial = ks.check(kernel, kernel.args, config, expect=gemm.reference(*operands))
    assert trial.status == "ok", trial.reason
    assert trial.exam


def multiply(loop):
    """Host arrays get allocations of exactly their size, so a read past an edge is seen."""
    for kind in KINDS[loop].values():
        for gemm, _, (a, b, bias) in products(loop, kind):
            exact = b.dequantize() if loop.startswith("unpack") else b
            assert_product(gemm(a, b, bias), a, exact, plus=bias, tf32=bool(kind.options))


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("loop", KINDS)
def test_the_sanitizer_finds_nothing(loop, tool):
    if not (sanitizer := shutil.which("compute-sanitizer")):
        pytest.skip("compute-sanitizer is not installed")
    # The driver is asked for parameters until it refuses, which is no error of ours.
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    path = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    command = [sanitizer, *options, sys.executable, __file__, loop]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path}, check=False)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert "0 errors" in done.stdout
    assert "Warning" not in done.stdout, done.stdout[-6000:]


if __name__ == "__main__":
    multiply(sys.argv[1])
