import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.backends.opencl.platforms import all_devices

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


def test_pocl_is_never_left_with_a_cpu_name_that_its_compiler_refuses():
    assert not any(device.version.endswith("-generic") for device in all_devices())
