"""`ks.triton.autotune` beside what `triton.autotune` documents."""

import os
import runpy
from pathlib import Path

import kit
import pytest

import kernsmith as ks
from kernsmith.backends import get_backend
from kernsmith.cache import BinaryCache
from kernsmith.kernel.arguments import Arguments
from kernsmith.triton.autotuner import Tuner
from kernsmith.triton.configs import pruned

triton = pytest.importorskip("triton")
tl = triton.language
STEPS = sorted((Path(__file__).parents[2] / "examples" / "triton").glob("[0-9]*.py"))
HAS_BLOCK_POINTERS = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9)
RUNNABLE_STEPS = [path for path in STEPS if HAS_BLOCK_POINTERS or "block_pointers" not in path.name]
N = 5000


@triton.jit
def axpy(y, x, a, n, y_step, BLOCK: tl.constexpr, FAULT: tl.constexpr = ""):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    far = (1 << 40) if FAULT == "access" else 0
    scale = a + 1 if FAULT == "wrong" else a
    tl.store(y + far + i * y_step, tl.load(y + i * y_step, i < n) + scale * tl.load(x + i, i < n), i < n)


@triton.jit
def total(out, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + i, i < n, 0)))


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def configs(*faults, **options):
    return [triton.Config({"BLOCK": 64 << index, "FAULT": fault}, **options) for index, fault in enumerate(faults)]


def assert_adds(torch, kernel, n=N, step=1):
    y, x = torch.randn(n, step, device="cuda")[:, 0], torch.randn(n, device="cuda")
    expected = y + 2 * x
    kernel[grid](y, x, 2.0, n=n, y_step=step)
    torch.testing.assert_close(y, expected)


def test_pruning_follows_triton():
    given, seen = configs(*[""] * 8), []

    def early(listed, named, **keywords):
        seen.append((named, keywords))
        return listed[2:]

    rules = {"early_config_prune": early, "perf_model": lambda BLOCK, n, **rest: abs(BLOCK - n), "top_k": 2}
    theirs = triton.autotune(given, ["n"], prune_configs_by=rules)(axpy)
    theirs.nargs = {"n": 1000}
    assert pruned(given, rules, {"n": 1000}, {"a": 2}) == theirs.prune_configs({"a": 2}) == [given[4], given[3]]
    assert seen[0] == seen[1]


def test_a_parameter_that_is_tuned_and_given_is_refused():
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        ks.triton.autotune(configs("", ""), ["n"])(axpy)[grid](None, None, 1.0, 1, 1, BLOCK=4)


def test_new_candidates_or_a_new_check_get_a_new_file():
    def file(listed, **options):
        return ks.triton.autotune(listed, ["n"], **options)(axpy).tuner.chooser.default_file(listed)

    a, b, c, d = (triton.Config({"BLOCK": block}, num_warps=warps) for block in (64, 128) for warps in (2, 4))
    assert file([a, b, c]) == file([a, b, c], quiet=False)
    assert len({file([a, b, c]), file([a, b, d]), file([a, b, c], rtol=0.1), file([a, b, c], expect=grid)}) == 4


@pytest.mark.system
def test_each_step_of_the_series_is_right_in_the_interpreter(torch):
    """In one process, since importing PyTorch takes longer than most steps do."""
    code = f"""
        import runpy
        sys.path.insert(0, {str(STEPS[0].parent)!r})
        for path in {list(map(str, STEPS))!r}:
            print("Next step")
            runpy.run_path(path, run_name="__main__")"""
    printed = kit.run_script(code, env=os.environ | {"TRITON_INTERPRET": "1"}).split("Next step")[1:]
    for path, text in zip(STEPS, printed, strict=True):
        assert ("says nothing of speed" if path in RUNNABLE_STEPS else "see 5_tensor_descriptors.py") in text


@pytest.mark.parametrize("path", RUNNABLE_STEPS, ids=lambda path: path.stem)
def test_each_step_of_the_series_compiles_for_sm_90(path, torch, monkeypatch):
    def compile_only(self, *args, grid, **kwargs):
        kernel, values = self.bound(args, kwargs, grid)
        assert ks.precompile(kernel, list(kernel.space)[-1], arch="sm_90", args=values) == 1
        raise SystemExit

    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr("series.matrix", lambda m=64, n=64, dtype=torch.float32: torch.zeros(m, n, dtype=dtype))
    monkeypatch.setattr("series.SIZE", 64)
    monkeypatch.setattr(Tuner, "run", compile_only)
    with pytest.raises(SystemExit):
        runpy.run_path(path)


