"""Large arrays that a kernel only reads are lent to the worker. Here an array is large from a quarter of a megabyte."""

import gc
import json
import os
import weakref

import fake_cuda
import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.checking.findings import Exam
from kernsmith.measure.arena import Arena
from kernsmith.tuning import lending
from kernsmith.tuning.devices import keeping_workers
from kernsmith.tuning.journal import Record
from kernsmith.tuning.trial import Trial
from kernsmith.tuning.verdicts import Rigour, WrongVerdict

pytestmark = pytest.mark.own_processes

N, TABLE = 1000, 1 << 20
VALUES = np.random.default_rng(0).standard_normal(TABLE).astype(np.float32)
EXPECT = {"y": 1 + 2 * VALUES[:N]}
OPENING, ALLOCATING = "cuIpcOpenMemHandle", ("cuMemAlloc", "cuMemMap")


@pytest.fixture(autouse=True)
def copied(monkeypatch):
    """The names of the arrays that have been copied to the host."""
    names, copy_in = [], Arena._copy_in

    def noting(arena, position, view):
        names.append(arena.layout.slots[position].name)
        copy_in(arena, position, view)

    monkeypatch.setattr(Arena, "_copy_in", noting)
    monkeypatch.setattr(lending, "LARGE_BYTES", 1 << 18)
    monkeypatch.setattr(lending, "LEAST_BYTES", 1 << 12)
    return names


@pytest.fixture
def args(cupy):
    return [cupy.ones(N, "f4"), cupy.asarray(VALUES), 2.0, N]


def kernel_of(*blocks, **options):
    return kit.kernel("cuda", space={"B": list(blocks)}, block="B", grid="ceil_div(n, B)", **options)


def tune(args, kernel=None, **options):
    return kit.tune(kernel or kernel_of(64, 256), args, **{"expect": EXPECT, "exam": False, "jobs": 1} | options)


def tables_in(log, *names):
    """The workers' calls of these functions on memory of about the table's size."""
    return [entry["name"] for entry in log if entry["name"] in names and 3 * TABLE < entry["nbytes"] < 8 * TABLE]


def staged(args, kernel=None, **options):
    """Runs as far as the reference, which is called once the arguments are staged."""

    def stop(*copies):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        tune(args, kernel, expect=stop, **options)


def test_a_slice_of_a_table_is_read_in_place_after_its_producers_work(gpu, cupy, args, copied):
    def distances(probe):
        from fake_cuda.driver import driver

        with driver.recording() as calls:
            probe.run()
        y, x = next(call.pointers for call in calls.launches if call.kernel == "axpy")
        return {"offset": x - driver.block_at(x).address, "apart": abs(x - y)}

    args[1] = args[1][3:]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        written = gpu.work(stream.ptr)
        with gpu.recording() as calls:
            result = tune(args, expect={"y": 1 + 2 * VALUES[3 : N + 3]}, observers=[distances], exam=True, l2="warm")
    assert (result.best.config, result.verified, copied) == ({"B": 256}, True, ["y"])
    assert calls.waits[0].follows(written)
    assert result.best.metrics["offset"] == 12
    assert result.best.metrics["apart"] > 2**32 * 16
    assert np.array_equal(args[1].get(), VALUES[3:])
    assert tables_in(gpu.take_logs(), OPENING, *ALLOCATING) == [OPENING]
    assert {"unmapped pages", "marked edges", "other data"} <= {*result.best.exam.passed}
    assert (
        "Not examined with unmapped pages for x, marked edges for x, other data for x: "
        "x is large and only read, so it was not copied for them."
    ) in result.best.exam.describe()


def test_a_worker_that_replaces_another_borrows_again_and_notices_a_change(gpu, args):
    class Crashing:
        def before(self, config):
            if config["B"] == 64:
                os.abort()

        def observe(self, probe):
            return {}

    def check(outputs):
        if outputs.config["B"] == 128:
            gpu.block_at(args[1].data.ptr).data[-1] ^= 1

    options = {"observers": [Crashing()], "strategy": "exhaustive", "in_flight": 1}
    with pytest.raises(ks.DeviceError, match="x has changed during tuning"):
        tune(args, kernel_of(128, 64), check=check, **options)
    assert tables_in(gpu.take_logs(), OPENING) == [OPENING] * 2


@pytest.mark.parametrize("function", [OPENING, "cuMemAddressReserve"])
def test_a_worker_that_cannot_borrow_safely_gets_one_copy(gpu, args, copied, monkeypatch, function):
    monkeypatch.setenv(fake_cuda.UNSUPPORTED, function)
    assert kit.statuses("B", tune(args)) == {64: "ok", 256: "ok"}
    assert (copied, tables_in(gpu.take_logs(), *ALLOCATING)) == (["y", "x"], ["cuMemAlloc"])


