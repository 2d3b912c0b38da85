"""Hopper's ways to end a tile: by boxes, by consumers that take turns, and by a cluster that has shared out K."""

import contextlib

import numpy as np
import pytest
from emulator import EmulationError, emulate
from products import BF16, E4M3, assert_product, kernel_for, values, wide

from kernsmith import UsageError, ops

M, N, K = 328, 424, 200
TILINGS = {
    "tma": {"TILE_M": 128, "PART_M": 64, "TILE_N": 88, "STORE": "tma", "CLUSTER": "n", "STAGES": 2},
    "pingpong": {"TILE_M": 64, "PART_M": 64, "TILE_N": 152, "STORE": "pingpong", "CLUSTER": "m", "STAGES": 3},
    "tall pingpong": {"TILE_M": 128, "PART_M": 128, "TILE_N": 64, "STORE": "pingpong", "CLUSTER": "none", "STAGES": 2},
    "halves of K": {"TILE_M": 192, "PART_M": 64, "TILE_N": 88, "STORE": "tma", "CLUSTER": "k2", "STAGES": 2},
    "quarters of K": {"TILE_M": 128, "PART_M": 128, "TILE_N": 64, "STORE": "tma", "CLUSTER": "k4", "STAGES": 2},
}
whole_or_streamed = pytest.mark.parametrize(
    ("run", "split"),
    [(name, split) for name in TILINGS for split in (1, 0) if split or "of K" not in name],
    indirect=["run"],
)
ON_THE_CPU = pytest.param("emulator", marks=[pytest.mark.system, pytest.mark.compiler("c++")])


def integers(*shape):
    """Their sums are exact in bfloat16, nearly always, and so in any order."""
    return np.random.default_rng(shape).integers(-1, 2, shape).astype(BF16)