@pytest.mark.gpu
def test_a_wrong_and_a_faulting_configuration_leave_an_in_place_strided_result_right(torch, cache_dir):
    kernel = ks.triton.autotune(configs("", "wrong", "access", ""), ["n"])(axpy)
    assert_adds(torch, kernel, step=3)
    assert [trial.status for trial in kernel.result.trials] == ["ok", "wrong", "crash", "ok"]
    assert kernel.best_config.kwargs["FAULT"] == ""
    assert_adds(torch, kernel, step=1)  # the same key, and another specialisation
    assert_adds(torch, kernel, step=16)

    again = ks.triton.autotune(configs("", "wrong", "access", ""), ["n"])(axpy)
    assert_adds(torch, again)
    assert (again.result, again.best_config) == (None, kernel.best_config)


@pytest.mark.gpu
def test_a_first_configuration_that_faults_or_that_the_others_contradict_does_not_decide(torch, cache_dir):
    kernel = ks.triton.autotune(configs("access", "wrong", "", ""), ["n"])(axpy)
    assert_adds(torch, kernel)
    assert [trial.status for trial in kernel.result.trials] == ["crash", "wrong", "ok", "ok"]
    assert kernel.result.verified
    with pytest.raises(ks.TuningError, match="no majority agrees"):
        assert_adds(torch, ks.triton.autotune(configs("wrong", ""), ["n"])(axpy))


@triton.jit
def summed(out, x, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n - (FAULT == "tail"), BLOCK):
        i = start + tl.arange(0, BLOCK)
        if FAULT == "unmasked":
            sums += tl.where(i < n, tl.load(x + i, volatile=True), 0)
        else:
            sums += tl.load(x + i, i < n, 0)
    if FAULT == "accumulates":
        tl.atomic_add(out, tl.sum(sums))
    else:
        tl.store(out, tl.sum(sums))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "probe"), [("tail", "marked edges"), ("unmasked", "unmapped pages"), ("accumulates", "poisoned outputs")]
)
def test_the_winner_is_examined(torch, cache_dir, fault, probe):
    ranking = {"metrics": {"rank": "BLOCK"}, "objective": {"rank": "min"}}
    kernel = ks.triton.autotune(configs(fault, "", ""), ["n"], **ranking)(summed)
    out, x = torch.zeros(1, device="cuda"), torch.rand(64 * 2000 + 1, device="cuda")
    kernel[(1,)](out, x, len(x))
    assert kernel.result.trials[0].reason.startswith(probe)
    assert (kernel.best_config.kwargs["BLOCK"], kernel.result.best.exam.skipped) == (128, {})


def test_the_build_for_an_exam_has_its_delays(torch):
    kernel = ks.triton.Kernel(summed, grid=1, constants={"BLOCK": 256, "FAULT": ""})
    (unit,) = kernel.spec().units_for({}, Arguments("summed", [torch.zeros(1), torch.zeros(9), 9]))
    backend, cache = get_backend("triton"), BinaryCache()
    plain, delayed = (
        cache.build(backend.compiler(), each, "sm_90a") for each in (unit, backend.instrumented(unit, None))
    )
    assert len(delayed.image) > len(plain.image)
    assert delayed.demands == plain.demands


@pytest.mark.gpu
def test_an_empty_call_decides_nothing_and_any_grid_may_follow(torch, cache_dir):
    def reference(y, x, a, n, y_step):
        y += a * x

    kernel = ks.triton.autotune(configs("wrong", ""), [], expect=reference)(axpy)
    for n in (0, N, 3, 70_000, 0, N + 1):
        assert_adds(torch, kernel, n=n)
    with pytest.raises(ks.ArgumentError, match="is given a twice"):
        kernel[grid](*torch.zeros(2, 4, device="cuda"), 2.0, 4, 1, a=3.0)


