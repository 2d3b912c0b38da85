import kit
import numpy as np
import pytest

import kernsmith as ks

REVERSE = """__kernel void reverse(__global float *y, __local float *tile) {
  const int i = get_local_id(0);
  tile[i] = y[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  y[i] = tile[get_local_size(0) - 1 - i];
}"""


@pytest.mark.system
def test_local_memory_follows_the_configuration_and_too_much_is_refused():
    kernel = ks.Kernel(REVERSE, "reverse", backend="opencl", space={"WORDS": [64, 2**28]}, block=64, grid=1)
    y = np.arange(64, dtype=np.float32)
    result = kit.tune(kernel, [y, ks.LocalMemory("4 * WORDS")], expect={"y": y[::-1]})
    assert kit.statuses("WORDS", result) == {64: "ok", 2**28: "launch_error"}
    assert "local memory" in result.trials[1].reason


@pytest.mark.system
def test_the_grid_counts_blocks_in_three_dimensions():
    source = """kernel void ids(global int *y) {
      y[(get_global_id(2) * 6 + get_global_id(1)) * 8 + get_global_id(0)] = 1 + get_num_groups(1) + get_local_size(0);
    }"""
    kernel = ks.Kernel(source, "ids", backend="opencl", block=(4, 2), grid=(2, 3, 5))
    assert kit.tune(kernel, [np.zeros((5, 6, 8), np.int32)], expect={"y": 8}).verified


def test_built_ins_take_the_widest_vectors_also_on_a_cpu_that_pocl_does_not_know():
    source = "__kernel void sines(__global float *y) { vstore16(sin(vload16(0, y)), 0, y); }"
    kernel = ks.Kernel(source, "sines", backend="opencl", block=1, grid=1)
    y = np.arange(16, dtype=np.float32)
    assert kit.tune(kernel, [y], expect={"y": np.sin(y)}).verified
