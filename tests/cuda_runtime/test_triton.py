"""Triton's kernels, which kernsmith launches itself."""

import gc
import os

import pytest

import kernsmith as ks
from kernsmith.cache import settings
from kernsmith.cache.directory import CacheDir

triton = pytest.importorskip("triton")
tl = triton.language
N = 1024


@triton.jit
def axpy(y, x, a, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(y + i, i < n) + a * tl.load(x + i, i < n), i < n)


@triton.jit
def first_tile(y, x, n, BLOCK: tl.constexpr):
    """Its descriptor is built on the device, in scratch memory."""
    tiles = tl.make_tensor_descriptor(x, [n], [1], [BLOCK])
    tl.store(y + tl.arange(0, BLOCK), tiles.load([0]))


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def autotuned(function, *blocks, **options):
    configs = [triton.Config({"BLOCK": block}, num_warps=2) for block in blocks]
    return ks.triton.autotune(configs, ["n"], cache_results=False, **options)(function)


def test_each_call_is_one_launch_with_its_own_grid_stream_and_arguments(gpu, library):
    kernel = autotuned(axpy, 128)
    kernel[grid](library.ones(N), library.ones(N), 2.0, N)
    for a, given, blocks in [(3.0, grid, 8), (0.5, (9,), 9)]:
        y, x = library.ones(N), library.ones(N)
        with library.on_new_stream() as stream, gpu.recording() as calls:
            kernel[given](y, x, a, n=N)
        assert len(calls) == 1
        assert calls.launch.unpack("QQfi") == (library.address(y), library.address(x), a, N)
        assert (calls.launch.block, calls.launch.stream) == ((64, 1, 1), stream)
        assert calls.launch.grid == (blocks, 1, 1)
    with gpu.recording() as calls:
        kernel[(0,)](y, x, 1.0, N)
        kernel[(8, 2, 3)](y, x, 1.0, N)
    assert calls.launch.grid == (8, 2, 3)


def test_a_misaligned_tensor_gets_a_binary_that_does_not_assume_alignment(gpu, torch):
    kernel, y, x = autotuned(axpy, 128), torch.ones(N + 4, device="cuda"), torch.ones(N, device="cuda")
    with gpu.recording() as calls:
        for first in (0, 1, 4):
            kernel[grid](y[first : first + N], x, 1.0, N)
    aligned, misaligned, aligned_again = (each.module for each in calls.launches)
    assert aligned is aligned_again is not misaligned


def test_tensors_decide_the_device(gpu, torch):
    kernel, before = autotuned(axpy, 128), gpu.thread_state
    with gpu.recording() as calls:
        for device in ("cuda:1", "cuda:0", "cuda:1"):
            kernel[grid](torch.ones(N, device=device), torch.ones(N, device=device), 1.0, N)
    assert [each.device for each in calls.launches] == [1, 0, 1]
    assert gpu.thread_state == before


