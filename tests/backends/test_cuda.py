"""What only CUDA has."""

import kit
import ml_dtypes
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.backends import find_device

pytestmark = pytest.mark.gpu


def test_dynamic_shared_memory_above_48_kb():
    source = """__global__ void last(float *y) {
      extern __shared__ float tile[];
      tile[WORDS - 1 - threadIdx.x] = threadIdx.x;
      __syncthreads();
      y[threadIdx.x] = tile[WORDS - 32 + threadIdx.x];
    }"""
    kernel = ks.Kernel(source, "last", space={"WORDS": [32, 15_000, 10**6]}, block=32, grid=1, shared_bytes="4 * WORDS")
    result = kit.tune(kernel, [np.zeros(32, np.float32)], expect={"y": np.arange(32)[::-1]})
    assert kit.statuses("WORDS", result) == {32: "ok", 15_000: "ok", 10**6: "launch_error"}
    assert "shared memory" in result.trials[2].reason


def test_clusters():
    if int(find_device("cuda", None).architecture[3:]) < 90:
        pytest.skip("clusters need sm_90")
    source = """__global__ void blocks(int *y) {
      int count;
      asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(count));
      y[blockIdx.x] = count - SIZE + 1;
    }"""
    kernel = ks.Kernel(source, "blocks", space={"SIZE": [1, 2, 3, 16]}, block=1, grid=16, cluster="SIZE")
    result = kit.tune(kernel, [np.zeros(16, np.int32)], expect={"y": 1})
    assert kit.statuses("SIZE", result) == {1: "ok", 2: "ok", 3: "launch_error", 16: "ok"}


def test_a_template_in_a_namespace_with_constant_data_and_bfloat16():
    source = """namespace ns {
      __constant__ float weights[4];
      template <typename T, int SHIFT> __global__ void weigh(T *y, T a) {
        y[threadIdx.x] = (float)a * weights[(threadIdx.x + SHIFT) % 4];
      }
    }"""
    weights = np.array([1, 2, 3, 4], np.float32)
    kernel = ks.Kernel(
        source, "ns::weigh", space={"SHIFT": [0, 1]}, block=4, grid=1, constants={"ns::weights": weights}
    )
    result = kit.tune(kernel, [np.zeros(4, ml_dtypes.bfloat16), 0.5], expect={"y": weights / 2})
    assert kit.statuses("SHIFT", result) == {0: "ok", 1: "wrong"}


def test_too_many_registers_for_the_block_is_a_launch_error():
    body = """float v[120];
      _Pragma("unroll") for (int j = 0; j < 120; ++j) v[j] = ((volatile const float *)x)[(i + j) % n];
      __syncthreads();
      _Pragma("unroll") for (int j = 119; j >= 0; --j) ((volatile float *)y)[i] = v[j];"""
    kernel = kit.kernel("cuda", body, space={"B": [128, 1024]}, block="B", grid="n // B")
    args, _ = kit.axpy_data(1024)
    result = kit.tune(kernel, args, expect={"y": args[1]})
    assert kit.statuses("B", result) == {128: "ok", 1024: "launch_error"}
    assert "registers" in result.trials[1].reason


def test_an_argument_of_the_wrong_size_is_caught_where_the_type_is_unknown():
    kernel = kit.kernel("cuda", parameters="float *y, const float *x, decltype(1.0f) a, int n")
    args, _ = kit.axpy_data()
    with pytest.raises(ks.TuningError, match="argument 2 of axpy takes 4 bytes, not 8"):
        kit.tune(kernel, [*args[:2], np.float64(2), args[3]])


def test_the_callers_context_and_tensors_outlive_a_fault(torch):
    y, x = torch.randn(2, 1000, device="cuda")
    before = y.clone()
    kernel = kit.kernel("cuda", "y[P ? 1ll << 40 : i] += a * x[i];", space={"P": [1, 0]})
    result = kit.tune(kernel, [y, x, 2.0, 1000], expect=lambda y, x, a, n: y + a * x)
    assert kit.statuses("P", result) == {1: "crash", 0: "ok"}
    assert "illegal" in result.trials[0].reason
    assert torch.equal(y * 2, before + before)


def test_cupy_arrays_keep_their_misalignment():
    cupy = pytest.importorskip("cupy")
    x = cupy.arange(1, 10, dtype=cupy.float32)[1:]
    body = "if (P) *(float4 *)y = *(const float4 *)x; else y[i] = x[i];"
    result = kit.tune(
        kit.kernel("cuda", body, space={"P": [1, 0]}),
        [cupy.zeros_like(x), x, 2.0, 4],
        expect={"y": [2, 3, 4, 5, 0, 0, 0, 0]},
    )
    assert kit.statuses("P", result) == {1: "crash", 0: "ok"}
    assert "misaligned" in result.trials[0].reason


def test_a_tiny_kernel_is_timed_without_the_launch_latency():
    assert kit.tune(kit.kernel("cuda"), l2="warm").best.time < 2.5e-6


def test_cold_is_slower_than_warm_for_data_that_fits_in_l2():
    args, expect = kit.axpy_data(1 << 21)
    kernel = kit.kernel("cuda", block=256, grid="ceil_div(n, 256)")
    cold, warm = (kit.tune(kernel, args, expect=expect, l2=l2).best.time for l2 in ("cold", "warm"))
    assert cold > 1.1 * warm
