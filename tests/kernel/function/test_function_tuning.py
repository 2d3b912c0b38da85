"""A Python function is tuned as a kernel is: isolated, checked, examined and stored."""

import ctypes
import os
import time

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.backends.contract import Conditions

X = np.random.default_rng(0).standard_normal(1000).astype(np.float32)


def tune(function, args, space, *, writes=None, requires=(), **options):
    return kit.tune(ks.Function(function, space=space, writes=writes, requires=requires), args, **options)


def by_value(result):
    return {next(iter(trial.config.values())): trial for trial in result.trials}


def statuses(result):
    return {value: trial.status for value, trial in by_value(result).items()}


@pytest.mark.system
def test_with_a_crash_a_hang_and_a_wrong_answer_the_right_one_wins():
    def double(config, y, x):
        match config["HOW"]:
            case "crash":
                ctypes.memset(0, 0, 1)
            case "hang" | "slow":
                time.sleep(600 if config["HOW"] == "hang" else 0.03)
            case "raise":
                print("about to fail")
                raise ValueError("no such way")
        y[:] = x if config["HOW"] == "wrong" else 2 * x

    y, ways = np.zeros_like(X), ["crash", "hang", "wrong", "raise", "slow", "quick"]
    result = tune(double, [y, X], {"HOW": ways}, expect={"y": 2 * X}, timeout=1)
    assert statuses(result) == dict(zip(ways, ["crash", "timeout", "wrong", "launch_error", "ok", "ok"], strict=True))
    assert (result.best.config, result.verified, y.any()) == ({"HOW": "quick"}, True, False)
    assert by_value(result)["slow"].time >= 0.03

    raised = by_value(result)["raise"]
    assert raised.reason == "it raised ValueError: no such way"
    assert raised.log.startswith("about to fail\nTraceback")
    assert 'raise ValueError("no such way")' in raised.log
    assert list(result.best.exam.skipped) == ["disturbed threads"]
    assert {"repeated runs", "unmapped pages", "poisoned outputs", "other data"} <= {*result.best.exam.passed}