@pytest.fixture(params=[ON_THE_CPU, pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request):
    return request.param


def run_on(where, epilogue, *args, out, config, groups=None, seed=0):
    """Runs a product into `out`, and returns its source."""
    if where == "cuda":
        kernel = ops.Gemm(epilogue=epilogue, backend="cuda").kernel(*args, out=out, groups=groups)
        if "wgmma" not in kernel.spec().loops:
            pytest.skip("this GPU has no wgmma")
        kernel.using(config)(*kernel.args)
    else:
        kernel = kernel_for("sm_90", ops.Gemm(epilogue=epilogue), *args, out=out, groups=groups, compute_units=4)
        emulate(kernel, config, seed=seed)
    return kernel.source(config)


@pytest.fixture(params=TILINGS)
def run(request, where):
    def run(epilogue, *args, out, groups=None, **more):
        config = {"LOOP": "wgmma", "SWAP": False, "SPLIT_K": 1, "PACK": "none"} | TILINGS[request.param] | more
        return run_on(where, epilogue, *args, out=out, config=config, groups=groups)

    return run


def assert_rounded(got, exact):
    np.testing.assert_array_equal(wide(got), wide(exact.astype(BF16)))


@whole_or_streamed
def test_two_outputs_leave_by_boxes(run, split):
    a, b, bias, outs = integers(M, K), integers(N, K).T, integers(N), (*np.full((2, M, N), np.nan, BF16),)
    source = run(lambda acc, bias: (acc + bias, ops.relu(acc)), a, b, bias, out=outs, SPLIT_K=split)
    assert "#define OUTPUTS 2" in source
    assert_rounded(outs[0], wide(a) @ wide(b) + wide(bias))
    assert_rounded(outs[1], np.maximum(wide(a) @ wide(b), 0))


@whole_or_streamed
def test_a_swapped_tile_leaves_by_boxes_unless_its_warps_end_apart(run, split):
    a, b, outs = integers(M - 3, K), integers(N, K).T, (*np.full((2, M - 3, N), np.nan, BF16),)
    of_rows, of_columns = integers(M - 3, 1), integers(N)
    source = run(lambda acc, x, y: (acc + x, acc - y), a, b, of_rows, of_columns, out=outs, SWAP=True, SPLIT_K=split)
    end_together = "#define STREAMS 0" in source and "#define CLUSTER_K 1" in source
    assert ("#define BY_BOXES 1" in source) == end_together
    assert_rounded(outs[0], wide(a) @ wide(b) + wide(of_rows))
    assert_rounded(outs[1], wide(a) @ wide(b) - wide(of_columns))


@pytest.mark.parametrize(
    ("columns", "config"),
    [
        (128, {"TILE_M": 128, "PART_M": 64, "TILE_N": 256, "STAGES": 4, "CLUSTER": "m"}),
        (128, {"TILE_M": 256, "PART_M": 128, "TILE_N": 128, "STAGES": 4, "CLUSTER": "n"}),  # with one box for a warp
        (1, {"TILE_M": 64, "PART_M": 64, "TILE_N": 160, "STAGES": 7, "SPLIT_K": 0}),
        (8, {"TILE_M": 128, "PART_M": 64, "TILE_N": 80, "STAGES": 8, "STORE": "direct"}),  # with a stage fewer
        (128, {"TILE_M": 64, "PART_M": 64, "TILE_N": 64, "STAGES": 2, "SWAP": True, "SPLIT_K": 2}),
        (128, {"TILE_M": 128, "PART_M": 64, "TILE_N": 128, "STAGES": 3, "CLUSTER": "k4"}),  # the last block has no step
    ],
    ids=str,
)
def test_block_scales_travel_with_their_tiles(where, columns, config):
    rng, steps, out = np.random.default_rng(0), 9, np.full((M, N), np.nan, BF16)
    a, b = integers(M, 128 * steps).astype(E4M3), integers(N, 128 * steps).astype(E4M3).T
    sa, sb = (np.exp2(rng.integers(-2, 3, x)).astype(np.float32) for x in ((M, steps), (steps, -(-N // columns))))
    usual = {"LOOP": "wgmma", "SWAP": False, "SPLIT_K": 1, "PACK": "none", "STORE": "tma", "CLUSTER": "none"}
    run_on(where, None, ops.Scaled(a, sa, (1, 128)), ops.Scaled(b, sb, (128, columns)), out=out, config=usual | config)
    assert_rounded(out, wide(a) * sa.repeat(128, 1) @ (wide(b) * sb.repeat(128, 0).repeat(columns, 1)[:, :N]))


def test_a_box_never_passes_the_end_of_a_group(run):
    ends, out = np.int32([5, 5, 150, 166, 300]), np.full((M, N), np.nan, BF16)
    a, b = integers(M, K), integers(len(ends), N, K).mT
    assert "#define BY_BOXES 1" in run(None, a, b, out=out, groups=ends)
    parts = [part @ own for part, own in zip(np.split(wide(a), ends), [*wide(b), np.zeros((K, N))], strict=True)]
    assert_rounded(out, np.concatenate(parts))


def test_groups_along_k_may_be_empty(run):
    ends, out = np.int32([70, 70, 75, K]), np.full((4, 136, 152), np.nan, BF16)
    a, b = integers(K, 136).T, integers(K, 152)
    run(None, a, b, out=out, groups=ends)
    parts = zip(np.split(wide(a), ends[:-1], 1), np.split(wide(b), ends[:-1]), strict=True)
    assert_rounded(out, np.stack([x @ y for x, y in parts]))


def test_both_axes_are_reduced(run):
    a, b, outs = integers(M, K), integers(K, N), (np.zeros(M, np.float32), np.zeros(N, np.float32))
    run(lambda acc: (ops.sum(acc, axis=-1), ops.sum(acc, axis=-2)), a, b, out=outs)
    for axis, out in zip((1, 0), outs, strict=True):
        np.testing.assert_array_equal(out, (wide(a) @ wide(b)).sum(axis))


@pytest.mark.system
@pytest.mark.compiler("c++")
def test_consumers_that_do_not_wait_their_turn_go_wrong():
    a, b, out = integers(M, K), integers(K, N), np.zeros((M, N), BF16)
    kernel = kernel_for("sm_90", ops.Gemm(), a, b, out=out, compute_units=2)
    config = {"LOOP": "wgmma", "SWAP": False, "SPLIT_K": 1} | TILINGS["tall pingpong"]
    with pytest.raises(EmulationError):
        emulate(kernel, config, edit=lambda source: source.replace("turnstile.enter();", ""))


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
@pytest.mark.parametrize(("cluster", "split"), [("k2", 1), ("k4", 1), ("k2", 3)])
def test_a_cluster_adds_its_sums_in_a_fixed_order(where, dtype, cluster, split):
    rng, results = np.random.default_rng(0), set()
    a, b = values(rng, (40, 1104), dtype), values(rng, (136, 1104), dtype).T
    config = {"LOOP": "wgmma", "TILE_M": 64, "PART_M": 64, "TILE_N": 48, "STAGES": 3, "STORE": "direct", "SWAP": True}
    for seed in range(3):
        out = np.zeros((40, 136), np.int32 if dtype == np.int8 else np.float32)
        run_on(where, None, a, b, out=out, config=config | {"CLUSTER": cluster, "SPLIT_K": split}, seed=seed)
        assert_product(out, a, b)
        results.add(out.tobytes())
    assert len(results) == 1


@pytest.mark.system
@pytest.mark.compiler("c++")
@pytest.mark.parametrize("wait", ["await(vacant(), phase);", "await(filled(), phase);", "cluster.await_ring(work);"])
def test_a_cluster_needs_each_of_its_waits(wait):
    a, b, out = integers(1536, K), integers(K, 512), np.zeros(1536, np.float32)
    kernel = kernel_for("sm_90", ops.Gemm(epilogue=lambda acc: ops.sum(acc, axis=-1)), a, b, out=out, compute_units=2)
    config = {"LOOP": "wgmma", "SWAP": False, "SPLIT_K": 1} | TILINGS["halves of K"]

    def check(edit):
        emulate(kernel, config, edit=edit)
        np.testing.assert_array_equal(out, (wide(a) @ wide(b)).sum(1))

    check(None)
    with pytest.raises(AssertionError):
        check(lambda source: source.replace(wait, ""))


def test_consumers_cannot_take_turns_on_a_tile_that_they_share():
    a, out = integers(256, 256), np.zeros((256, 256), BF16)
    with pytest.raises(UsageError, match="TILE_M == PART_M"):
        kernel_for("sm_90", ops.Gemm(), a, a, out=out).source(TILINGS["pingpong"] | {"LOOP": "wgmma", "TILE_M": 128})


@pytest.mark.system
def test_block_scaled_integers_compile_at_every_width_that_they_allow(nvrtc):
    stored, scales = np.empty((512, 512), np.int8), np.empty((512, 4), np.float32)
    a, b = ops.Scaled(stored, scales, (1, 128)), ops.Scaled(stored.T, scales.T, (128, 1))
    spec = kernel_for("sm_90", ops.Gemm(), a, b, out=np.empty((512, 512), BF16)).spec()
    allowed = []
    for width in range(128, 257, 16):
        with contextlib.suppress(UsageError):
            config = spec.checked_config({"LOOP": "wgmma", "TILE_M": 64, "PART_M": 64, "TILE_N": width}, "")
            assert all(nvrtc.compile(unit, "sm_90a").image for unit in spec.units(config, ()))
            allowed.append(width)
    assert allowed == [128, 160, 192, 224, 256]