def test_a_kept_worker_gives_the_table_back_and_a_stored_time_has_the_key_of_a_copys(gpu, args, tmp_path, monkeypatch):
    with keeping_workers():
        lent = tune(args, store=tmp_path / "lent", key_floats=True)
        assert tables_in(gpu.take_logs(), "cuIpcCloseMemHandle")
        monkeypatch.setattr(lending, "LARGE_BYTES", 1 << 40)
        again = tune(args, store=tmp_path / "lent", key_floats=True)
        assert not tables_in(gpu.take_logs(), OPENING)
        assert [trial.reused for trial in (*lent.trials, *again.trials)] == [False, False, True, True]

        monkeypatch.setattr(lending, "LARGE_BYTES", 1 << 18)
        gpu.block_at(args[1].data.ptr).data[-1] ^= 1
        assert not any(trial.reused for trial in tune(args, store=tmp_path / "lent", key_floats=True).trials)
        table = weakref.ref(args.pop(1))
        gc.collect()
        assert table() is None


@pytest.mark.system
def test_a_stored_exam_that_left_the_table_out_is_repeated_on_a_copy(args, tmp_path, monkeypatch):
    with keeping_workers():
        lent = tune(args, store=tmp_path, exam=True)
        monkeypatch.setattr(lending, "LARGE_BYTES", 1 << 40)
        whole = tune(args, store=tmp_path, exam=True)
    assert ["marked edges for x" in each.best.exam.skipped for each in (lent, whole)] == [True, False]


def test_a_run_that_lends_cannot_clear_a_failure_that_needs_a_copy():
    def needs(probe):
        failed = Record(Trial({}, "wrong", exam=Exam(failed=probe)), "", "", 1.0, None, 0.0, ())
        return WrongVerdict(failed, True, "").needs(Rigour(True, True, "", lends=True))

    assert (needs("marked edges"), needs("repeated runs")) == ("a run with KERNSMITH_LEND=0", "")


@pytest.mark.parametrize(
    "change",
    [
        {"parameters": "float *y, float *x, float a, int n"},
        {"body": "((float *)x)[i] = 0;"},
        {"devices": [0, 1]},
        {"device": 1},
        {"aliased": True},
        {"refusing": "cuIpcGetMemHandle"},
        {"switch": "0"},
    ],
    ids=json.dumps,
)
def test_a_table_is_copied_if_it_may_be_written_or_cannot_be_reached(gpu, args, copied, monkeypatch, change):
    monkeypatch.setenv("KERNSMITH_LEND", change.get("switch", ""))
    args[0] = args[1][-N:] if "aliased" in change else args[0]
    kernel = kernel_of(64, **{name: change[name] for name in change.keys() & {"parameters", "body"}})
    with gpu.failing(change.get("refusing", "none"), "INVALID_VALUE"):
        staged(args, kernel, **{name: change[name] for name in change.keys() & {"device", "devices"}})
    assert copied == ["y", "x"]


def test_a_smaller_table_is_lent_only_if_its_copies_would_not_fit(gpu, args, copied, monkeypatch):
    args[1] = args[1][: 1 << 12]
    staged(args)
    monkeypatch.setattr(lending, "_WORKER_BYTES", 80 << 30)
    staged(args)
    assert copied == ["y", "x", "y"]


@pytest.fixture
def triton_axpy():
    triton = pytest.importorskip("triton")
    tl = triton.language

    @triton.jit
    def axpy(y, x, a, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, tl.load(y + i, i < n) + a * tl.load(x + i, i < n), i < n)

    def tuned(hook=None, **options):
        configs = [triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 512}, pre_hook=hook)]
        kernel = ks.triton.autotune(configs, ["n"], cache_results=False, exam=False, jobs=1, **options)(axpy)
        return kernel[lambda meta: (triton.cdiv(N, meta["BLOCK"]),)]

    return tuned


def in_place(y, x, a, n):
    y.copy_(y.cpu() + a * x.cpu()[:n])


@pytest.mark.parametrize(
    "checks",
    [{}, {"expect": in_place}, {"expect": ks.Baseline(BLOCK=128)}, {"check": lambda outputs: outputs["y"][0] == 3}],
    ids=["majority", "reference", "baseline", "check"],
)
def test_a_triton_kernels_table_is_lent_under_any_check(gpu, torch, triton_axpy, copied, checks):
    y, x = torch.ones(N, device="cuda"), torch.ones(TABLE, device="cuda")
    triton_axpy(**checks)(y, x, 2.0, N)
    assert (set(y.tolist()), {*copied}) == ({3}, {"y"})
    assert tables_in(gpu.take_logs(), OPENING, *ALLOCATING) == [OPENING]


def test_a_triton_kernel_with_a_hook_gets_a_copy(torch, triton_axpy, copied):
    def stop(y, x, a, n):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        triton_axpy(hook=print, expect=stop)(torch.ones(N, device="cuda"), torch.ones(TABLE, device="cuda"), 2.0, N)
    assert copied == ["y", "x"]


def test_addresses_are_looked_for_in_pieces_of_a_large_table(gpu, cupy, monkeypatch):
    from kernsmith.triton import addresses

    monkeypatch.setattr(addresses, "_MOST_READ_BYTES", 1 << 20)
    values, target = np.arange(TABLE), cupy.ones(N, "f4")
    with gpu.recording() as calls:
        addresses.refuse_addresses([("table", cupy.asarray(values))])
    assert sum(call.arguments["nbytes"] for call in calls.named("cuMemcpyDtoH")) == 1 << 20
    values[-1] = target.data.ptr
    with pytest.raises(ks.UsageError, match="table holds addresses"):
        addresses.refuse_addresses([("table", cupy.asarray(values))])