def test_what_it_returns_is_checked_though_the_first_configurations_agree_on_a_wrong_shape():
    def double(config, x):
        return 2 * x[: len(x) // config["TILE"] * config["TILE"]]

    result = tune(double, [X], {"TILE": [16, 32, 8]}, expect=lambda x: 2 * x.astype(np.float64))
    assert statuses(result) == {16: "wrong", 32: "wrong", 8: "ok"}
    assert (
        by_value(result)[16].reason == "it returned result as float32[992], and should return result as float32[1000]"
    )


@pytest.mark.parametrize("size", [100, 1000])
def test_a_new_array_does_not_inherit_an_earlier_configurations_answer(size):
    def double(config, x):
        doubled = np.empty_like(x)
        np.multiply(x[: config["STOP"]], 2, out=doubled[: config["STOP"]])
        return doubled

    result = tune(double, [X[:size]], {"STOP": [size, size - 1]}, expect=2 * X[:size], exam=False)
    assert statuses(result) == {size: "ok", size - 1: "wrong"}


def summary(config, x, scale=1.0):
    return {"total": float(x.sum()) * scale + (config["P"] == 1), "ends": (x[:1] * scale, x[-2:])}


@pytest.mark.parametrize(
    "checks",
    [
        {"expect": lambda x: {"total": x.sum(dtype=np.float64), "ends": (x[:1], x[-2:])}},
        {"expect": {"total": X.sum(dtype=np.float64)}},
        {"expect": ks.Baseline(P=0)},
        {"check": lambda outputs: abs(outputs["total"] - X.sum()) < 0.1 and outputs["ends_1"].shape == (2,)},
        {},
    ],
    ids=["reference", "named", "baseline", "check", "majority"],
)
def test_numbers_tuples_and_dicts_are_results_under_every_kind_of_check(checks):
    assert statuses(tune(summary, [X], {"P": [1, 0, 2]}, exam=False, **checks)) == {1: "wrong", 0: "ok", 2: "ok"}


def test_a_lone_expected_array_is_for_the_one_that_is_written():
    def add(config, x, y, offsets):
        y += x[::-1] + offsets[config["P"]]

    y = np.ones(2 * len(X), np.float32)[::-2]
    result = tune(add, [X, y, [0, 1]], {"P": [0, 1]}, expect=lambda x, y, offsets: y + x[::-1], exam=False)
    assert statuses(result) == {0: "ok", 1: "wrong"}


def test_writes_and_requires_narrow_what_is_allowed():
    def double(config, y, x):
        y[:] = 2 * x
        x[0] += config["P"] == 2

    options = {"writes": "y", "requires": "len(x) % P == 0", "expect": 2 * X, "exam": False}
    result = tune(double, [np.zeros_like(X), X], {"P": [1, 2, 3]}, **options)
    assert statuses(result) == {1: "ok", 2: "wrong"}
    assert "the input x was overwritten" in by_value(result)[2].reason


def test_the_exam_fails_one_that_remembers_its_answer_and_one_that_raises_late():
    memo = {}

    def double(config, x):
        if config["P"] == "memo":
            return memo.setdefault("answer", 2 * x)
        if config["P"] == "late" and x.ctypes.data != memo.setdefault("address", x.ctypes.data):
            raise RuntimeError("it has moved")
        return 2 * x

    function = ks.Function(double, space={"P": ["plain", "memo", "late"]})
    trials = {p: ks.check(function, [X], {"P": p}, expect=lambda x: 2 * x) for p in function.space.parameters["P"]}
    assert [trial.status for trial in trials.values()] == ["ok", "wrong", "wrong"]
    assert "it raised RuntimeError: it has moved" in trials["late"].reason
    assert "it takes no notice" in trials["memo"].reason


def test_what_one_configuration_keeps_between_calls_does_not_reach_another():
    factors = {}
    result = tune(lambda config, x: x * factors.setdefault(x.size, config["P"]), [X], {"P": [3, 2, 4]}, expect=2 * X)
    assert statuses(result) == {3: "wrong", 2: "ok", 4: "wrong"}


def test_when_every_configuration_raises_the_error_shows_why():
    with pytest.raises(ks.TuningError, match="KeyError: 'TIEL'"):
        tune(lambda config, x: x * config["TIEL"], [X], {"TILE": [1, 2]}, expect=lambda x: x + 1)


@pytest.mark.system
def test_its_kernels_are_compiled_outside_the_worker_and_its_timeout(tmp_path, cache_dir, monkeypatch):
    """The compiler notes which service its parent process runs."""
    compiler, log = tmp_path / "cc", tmp_path / "log"
    note = f'case "$*" in *-shared*) tr "\\0" " " </proc/$PPID/cmdline | grep -o "[A-Za-z]*Service" >>{log};; esac'
    compiler.write_text(f'#!/bin/sh\n{note}\nexec cc "$@"\n')
    compiler.chmod(0o700)
    monkeypatch.setenv("CC", str(compiler))
    first = kit.kernel("c", "y[i] += a * x[i] / P;", preamble="#if P == 3\n#error not three\n#endif\n")
    rest = kit.kernel("c", "y[i] += a * x[i] * (P - 1) / P;")

    def axpy(config, y, x, a, n):
        first.using(config)(y, x, a, n)
        rest.using(config)(y, x, a, n)

    result = tune(axpy, None, {"P": [2, 3, 4]}, exam=False)
    assert statuses(result) == {2: "ok", 3: "compile_error", 4: "ok"}
    assert "not three" in by_value(result)[3].reason
    assert log.read_text().split() == ["CompileService"] * 5


@pytest.mark.system
def test_a_store_is_reused_until_the_function_its_data_or_its_kernel_changes(tmp_path):
    path, table = tmp_path / "axpy.c", np.ones(1)
    path.write_text(kit.source("c"))
    kernel = ks.Kernel(path, "axpy", backend="c")

    def axpy(config, y, x, a, n):
        kernel.using()(y, x, a * table[0], n)

    def reused():
        return tune(axpy, None, {"P": [0]}, store=tmp_path / "runs", exam=False).best.reused

    assert [reused(), reused()] == [False, True]
    table[0] = 2
    with pytest.raises(ks.TuningError, match="wrong"):
        reused()
    table[0] = 1
    path.write_text(kit.source("c", "y[i] -= a * x[i];"))
    with pytest.raises(ks.TuningError, match="wrong"):
        reused()


@pytest.mark.system
def test_observers_run_it_again_and_read_its_result():
    def observe(probe):
        with probe.sustained(0.01):
            pass
        return {"first": probe.output("result")[0], "process": os.getpid()}

    result = tune(lambda config, x: 2 * x, [X], {}, expect=2 * X, observers=[observe], exam=False)
    assert result.best.metrics["first"] == 2 * X[0]
    assert result.best.metrics["process"] != os.getpid()


def test_precision_is_tuned_though_the_results_type_follows_it():
    result = tune(lambda config, x: x * x, [ks.Precision(X, "T")], {"T": ["float16", "float32"]}, expect=X * X)
    assert statuses(result) == {"float16": "ok", "float32": "ok"}


@pytest.mark.system
def test_it_gets_pytorch_tensors_with_their_strides(torch):
    layer = torch.nn.Linear(10, 4)

    def forward(config, x, empty):
        assert (type(x), x.stride(), empty.dtype, empty.numel()) == (torch.Tensor, (1, 100), torch.bfloat16, 0)
        return torch.cat([layer(part) for part in x.split(config["ROWS"])][:4])

    x = torch.from_numpy(X).reshape(10, 100).T
    result = tune(forward, [x, x[:0].bfloat16()], {"ROWS": [20, 50]}, expect=layer(x))
    assert statuses(result) == {20: "wrong", 50: "ok"}


@pytest.fixture
def queue():
    cl = pytest.importorskip("pyopencl")
    return cl.CommandQueue(cl.create_some_context(interactive=False))


@pytest.mark.system
def test_it_gets_pyopencl_arrays_and_may_wait_for_them(queue):
    import pyopencl.array as cla

    kernel = kit.kernel("opencl")

    def axpy(config, y, x, a, counts):
        kernel.using()(y, x, a, int(counts[0]))
        counts[0] -= config["P"] == "writes the host"
        return float(y.get()[0]) + (config["P"] == "wrong")

    (y, x, a, n), expect = kit.axpy_data()
    args = [cla.to_device(queue, y), cla.to_device(queue, x), a, np.array([n])]
    options = {"expect": expect | {"result": expect["y"][0]}}
    result = tune(axpy, args, {"P": ["right", "wrong", "writes the host"]}, **options)
    assert statuses(result) == {"right": "ok", "wrong": "wrong", "writes the host": "launch_error"}
    assert "cannot reach into the kernels" in result.best.exam.skipped["poisoned shared memory"]


@pytest.mark.parametrize("waits", [False, True])
def test_on_an_opencl_gpu_the_hosts_time_counts_only_once_it_has_waited(waits, monkeypatch):
    from kernsmith.backends import find_device
    from kernsmith.backends.python import opencl

    pytest.importorskip("pyopencl")
    runtime = opencl.open_runtime(find_device("opencl", None))
    monkeypatch.setattr(runtime, "_is_cpu", False)
    monkeypatch.setattr(opencl, "patience_for", lambda host_s: 0.01 if waits else 60)

    def call():
        if waits:
            runtime.finish()
        time.sleep(0.2)

    assert (runtime.time_call(call, Conditions((), (), cold=False), 0) >= 0.2) == waits


@pytest.mark.system
def test_a_notebooks_function_has_its_source_in_the_traceback():
    code = """
        import functools, linecache
        cell = "@functools.cache\\ndef factor(p):\\n    return 2 / p\\ndef scale(config, x):\\n    return x * factor(config['P'])\\n"
        linecache.cache["<cell 1>"] = len(cell), None, cell.splitlines(True), "<cell 1>"
        exec(compile(cell, "<cell 1>", "exec"))
        x = np.arange(8.0)
        result = kit.tune(ks.Function(scale, space={"P": [0, 1]}), [x], expect=2 * x, exam=False)
        print(result.best.config, result.trials[0].log)
    """  # noqa: E501
    printed = kit.run_script(code)
    assert printed.startswith("{'P': 1} Traceback")
    assert "return 2 / p" in printed


@pytest.mark.parametrize(
    ("function", "x", "expect", "message"),
    [
        (lambda config, x: (x * 2, b"wrong"), X, lambda x: (x * 2, b"right"), "result1 is a bytes"),
        (lambda config, x: (2 * x).tolist(), X[:3], lambda x: 2 * x, "gives result0, result1, result2; name each"),
        (lambda config, x: x.tolist(), np.tile(X, 3), None, "over 512 arrays and numbers"),
        (lambda config, x: x * x, X.reshape(10, -1).view(np.matrix), None, "is a matrix"),
    ],
    ids=["bytes", "a list for an array", "a long list", "a subclass"],
)
def test_what_would_go_unchecked_is_refused(function, x, expect, message):
    with pytest.raises(ks.UsageError, match=message):
        tune(function, [x], {"P": [1]}, expect=expect)


@pytest.mark.parametrize("length", [100, 101])
def test_a_field_whose_stride_is_no_whole_number_of_elements_is_refused(length):
    def wrong_at_odd_indices(config, x):
        x[::2], x[1::2] = 2, 6

    field = np.ones(length, [("a", "f8"), ("b", "f4")])["a"]
    with pytest.raises(ks.ArgumentError, match=r"x has strides of \(12,\) bytes.*8 bytes.*contiguous copy"):
        tune(wrong_at_odd_indices, [field], {"P": [1]}, expect={"x": np.full(length, 2.0)})
