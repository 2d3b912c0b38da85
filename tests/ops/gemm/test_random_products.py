"""Shapes, strides, dtypes, parts and schedules, all drawn from a seed, against float64 NumPy.

A backend that is named for an architecture, such as sm_90, is the emulator.
"""

import numpy as np
import pytest
from emulator import emulate
from products import (
    BF16,
    E4M3,
    E5M2,
    LAYOUTS,
    assert_close,
    assert_contraction,
    is_quick_on_a_cpu,
    kernel_for,
    laid_out,
    product_error,
    random_schedule,
    sum_eps,
    values,
    wide,
)

from kernsmith import ops

DTYPES = {
    "fma": [np.float32, np.float32, np.float64, np.int32, np.complex64, np.float16, BF16, np.int8, np.complex128],
    "mma": [np.float16, BF16, np.float16, np.int8, np.float32, np.float64, E4M3],
    "wgmma": [np.float16, BF16, np.float16, BF16, E4M3, np.int8, E5M2, np.float32],
}
DTYPES["dot"] = DTYPES["fma"][1:]
SEMIRINGS = {"min_plus": (np.min, np.add), "max_plus": (np.max, np.add), "max_min": (np.max, np.minimum)}
#: An epilogue, the axes that each of its operands has, the same in NumPy, and a bound on its slope.
EPILOGUES = [
    (None, [], lambda x: x, lambda: 1),
    (lambda x, bias: ops.relu(x + bias), ["n"], lambda x, bias: np.maximum(x + bias, 0), lambda bias: 1),
    (
        lambda x, bias, r: ops.silu(x + bias) * r,
        ["n", "mn"],
        lambda x, b, r: (x + b) * np.exp(-np.logaddexp(0, -x - b)) * r,
        lambda bias, r: 1.1 * abs(r),
    ),
    (
        lambda x, s, r: ops.where(r > 0, x * s, r),
        ["m", "mn"],
        lambda x, s, r: np.where(r > 0, x * s, r),
        lambda s, r: abs(s) * (r > 0),
    ),
]
CONTRACTIONS = [
    "adb,cd->cba",
    "ae,dcbe->dcba",
    "dca,cbd->ba",
    "ceda,dbe->cba",
    "fbea,cedf->dcba",
    "zab,bzc->cza",
    "aab,cbd->ca",
]


def cases(cpu, gpu, emulated):
    marks = [pytest.mark.system, pytest.mark.compiler("c++")]
    on_emulator = [
        pytest.param(architecture, loop, seed, marks=marks)
        for (architecture, loop), count in emulated.items()
        for seed in range(count)
    ]
    on_gpu = [pytest.param("cuda", loop, seed, marks=pytest.mark.gpu) for loop in DTYPES for seed in range(gpu)]
    on_cpu = [
        pytest.param("opencl", loop, seed, marks=[pytest.mark.system] * (seed > 1))
        for loop in ("fma", "dot")
        for seed in range(cpu)
    ]
    return pytest.mark.parametrize(("backend", "loop", "seed"), on_cpu + on_emulator + on_gpu)


def pick(rng, options):
    return options[rng.integers(len(options))]


def run(rng, backend, loop, options, a, b, *operands, out, with_passes):
    """Packing and splitting each compile one more kernel, so on a CPU only the cases `with_passes` draw them."""
    if is_emulated := backend.startswith("sm_"):  # with so few multiprocessors that a block takes several tiles
        kernel = kernel_for(backend, ops.Gemm(**options), a, b, *operands, out=out, compute_units=pick(rng, [2, 3, 4]))
    else:
        kernel = ops.Gemm(backend=backend, **options).kernel(a, b, *operands, out=out)
    if loop not in kernel.spec().loops:
        pytest.skip(f"this GPU has no {loop} loop for {a.dtype}")
    on_cpu = kernel.spec().device.kind == "cpu"

    def suits_a_cpu(config):
        return is_quick_on_a_cpu(config) and (config["PACK"] != "none") == (config["SPLIT_K"] > 1) == with_passes

    config = random_schedule(rng, kernel, loop, lambda config: not on_cpu or suits_a_cpu(config))
    print(kernel, config, [(x.dtype, x.shape, x.strides) for x in kernel.args])
    if is_emulated:
        emulate(kernel, config, seed=rng.integers(1000))
    else:
        kernel.using(config)(*kernel.args)


def exact_in_tf32(array):
    return array.astype(np.float16).astype(array.dtype) if array.dtype == np.float32 else array


