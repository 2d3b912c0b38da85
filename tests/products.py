"""Arrays in awkward layouts, schedules at random, and comparison with float64, for the GEMM tests."""

import ml_dtypes
import numpy as np

import kernsmith as ks
from kernsmith.backends.contract import DeviceInfo
from kernsmith.ops.calling.kernel import OpKernel
from kernsmith.ops.gemm.kernel import GemmSpec
from kernsmith.ops.gemm.schedule import ORDERS

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
LAYOUTS = ("rows", "columns", "padded rows", "padded columns", "odd pitch", "unaligned", "stepped", "reversed")
SMALLEST = {"TILE_M": 4, "TILE_N": 4, "TILE_K": 4, "PART_M": 1, "PART_N": 1, "STAGES": 1}


def values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iub":
        return rng.integers(-9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape).astype(dtype)
    numbers = rng.standard_normal(shape)
    return np.asarray(numbers + 1j * rng.standard_normal(shape) if dtype.kind == "c" else numbers).astype(dtype)


def laid_out(array, layout):
    """The same values, amid others that would show in a result."""
    if layout.endswith("columns"):
        return laid_out(array.swapaxes(-1, -2), layout.replace("columns", "rows")).swapaxes(-1, -2)
    *outer, n = array.shape
    width, window = {
        "rows": (n, slice(None)),
        "padded rows": (n + 16 - n % 16, slice(n)),
        "odd pitch": (n + 1 + n % 2, slice(n)),
        "unaligned": (n + 16 - n % 16, slice(1, n + 1)),
        "stepped": (2 * n, slice(None, None, 2)),
        "reversed": (n, slice(None, None, -1)),
    }[layout]
    view = np.full((*outer, width), 77 if array.dtype.kind in "iub" else np.nan, array.dtype)[..., window]
    view[...] = array
    return view


def wide(array):
    array = np.asarray(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def sum_eps(dtype):
    """The epsilon of the type that `dtype` is summed in; doubled for float64, whose reference errs as much."""
    return 2.0**-51 if np.dtype(dtype) in (np.float64, np.complex128) else 2.0**-23


def sum_error(magnitude, k, dtype, tf32=False):
    """A bound on the error of each sum of `k` terms, given the sum of their magnitudes.

    The worst case, k × eps × magnitude, would hide real faults. Roundings are independent, so their total grows as √k
    (Higham and Mary, 2019). Each constant below is still the worst case, or near it, for a short sum.
    """
    dtype = np.dtype(dtype)
    if dtype in (E4M3, E5M2):
        # Hopper aligns the terms to 13 bits of fraction and truncates them; every 128 it adds them up in float32.
        return 8 * 2.0**-13 * min(1, (128 / max(k, 1)) ** 0.5) * magnitude
    if dtype.itemsize == 2 or (tf32 and dtype == np.float32):
        # Tensor cores multiply these exactly (tf32's inputs must be exact in it), and add by truncating, which drifts.
        return (8 + k**0.5) * sum_eps(dtype) * magnitude
    return (4 + k**0.5 / 8) * sum_eps(dtype) * magnitude


def product_error(a, b, dtype=None, tf32=False):
    """`sum_error` for each element of `a @ b`, multiplied as `dtype`: by default, a's."""
    return sum_error(abs(wide(a)) @ abs(wide(b)), a.shape[-1], dtype or a.dtype, tf32)


def assert_close(got, expected, error=0):
    """Each element is within its own `error` of the expected one, and then one rounding to the result's type."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape
    if got.dtype.kind in "iub":
        np.testing.assert_array_equal(got, expected)
        return
    info, got, is_finite = ml_dtypes.finfo(got.dtype), wide(got), np.isfinite(expected)
    np.testing.assert_array_equal(got[~is_finite], expected[~is_finite])
    floor = float(info.smallest_subnormal if info.bits < 32 else info.smallest_normal)  # a device may flush float32's
    with np.errstate(invalid="ignore"):
        bound = error + float(info.eps) * (abs(expected) + error) + floor
        wrong = np.argwhere(is_finite & ~(abs(got - expected) <= bound))
    for index in map(tuple, wrong[:1]):
        raise AssertionError(
            f"{len(wrong)} are wrong; at {index}, {got[index]} is not {expected[index]} ± {bound[index]}"
        )


def assert_product(got, a, b, plus=0, tf32=False):
    """`got` is `a @ b + plus`."""
    assert_close(got, wide(a) @ wide(b) + plus, product_error(a, b, tf32=tf32))


def assert_contraction(got, subscripts, a, b):
    expected, magnitude = (np.einsum(subscripts, f(wide(a)), f(wide(b)), optimize=True) for f in (np.asarray, abs))
    terms = np.einsum(subscripts, np.ones(a.shape), np.ones(b.shape), optimize=True).max()
    assert_close(got, expected, sum_error(magnitude, terms, a.dtype))


def quick(backend, **schedule):
    """Keywords for a product whose schedule is not what is tested. PoCL compiles the smallest tile soonest."""
    return {"backend": backend, "schedule": (SMALLEST if backend == "opencl" else {}) | schedule}


def random_schedule(rng, kernel, loop, allows=lambda config: True):
    """Any that the loop can run, whether or not it suits the sizes."""
    choices = {**kernel.spec().loops[loop].values, "ORDER": list(ORDERS), "SPLIT_K": [1, 1, 0, 2, 3, 5]}
    choices |= {"PACK": ["none"] * 5 + ["a", "b", "ab"], "LEAD_M": ["out", "in"], "LEAD_N": ["out", "in"]}
    choices |= {"LEAD_K": ["a", "b"]}
    idle = {"LOOP": loop, "SHARED": "swizzled", "CLUSTER": "none", "SWAP": False, "STORE": "tma"}
    while True:
        config = idle | {name: options[rng.integers(len(options))] for name, options in choices.items()}
        if loop == "unpack_wgmma":
            config["PART_M"] = config["TILE_M"]
        if loop == "wgmma":
            config["PART_N"] = config["TILE_N"]
            if config["STORE"] == "direct" and rng.random() < 0.5:  # more tiles allow it than the other kinds
                continue
        try:
            if allows(config):
                return kernel.spec().checked_config(config, "a test")
        except ks.UsageError:
            continue


def is_quick_on_a_cpu(config):
    """PoCL takes long to compile a large unrolled loop."""
    threads = config["TILE_M"] // config["PART_M"] * (config["TILE_N"] // config["PART_N"])
    if config["LOOP"] == "dot":
        return config["PART_M"] * config["PART_N"] * config["STAGES"] <= 4 and threads * config["TILE_K"] <= 256
    fetched = (config["TILE_M"] + config["TILE_N"]) * config["TILE_K"]
    return config["PART_M"] * config["PART_N"] * config["TILE_K"] <= 16 and fetched <= 4 * threads <= 256


def gpu(architecture, compute_units=132):
    """A description of a GPU that need not be present."""
    shared = {"sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90": 227, "sm_120": 99}[architecture] * 1024
    target = architecture + "a" * (int(architecture[3:]) >= 90)
    limits = (compute_units, 1 << 36, 1024, shared)
    return DeviceInfo("cuda", 0, architecture, "gpu", "CUDA", "13.0", architecture, target, *limits)


def kernel_for(architecture, gemm, a, b, *operands, out, groups=None, compute_units=132):
    descriptor, args = gemm._describe(a, b, gemm._epilogue, operands, 1, 0, None, out, groups)
    return OpKernel(GemmSpec(descriptor, args, gpu(architecture, compute_units), ORDERS))
