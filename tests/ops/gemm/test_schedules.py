"""Spaces, orders of tiles, tuning and remembering; and that every loop compiles for every architecture."""

import json

import numpy as np
import pytest
from products import (
    BF16,
    E4M3,
    SMALLEST,
    assert_contraction,
    assert_product,
    kernel_for,
    quick,
    random_schedule,
    values,
    wide,
)

import kernsmith as ks
from kernsmith import ops
from kernsmith.ops.gemm import choices
from kernsmith.ops.gemm.correction import shipped_correction
from kernsmith.ops.gemm.lowering import make_plan
from kernsmith.ops.gemm.schedule import ORDERS, Schedule
from kernsmith.ops.generate.program import CodegenContext
from kernsmith.ops.trace.tape import replay

A, B = (values(np.random.default_rng(0), shape, np.float32) for shape in ((24, 32), (32, 40)))


def narrowed(kernel, *conditions):
    base = kernel.default | SMALLEST
    fixed = [f"{name} == {value!r}" for name, value in base.items() if not any(name in c for c in conditions)]
    kernel.space = kernel.space.where(fixed, conditions)
    return kernel


@pytest.mark.parametrize("name", ORDERS)
def test_each_order_visits_each_tile_once(name):
    for rows, columns in [(1, 1), (1, 9), (7, 3), (8, 8), (19, 27), (33, 16)]:
        row, column = replay(ORDERS[name], (np.arange(rows * columns), np.array(rows), np.array(columns)))
        assert sorted(zip(row, column, strict=True)) == list(np.ndindex(rows, columns))


@pytest.mark.system
def test_an_order_of_ones_own_joins_the_space_and_a_false_one_is_refused():
    orders = {
        "backwards": lambda block, rows, columns: (rows - 1 - block // columns, block % columns),
        "lossy": lambda block, rows, columns: (block % rows, block % columns * 0),
    }
    kernel = ops.Gemm(backend="opencl", orders=orders).kernel(A, B)
    assert {"grouped", "backwards"} < set(kernel.space.parameters["ORDER"])
    kernel.using(SMALLEST, ORDER="backwards")(*kernel.args)
    assert_product(kernel.args[-1], A, B)
    with pytest.raises(ks.LaunchError, match="lossy does not visit each"):
        kernel.using(ORDER="lossy")(*kernel.args)


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype"), [(7, 15, 0, np.float32), (25, 37, 997, np.float64), (1, 300, 300, BF16), (9, 9, 9, E4M3)]
)
def test_the_default_lies_in_the_space(m, n, k, dtype):
    a, b, gemm = np.empty((m, k), dtype), np.empty((k, n), dtype), ops.Gemm(epilogue=lambda x: ops.sum(x, axis=-1))
    reducing = kernel_for("sm_90", gemm, a, b, out=np.empty(m, np.float32))
    plain = kernel_for("sm_90", ops.Gemm(), a, b, out=np.empty((m, n), dtype))
    assert reducing.default in reducing.space
    assert plain.default in plain.space


@pytest.mark.parametrize(("m", "width"), [(409, 104), (1183, 152)])
def test_a_linear_layers_tiles_fit_its_rows_in_eights(m, width):
    x, w, out = np.empty((m, 14336), BF16), np.empty((4096, 14336), BF16), np.empty((m, 4096), BF16)
    default = kernel_for("sm_90", ops.Gemm(), x, w.T, out=out).default
    assert (default["SWAP"], default["TILE_N"]) == (True, width)


@pytest.mark.system
def test_bytes_are_packed_from_rows_of_odd_length():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((5, 131), (131, 45)))
    np.testing.assert_array_equal(ops.matmul(a, b, **quick("opencl", PACK="b")), a.astype(np.int64) @ b)


@pytest.mark.system
@pytest.mark.parametrize(("pair", "dtype"), [(ops.Split, np.float16), (ops.Dual, BF16), (ops.Split, E4M3)])
def test_pairs_of_narrow_numbers_are_packed(pair, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((2, 5, 9), (2, 9, 6)))
    got = ops.matmul(pair(*a), pair(*b), out_dtype=np.float32, **quick("opencl", PACK="b"))
    (x, dx), (y, dy) = wide(a), wide(b)
    np.testing.assert_array_equal(got, [x @ y - dx @ dy * (pair is ops.Split), x @ dy + dx @ y])