def test_scratch_memory_is_for_one_stream_and_outlives_a_graph_that_captured_it(gpu, torch):
    kernel, y, x = autotuned(first_tile, 128), torch.ones(N, device="cuda"), torch.ones(N, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        with gpu.capturing(stream.cuda_stream) as graph:
            kernel[(2,)](y, x, N)
        with gpu.recording() as larger:
            kernel[(500,)](y, x, N)
    with gpu.recording() as elsewhere:
        kernel[(2,)](y, x, N)
    captured, large, other = (gpu.block_at(each.launch.pointers[2]) for each in (graph.calls, larger, elsewhere))
    assert large.nbytes >= 500 * 128
    assert other is not captured
    assert not captured.is_freed


def test_each_graph_has_scratch_memory_of_its_own_which_goes_with_it(gpu, torch):
    kernel, y, x = autotuned(first_tile, 128), torch.ones(N, device="cuda"), torch.ones(N, device="cuda")
    graphs = []
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(2):
            with gpu.capturing(stream.cuda_stream) as graph:
                kernel[(2,)](y, x, N)
                kernel[(2,)](x, y, N)
            graphs.append(graph)
        with gpu.recording() as calls:
            kernel[(2,)](y, x, N)
    (first,), (second,), (eager,) = (
        {gpu.block_at(launch.pointers[2]) for launch in each.launches}
        for each in (graphs[0].calls, graphs[1].calls, calls)
    )
    assert len({first, second, eager}) == 3
    gpu.cuGraphDestroy(graphs[0].handle)
    gc.collect()
    assert [each.is_freed for each in (first, second, eager)] == [True, False, False]


def test_trials_get_their_scalars_beside_the_scratch_memory(gpu, torch):
    kernel = autotuned(first_tile, 64, 128, exam=False, jobs=1)
    kernel[(2,)](torch.ones(N, device="cuda"), torch.ones(N, device="cuda"), N)
    sizes = {entry["parameters"][2] for entry in gpu.take_logs() if entry["kernel"] == "first_tile"}
    assert sizes == {N.to_bytes(4, "little").hex()}


def test_threads_do_not_share_the_scratch_memory_of_their_default_streams(gpu, torch, in_new_thread):
    launcher = ks.triton.Kernel(first_tile, grid=1, constants={"BLOCK": 128, "num_warps": 2}).using()
    args = torch.ones(N, device="cuda"), torch.ones(N, device="cuda"), N
    with gpu.recording() as calls:
        launcher(*args, stream=2)
        in_new_thread(launcher, *args, stream=2)
    assert len({each.pointers[2] for each in calls.launches}) == 2


def test_a_lazily_negated_tensor_is_refused_after_a_plain_one_of_its_layout(gpu, torch):
    kernel, y = autotuned(axpy, 128), torch.ones(N, device="cuda")
    z = torch.ones(N, dtype=torch.complex64, device="cuda")
    kernel[grid](y, z.imag, 1.0, N)
    with pytest.raises(ks.ArgumentError, match="negated"):
        kernel[grid](y, z.conj().imag, 1.0, N)


def reference(y, x, a, n):
    y[:n] += a * x[:n]


def test_tuning_is_refused_during_capture_and_otherwise_leaves_one_run_of_the_winner(gpu, torch):
    kernel = autotuned(axpy, 128, 512, expect=reference, exam=False, jobs=1)
    y, x = torch.ones(N, device="cuda"), torch.ones(N, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        with gpu.capturing(stream.cuda_stream), pytest.raises(ks.UsageError, match="cannot tune"):
            kernel[grid](y, x, 2.0, N)
        with gpu.recording() as calls:
            kernel[grid](y, x, 2.0, N)
    assert (kernel.best_config.kwargs, kernel.result.verified) == ({"BLOCK": 512}, True)
    assert (calls.launch.grid, calls.launch.stream) == ((2, 1, 1), stream.cuda_stream)
    assert set(y.tolist()) == {3}


def test_a_fit_launches_nothing_and_leaves_its_calls_nothing_to_tune(gpu, torch):
    kernel = autotuned(axpy, 128, 512, expect=reference, exam=False, jobs=1)
    y, x = torch.ones(N, device="cuda"), torch.ones(N, device="cuda")
    portfolio = kernel.fit([(y, x, 2.0, N), {"y": y, "x": x, "a": 2.0, "n": N // 2}], grid=grid, max_configs=1)
    assert ([config["BLOCK"] for config in portfolio.configs], set(y.tolist())) == ([512], {1})
    for n in (N, N // 2):
        kernel[grid](y, x, 2.0, n)
        assert (kernel.best_config.kwargs, kernel.result) == ({"BLOCK": 512}, None)
    with pytest.raises(ks.UsageError, match="input 0 is a Tensor"):
        kernel.fit([y], grid=grid)


def test_a_choice_that_is_read_from_the_cache_marks_its_file_as_used(torch):
    def expect(y, x, a, n):
        y += a * x

    def call():
        configs = [triton.Config({"BLOCK": block}, num_warps=2) for block in (128, 512)]
        kernel = ks.triton.autotune(configs, ["n"], expect=expect, exam=False, jobs=1)(axpy)
        kernel[grid](torch.ones(N, device="cuda"), torch.ones(N, device="cuda"), 2.0, N)
        return kernel.result

    assert call()
    path = [each.path for each in CacheDir(settings.directory()).contents() if each.is_tuned][-1]
    os.utime(path, (0, 0))
    assert call() is None
    assert path.stat().st_mtime > 0


def test_a_keys_winner_is_checked_on_each_new_kind_and_another_serves_where_it_fails(gpu, torch, monkeypatch):
    from kernsmith.tuning import tune

    def examine(spec, args, config, *more, **options):
        checked.append((args[3], config["BLOCK"]))
        return ks.Trial(config, "wrong" if args[3] % 2 and config["BLOCK"] == 512 else "ok", reason="a tail")

    def first_only(spec, args, tune=tune.tune, **options):
        return tune(spec.with_space(ks.Space.of([next(iter(spec.space))])), args, **options)

    def block_for(n):
        with gpu.recording() as calls:
            kernel[grid](y, x, 2.0, n)
        assert calls.launch.grid[0] == triton.cdiv(n, kernel.best_config.kwargs["BLOCK"])
        return kernel.best_config.kwargs["BLOCK"], len(calls) == 1

    configs = [triton.Config({"BLOCK": block}, num_warps=2) for block in (128, 512)]
    kernel = ks.triton.autotune(configs, [], cache_results=False, expect=reference, exam=False, jobs=1)(axpy)
    y, x, checked = torch.ones(N, device="cuda"), torch.ones(N, device="cuda"), []
    assert block_for(N)[0] == 512
    monkeypatch.setattr(tune, "examine", examine)
    monkeypatch.setattr(tune, "tune", first_only)
    assert [block_for(n)[0] for n in (1000, 999, 997, 1000)] == [512, 128, 128, 512]
    assert [block_for(n) for n in (N, 1000, 984, 997)] == [(512, True)] * 3 + [(128, True)]
    assert checked == [(1000, 512), (999, 512)]


@triton.jit
def axpy_of_pair(pair, a, n, BLOCK: tl.constexpr):
    axpy(pair[0], pair[1], a, n, BLOCK)


@pytest.mark.parametrize("as_kernel", [False, True])
def test_autograd_sees_what_is_written_and_nothing_else(torch, as_kernel):
    launch = (
        ks.triton.Kernel(axpy, grid=8, constants={"BLOCK": 128}).using() if as_kernel else autotuned(axpy, 128)[grid]
    )
    y, x, weights = torch.ones(N, device="cuda"), torch.ones(N, device="cuda"), torch.ones(N, requires_grad=True)
    for _ in range(2):
        of_y, of_x = (weights * y).sum(), (weights * x).sum()
        launch(y, x, 2.0, N)
        of_x.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            of_y.backward()


def test_autograd_sees_a_write_within_a_tuple(torch, monkeypatch):
    monkeypatch.setattr(axpy_of_pair, "run", lambda *args, **options: None)  # Triton's launcher needs a real GPU
    y, x = torch.ones(N, device="cuda"), torch.ones(N, device="cuda")
    before = y._version
    autotuned(axpy_of_pair, 128)[grid]((y, x), 2.0, N)
    assert y._version > before