@pytest.mark.gpu
def test_a_winner_that_drops_a_tail_does_not_run_on_one(torch, cache_dir):
    @triton.jit
    def twice(y, x, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        end = n // BLOCK * BLOCK if BLOCK == 512 else n
        tl.store(y + i, 2 * tl.load(x + i, i < end), i < end)

    ranking = {"metrics": {"rank": "BLOCK"}, "objective": {"rank": "max"}}
    kernel = ks.triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 128, 512)], [], **ranking)(twice)
    for n, block in [(4096, 512), (4001, 128), (8192, 512), (4003, 128)]:
        y, x = torch.zeros(n, device="cuda"), torch.rand(n, device="cuda")
        kernel[lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)](y, x, n)
        assert torch.equal(y, 2 * x)
        assert kernel.best_config.kwargs["BLOCK"] == block


@pytest.mark.gpu
def test_a_space_a_reference_and_the_nearest_key(torch, tmp_path):
    space = ks.Space(FAULT=["wrong", ""], BLOCK=[128, 512], num_warps=[2], num_ctas=[1, 2], maxnreg=[64])
    options = {"space": space.where("BLOCK > 128 or num_ctas == 1"), "key": ["n"], "tuned": tmp_path / "axpy.json"}
    kernel = ks.triton.autotune(**options, expect=lambda y, x, a, *sizes: {"y": y + a * x})(axpy)
    assert_adds(torch, kernel)
    assert [trial.status for trial in kernel.result.trials] == ["wrong"] * 3 + ["ok"] * 3
    shipped = ks.triton.autotune(**options, on_miss="nearest")(axpy)
    assert_adds(torch, shipped, n=7777)
    assert shipped.result is None


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["reset_to_zero", "config", "pre_hook"])
def test_an_accumulating_output_is_zeroed(torch, cache_dir, how):
    def zero(named, reset_only=False):
        named["out"].zero_()

    listed = [triton.Config({"BLOCK": block}, pre_hook=zero if how == "config" else None) for block in (64, 256)]
    options = {"reset_to_zero": {"reset_to_zero": ["out"]}, "pre_hook": {"pre_hook": zero}}.get(how, {})
    kernel = ks.triton.autotune(listed, ["n"], expect=lambda out, x, n: {"out": x.sum()}, **options)(total)
    out, x = torch.full((1,), 9, device="cuda", dtype=torch.int32), torch.ones(N, device="cuda", dtype=torch.int32)
    kernel[grid](out, x, N)
    assert out.item() == N


@pytest.mark.gpu
def test_a_descriptor_made_on_the_device_gets_its_scratch_memory(torch, cache_dir):
    x = torch.randn(256, 64, device="cuda")
    out = torch.zeros_like(x)
    expected = torch.cat([2 * x[:250], out[250:]])
    blocks = [triton.Config({"BLOCK": block}) for block in (16, 64)]
    kernel = ks.triton.autotune(blocks, [], expect=lambda *args: {"out": expected})(doubled_by_tma)
    kernel[grid](out, x, 250, True)
    assert [trial.status for trial in kernel.result.trials] == ["ok", "ok"]
    torch.testing.assert_close(out, expected)


@triton.jit
def doubled_by_tma(out, x, n, doubles, BLOCK: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [n, 64], [64, 1], [BLOCK, 64])
    target = tl.make_tensor_descriptor(out, [n, 64], [64, 1], [BLOCK, 64])
    target.store(
        [tl.program_id(0) * BLOCK, 0], tl.where(doubles, 2.0, 1.0) * source.load([tl.program_id(0) * BLOCK, 0])
    )


@pytest.mark.gpu
def test_a_large_input_is_read_in_place(torch):
    kernel = ks.triton.autotune(configs("", "wrong", "", "access", ""), ["n"], cache_results=False)(axpy)
    y, x = torch.zeros(N, device="cuda"), torch.randn(1 << 28, device="cuda")
    before = x.clone()
    kernel[grid](y, x, 2.0, n=N, y_step=1)
    assert torch.equal(y, 2 * x[:N])
    assert torch.equal(x, before)
    assert sorted(trial.status for trial in kernel.result.trials) == ["crash", "ok", "ok", "ok", "wrong"]
    assert "marked edges for x" in kernel.result.best.exam.skipped