@pytest.mark.gpu
@pytest.mark.parametrize("stages", [2, 3, 4])
@pytest.mark.parametrize("tile_k", [16, 32])
def test_few_double_sums_are_carried_from_tile_to_tile(stages, tile_k):
    a, b = (values(np.random.default_rng(0), shape, np.float64) for shape in ((3, 5, 7, 11), (5, 9, 11, 4)))
    shape = {"TILE_M": 16, "TILE_N": 32, "TILE_K": tile_k, "PART_M": 16, "PART_N": 16, "STAGES": stages}
    order = {"SHARED": "swizzled", "SPLIT_K": 1, "PACK": "none", "LEAD_M": "out", "LEAD_N": "in", "LEAD_K": "a"}
    got = ops.contract("ikac,kbcj->ijab", a, b, backend="cuda", schedule={"LOOP": "mma", **shape, **order})
    assert_contraction(got, "ikac,kbcj->ijab", a, b)


@pytest.mark.system
def test_ks_tune_checks_and_times_several_launches_on_strided_arrays(tmp_path):
    gemm, out = ops.Gemm(backend="opencl", epilogue=ops.relu), np.zeros((24, 80), np.float32)[::-1, ::2]
    kernel = narrowed(gemm.kernel(A[:, ::-1], B, out=out), "SPLIT_K <= 2")
    options = {"quiet": True, "store": tmp_path, "metrics": {"FLOP/s": "2 * m * n * k / time"}}
    result = ks.tune(kernel, kernel.args, expect={"out": np.maximum(wide(A[:, ::-1]) @ B, 0)}, **options)
    assert {(trial.status, trial.verified) for trial in result.trials} == {("ok", True)}
    assert not out.any()
    wrong = gemm.reference(A[:, ::-1], B)
    wrong[3, 5] += 1
    with pytest.raises(ks.TuningError, match=r"out\[3, 5\]: got"):
        ks.tune(kernel, kernel.args, expect={"out": wrong}, **options)


@pytest.mark.system
def test_a_tuned_schedule_is_remembered_and_used(tmp_path, compiles):
    gemm = ops.Gemm(backend="opencl", tuned=tmp_path / "gemm.json")
    best = gemm.tune(narrowed(gemm.kernel(A, B), "ORDER in ('grouped', 'column')")).best
    (choice,) = json.loads((tmp_path / "gemm.json").read_text())["choices"]
    assert (choice["config"], choice["verified"]) == (best.config, True)
    compiles.clear()
    assert_product(ops.matmul(A, B, backend="opencl", tuned=tmp_path / "gemm.json", tune=True), A, B)
    assert not compiles, "the winner's binary was cached by tuning it"