def result_type(rng, dtype):
    return np.int32 if dtype == np.int8 else pick(rng, [BF16, np.float32]) if dtype in (E4M3, E5M2) else dtype


@cases(
    cpu=10,
    gpu=60,
    emulated={
        ("sm_80", "mma"): 6,
        ("sm_89", "mma"): 7,
        ("sm_90", "mma"): 7,
        ("sm_90", "wgmma"): 24,
        ("sm_90", "fma"): 2,
        ("sm_90", "dot"): 8,
    },
)
def test_a_random_product_is_right(backend, loop, seed):
    rng = np.random.default_rng([seed, len(loop), loop == "fma"])
    dtype, most = DTYPES[loop][seed % len(DTYPES[loop])], {"opencl": 70, "cuda": 600}.get(backend, 400)
    step = pick(rng, [1, 8, 16, 16])
    m, n, k = (int(step * rng.integers(1 + (step == 1), pick(rng, [most // 2, most]) // step + 1)) for _ in range(3))
    if loop == "dot":
        m, n = pick(rng, [(1, n), (m, 1), (3, n), (m, 8), (4, 4), (1, 1)])
    batches = pick(rng, [((), ())] * 4 + [((3,), (3,)), ((2,), ()), ((2, 1), (3,))])
    layouts = LAYOUTS[:4] * 3 + LAYOUTS
    a = laid_out(exact_in_tf32(values(rng, (*batches[0], m, k), dtype)), pick(rng, layouts))
    b = laid_out(exact_in_tf32(values(rng, (*batches[1], k, n), dtype)), pick(rng, layouts))
    out_type, is_complex = result_type(rng, dtype), np.dtype(dtype).kind == "c"
    options, x, y = {"tf32": loop in ("mma", "wgmma")}, wide(a), wide(b)

    if rng.random() < 0.25:  # f(0) is not 0, and every value is exact
        options["transform_a"], x = (lambda v: ops.cast(ops.where(v.real > 0, v, 1), dtype)), np.where(x.real > 0, x, 1)
    if loop in ("fma", "dot") and not is_complex and rng.random() < 0.4:
        options["semiring"] = pick(rng, list(SEMIRINGS))
        add, multiply = SEMIRINGS[options["semiring"]]
        expected = add(multiply(x[..., :, :, None], y[..., None, :, :]), axis=-2)
        error = sum_eps(dtype) * abs(expected)  # only the term that wins is rounded
    else:
        expected, error = x @ y, product_error(x, y, dtype, options["tf32"])
    epilogue, axes, in_numpy, slope = pick(rng, EPILOGUES[: 1 if is_complex else 2 if out_type == np.int32 else 4])
    shapes = {"n": (n,), "m": (m, 1), "mn": (m, n)}
    operands = [laid_out(values(rng, shapes[each], out_type), pick(rng, layouts[::4])) for each in axes]
    out = laid_out(np.zeros(expected.shape, out_type), pick(rng, layouts[:1] * 10 + layouts))

    run(rng, backend, loop, options | {"epilogue": epilogue}, a, b, *operands, out=out, with_passes=seed in (3, 4, 6))
    operands = [wide(each) for each in operands]
    result = in_numpy(expected, *operands)
    own_error = 8 * sum_eps(dtype) * (abs(expected) + abs(operands[0])) if epilogue else 0  # a GPU's sigmoid takes 4
    assert_close(out, result, slope(*operands) * (error + own_error))
    around = wide(out.base)
    assert np.count_nonzero((around != 77) & ~np.isnan(around)) <= out.size, "it wrote between the result's elements"


@cases(cpu=7, gpu=21, emulated={("sm_80", "mma"): 2, ("sm_90", "wgmma"): 4})
@pytest.mark.system
def test_a_random_contraction_is_right(backend, loop, seed):
    rng = np.random.default_rng([seed, len(loop), 2])
    subscripts, dtype = CONTRACTIONS[seed % len(CONTRACTIONS)], pick(rng, DTYPES[loop][:4])
    lengths = [1, 3, 4, 5, 8] if backend == "opencl" else pick(rng, [[8, 16, 24], [1, 3, 8, 12, 17]])
    extents = {letter: pick(rng, lengths) for letter in sorted(set(subscripts)) if letter.isalpha()}
    a, b = (values(rng, [extents[x] for x in term], dtype) for term in subscripts.split("->")[0].split(","))
    out = np.zeros([extents[x] for x in subscripts.split("->")[1]], result_type(rng, dtype))
    run(rng, backend, loop, {"subscripts": subscripts}, a, b, out=out, with_passes=seed == 4)
    assert_contraction(out, subscripts, a, b)
