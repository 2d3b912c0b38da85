"""compute-sanitizer on ragged shapes, for each main loop. Run as a script, this file is what it watches."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from products import assert_product, laid_out, values

from kernsmith import ops

#: Each loop's two kinds of pipeline, shared layout and epilogue; and the passes before and after it.
SCHEDULES = {
    "fma": [{"STAGES": 2, "TILE_M": 64, "TILE_N": 64}, {"STAGES": 1, "SHARED": "padded", "SPLIT_K": 2, "PACK": "b"}],
    "dot": [{"TILE_M": 4, "TILE_N": 8, "TILE_K": 64, "PART_M": 2, "PART_N": 2, "STAGES": 2}, {"SPLIT_K": 2}],
    "mma": [{"STAGES": 3, "TILE_M": 64, "TILE_N": 64}, {"STAGES": 2, "SHARED": "padded", "SPLIT_K": 2, "PACK": "b"}],
    "unpack": [{"TILE_M": 32, "TILE_N": 64, "TILE_K": 256, "STAGES": 3}, {"TILE_K": 128, "STAGES": 2, "SPLIT_K": 2}],
    "unpack_wgmma": [
        {"TILE_M": 32, "TILE_N": 64, "TILE_K": 512, "PART_N": 64, "STAGES": 2, "CLUSTER": "k2"},
        {"TILE_M": 64, "TILE_N": 128, "TILE_K": 128, "STAGES": 2, "CLUSTER": "none", "SPLIT_K": 2},
    ],
    "wgmma": [
        {"TILE_M": 128, "TILE_N": 128, "STAGES": 2, "CLUSTER": "m", "STORE": "tma", "SWAP": False},
        {"TILE_M": 64, "TILE_N": 48, "STAGES": 3, "CLUSTER": "none", "STORE": "direct", "SPLIT_K": 2},
    ],
}


def multiply(loop):
    """Host arrays get allocations of exactly their size, so a read past an edge is seen."""
    rng, unpacks = np.random.default_rng(0), loop.startswith("unpack")
    for (m, n, k), layout in (((136, 200, 328), "rows"), ((131, 77, 203), "columns")):
        k += -k % 32 * unpacks
        a, b, bias = (values(rng, shape, np.float16) for shape in ((m, k), (k, n), (n,)))
        b = ops.quantize(b, "int4" if layout == "rows" else "int8", (32, 1)) if unpacks else b
        for schedule in SCHEDULES[loop]:
            options = {"schedule": {"LOOP": loop, "SPLIT_K": 1, "PACK": "none"} | schedule, "backend": "cuda"}
            got = ops.matmul(laid_out(a, layout), b, epilogue=lambda x, bias: x + bias, operands=[bias], **options)
            assert_product(got, a, b.dequantize() if unpacks else b, plus=bias)


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("loop", SCHEDULES)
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