@pytest.mark.parametrize("backend", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.system
def test_tune_true_tunes_once(backend, cache_dir, monkeypatch):
    runs, tune = [], choices.tune
    budget = {"budget": 1} if backend == "opencl" else {}
    monkeypatch.setattr(choices, "tune", lambda *args: runs.append(tune(*args, **budget)) or runs[-1])
    size, dtype = (64, np.float32) if backend == "opencl" else (1000, np.float16)
    a, b = (values(np.random.default_rng(1), (size, size), dtype) for _ in range(2))
    for _ in range(3):
        assert_product(ops.matmul(a, b, backend=backend, tune=True), a, b)
    assert len(runs) == 1
    assert {trial.status for trial in runs[0].trials} == {"ok"}
    assert (cache_dir / "tuned" / "gemm.json").exists()


@pytest.mark.parametrize(
    ("architecture", "dtype", "loop"),
    [
        ("sm_75", np.float16, "fma"),
        ("sm_80", np.float64, "mma"),
        ("sm_80", E4M3, "fma"),
        ("sm_86", np.int8, "mma"),
        ("sm_89", E4M3, "mma"),
        ("sm_90", np.complex64, "fma"),
        ("sm_90", np.float32, "fma"),
        ("sm_90", BF16, "wgmma"),
        ("sm_90", E4M3, "wgmma"),
        ("sm_120", BF16, "mma"),
    ],
)
def test_each_architecture_gets_its_best_loop_and_that_compiles(nvrtc, architecture, dtype, loop):
    def is_small(config):
        """The default has a large tile already, and NVRTC's time grows with the sums that a thread holds."""
        return config["PART_M"] * config["PART_N"] <= {"fma": 8, "mma": 1024, "wgmma": 8192}[loop]

    a, bias, rng = np.empty((1024, 1024), dtype), np.empty(1024, np.float32), np.random.default_rng(0)
    out = np.empty((1024, 1024), dtype if dtype == np.complex64 else BF16)
    kernel = kernel_for(architecture, ops.Gemm(epilogue=lambda x, bias: x + bias), a, a.T, bias, out=out)
    assert kernel.default["LOOP"] == loop
    assert kernel.default in kernel.space
    for config in (kernel.default, random_schedule(rng, kernel, loop, is_small)):
        for unit in kernel.spec().units(config, ()):
            assert nvrtc.compile(unit, kernel.spec().device.target).image.startswith(b"\x7fELF")


@pytest.mark.parametrize("partial", [{"PART_M": 4, "PART_N": 4}, {"TILE_K": 8}, {"STAGES": 1}], ids=str)
def test_values_that_tensor_cores_cannot_take_leave_a_large_product_to_the_tiled_loop(partial):
    a = np.empty((2048, 2048), np.float16)
    spec = kernel_for("sm_80", ops.Gemm(), a, a, out=np.empty_like(a)).spec()
    assert spec.checked_config(partial, "a test")["LOOP"] == "fma"


def test_every_point_of_a_space_can_be_planned():
    a, b = np.empty((9, 40, 24, 72), np.float16), np.empty((72, 300, 40), np.float16)
    kernel = kernel_for("sm_90", ops.Gemm("abcd,deb->eca"), a, b, out=np.empty((300, 24, 9), np.float16))
    configs, planner = list(kernel.space.examples()), kernel.spec()
    assert {config["LOOP"] for config in configs} == {"fma", "mma", "wgmma"}
    assert all(planner.plan(config, kernel.spec().arguments).plan.launches for config in configs)


def test_hopper_leaves_to_other_loops_what_it_would_be_wasteful_or_impossible_to_pack():
    def loop(gemm, a, b, m, n):
        return kernel_for("sm_90", gemm, a, b, out=spread(m, n)).default["LOOP"]

    def spread(*shape, dtype=np.float16):
        """It has no memory, and is never read."""
        size = np.dtype(dtype).itemsize
        return np.lib.stride_tricks.as_strided(np.empty(1, dtype), shape, (shape[-1] * size, size)[-len(shape) :])

    edges, far = np.empty(400_000, np.float16), 2**31 + 8
    toeplitz = ops.Layout((200_000, 200_000), lambda i, j, edges: edges[i - j + 199_999], [edges])
    weights, scales = np.empty((8192, 28672), np.int8), np.empty(28672, np.float16)
    assert loop(ops.Gemm(), toeplitz, spread(200_000, 128), 200_000, 128) == "mma"
    assert loop(ops.Gemm(transform_b=lambda w, s: w * s), spread(16, 8192), (weights, scales), 16, 28672) == "mma"
    assert loop(ops.Gemm(), spread(far, 8), spread(8, 8), far, 8) == "dot"
    assert loop(ops.Gemm(), spread(4097, 4093), spread(4093, 4095), 4097, 4095) == "wgmma"


def test_the_shipped_table_serves_any_sm_90_card_and_both_16_bit_types():
    """It is a stored file too, so this holds the keys of tuned products fixed."""

    def shipped_for(kernel):
        spec = kernel.spec()
        return [each.config for each in spec.table(choices.SHIPPED).exact_key(spec, spec.case())][:1]

    stored = json.loads(choices.SHIPPED.read_text())["choices"]
    (expected,) = (each["config"] for each in stored if [each["key"][name] for name in "mnk"] == [384, 384, 24576])
    for dtype in (BF16, np.float16):
        a, out = np.empty((384, 24576), dtype), np.empty((384, 384), dtype)
        kernel = kernel_for("sm_90", ops.Gemm(), a, np.empty((24576, 384), dtype), out=out)
        assert shipped_for(kernel) == [expected]
    assert all(kernel.spec().checked_config(each["config"], "the table") == each["config"] for each in stored)
    elsewhere = kernel_for("sm_80", ops.Gemm(), a, a.T, out=out)
    assert shipped_for(elsewhere) == []


@pytest.mark.parametrize(
    ("dtype", "shape", "loop"),
    [
        (np.float32, (1, 1, 4096, 4096), "dot"),
        (np.float32, (1, 16, 16, 100_000), "dot"),
        (BF16, (20_000, 8, 8, 8), "dot"),
        (np.float64, (1, 1, 9000, 7000), "dot"),
        (BF16, (1, 300_000, 16, 40), "mma"),
        (BF16, (9000, 32, 32, 32), "mma"),
        (E4M3, (1, 1, 2048, 2048), "wgmma"),
    ],
)
def test_what_memory_bounds_gets_small_tiles_unless_it_must_widen_bytes(dtype, shape, loop):
    batch, m, n, k = shape
    a, b, out = np.empty((batch, m, k), dtype), np.empty((batch, n, k), dtype).mT, np.empty((batch, m, n), np.float32)
    assert kernel_for("sm_90", ops.Gemm(), a, b, out=out).default["LOOP"] == loop


@pytest.mark.parametrize(("loop", "dtype"), [("fma", np.float32), ("mma", np.float64)])
@pytest.mark.parametrize(("tiles", "resident"), [(100, 1), (132, 1), (133, 2), (264, 2)])
def test_a_partial_wave_leaves_no_room_to_crowd_where_launches_overlap(loop, dtype, tiles, resident):
    a, b, out = np.empty((64 * tiles, 512), dtype), np.empty((512, 64), dtype), np.empty((64 * tiles, 64), dtype)
    parts = {"fma": {"PART_M": 4, "PART_N": 8, "STAGES": 2}, "mma": {"PART_M": 32, "PART_N": 32, "STAGES": 3}}[loop]
    given = {"LOOP": loop, "TILE_M": 64, "TILE_N": 64, "TILE_K": 16, "SPLIT_K": 1, "PACK": "none", **parts}

    def blocks_that_fit(architecture, shared_bytes):
        spec = kernel_for(architecture, ops.Gemm(), a, b, out=out).spec()
        (launch,) = spec.plan(spec.checked_config(given, "a test"), spec.arguments).plan.launches
        return shared_bytes // (launch.shared_bytes + 1024)

    assert blocks_that_fit("sm_90", 228 << 10) == resident
    assert blocks_that_fit("sm_80", 164 << 10) > resident


def test_no_default_has_more_tiles_than_a_launch_can_count():
    rows = 2**35
    a, out = (np.lib.stride_tricks.as_strided(np.empty(1, np.float32), (rows, 3), (12, 4)) for _ in range(2))
    spec = kernel_for("sm_90", ops.Gemm(), a, np.empty((3, 3), np.float32), out=out).spec()
    tile = max(spec.default["TILE_M"], spec.default["TILE_N"])
    assert rows // tile < 2**31


def test_a_batch_too_large_for_any_launch_is_refused_by_name():
    a, out = (np.lib.stride_tricks.as_strided(np.empty(1, np.float32), (2**32, 2, 2), (16, 8, 4)) for _ in range(2))
    spec = kernel_for("sm_90", ops.Gemm(), a, a, out=out).spec()
    context = CodegenContext(spec.device, spec.arguments.values, spec.names, ORDERS)
    with pytest.raises(ks.LaunchError, match="too many"):
        make_plan(spec.problem, Schedule.of(spec.default), context)


def test_a_few_rows_by_a_long_weight_take_one_launch():
    x, w, out = np.empty((40, 12288), BF16), np.empty((3840, 12288), BF16), np.empty((40, 3840), BF16)
    default = kernel_for("sm_90", ops.Gemm(), x, w.T, out=out).default
    assert default["CLUSTER"] in ("k2", "k4")
    assert default["SPLIT_K"] == 1


def test_the_correction_is_bounded_on_features_unlike_any_that_it_has_seen():
    correction = shipped_correction()
    features = 1000 * np.random.default_rng(0).standard_normal((200, len(correction.centre)))
    assert abs(correction.logarithms(features)).max() <= 0.5


def test_a_long_float32_product_does_not_end_in_a_half_empty_wave():
    a, b, out = (np.empty(shape, np.float32) for shape in ((3500, 3001), (3500, 6143), (3001, 6143)))
    assert kernel_for("sm_90", ops.Gemm(), a.T, b, out=out).default["SPLIT_K"] == 0


def test_a_loop_that_is_named_though_slower_still_gets_large_tiles():
    a = np.empty((6144, 6144), np.float16)
    config = kernel_for("sm_90", ops.Gemm(), a, a, out=np.empty_like(a)).spec().checked_config({"LOOP": "mma"}, "")
    assert config["TILE_M"] * config["TILE_N"] == 128 * 256
