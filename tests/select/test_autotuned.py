"""`autotuned`: tune once, then choose by device and key."""

import functools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import kit
import numpy as np
import pytest
from tuned_files import add_choices, choices_in

import kernsmith as ks
from kernsmith.backends import find_device
from kernsmith.select.choice import Choice, TuningCase

pytestmark = pytest.mark.usefixtures("every_check_passes")
QUICK = {"quiet": True, "jobs": 1, "exam": False}


@pytest.fixture
def runs(monkeypatch):
    """The sizes that were tuned."""
    from kernsmith.tuning import tune as module

    sizes, tune = [], module.tune
    noting = functools.wraps(tune)(lambda kernel, args, **o: sizes.append(args[3]) or tune(kernel, args, **o))
    monkeypatch.setattr(module, "tune", noting)
    return sizes


def telling(backend="c", **options):
    """A kernel that writes its parameter."""
    return kit.kernel(backend, "y[i] = P;", space={"P": [1, 2, 3, 4, 2**20]}, **options)


def write(path, kernel, by_size, **changes):
    here = find_device(kernel.backend, None)
    case = TuningCase("axpy", kernel.backend, {}, here.name, here.architecture, ("float32", "float32", None, None), {})
    source = str(kernel.spec().fingerprint({}))
    choices = [Choice(replace(case, key={"n": n}, **changes), {"P": p}, 1e-6, True, source) for n, p in by_size.items()]
    add_choices(path, choices)
    return path


@pytest.mark.system
def test_each_key_is_tuned_once_and_the_call_runs_once(driver, tmp_path):
    kernel = kit.kernel(driver, "y[i] += P == 2 ? 0 : a * x[i];", space={"P": [2, 1]})
    path = tmp_path / "new" / "axpy.json"
    fast = ks.autotuned(kernel, key=["n"], tuned=path, expect=lambda y, x, a, n: y + a * x, **QUICK)
    assert [kit.launched(fast, n) for n in (1000, 100, 1000)] == [2, 2, 2]
    if driver != "c":  # an empty grid has nothing to tune
        fast(np.zeros(0, np.float32), np.zeros(0, np.float32), 2.0, 0)
    stored = [(choice.case.key, choice.config, choice.verified) for choice in choices_in(path)]
    assert stored == [({"n": 100}, {"P": 1}, True), ({"n": 1000}, {"P": 1}, True)]
    output = kit.run_script(f"""
        kernel = kit.kernel({driver!r}, "y[i] += P == 2 ? 0 : a * x[i];", space={{"P": [2, 1]}})
        print(kit.launched(ks.autotuned(kernel, ["n"], {str(path)!r})), "kernsmith.tuning.tune" in sys.modules)""")
    assert output == "2.0 False\n"


@pytest.mark.parametrize(
    ("key", "stored"),
    [
        ("x", {"x": [100]}),
        (["x.shape[0] // 64", "y.dtype"], {"x.shape[0] // 64": 1, "y.dtype": {"dtype": "float32"}}),
        (lambda n: n.bit_length(), {"key": 7}),
        (lambda args: {"large": args["x"].size > 500}, {"large": False}),
    ],
)
def test_keys_are_arguments_shapes_dtypes_or_buckets(key, stored, tmp_path):
    kit.launched(ks.autotuned(kit.kernel("c"), key, tmp_path / "t.json", **QUICK), 100)
    assert json.loads((tmp_path / "t.json").read_text())["choices"][0]["key"] == stored


def test_a_bucket_and_threads_share_one_tuning(runs):
    fast = ks.autotuned(kit.kernel("c"), lambda n: n.bit_length(), **QUICK)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda n: kit.launched(fast, n), [100, 101, 102, 103])) == {2}
    kit.launched(fast, 200)
    assert [n.bit_length() for n in runs] == [7, 8]


def test_a_key_that_the_geometry_ignores_still_chooses(tmp_path):
    fast = ks.autotuned(telling(), "n", write(tmp_path / "t.json", telling(), {5: 1, 6: 2}), "error")
    y = np.zeros(8, np.float32)
    for n, expected in [(5, 1), (6, 2), (5, 1)]:
        fast(y, y, 0.0, n)
        assert y[0] == fast.config_for(y, y, 0.0, n)["P"] == expected


def test_the_nearest_key_is_nearest_in_log_scale_with_no_tuning(tmp_path, runs):
    fast = ks.autotuned(telling(), "n", write(tmp_path / "t.json", telling(), {10: 1, 1000: 2}), "nearest")
    assert [kit.launched(fast, n) for n in (1, 99, 101, 5000)] == [1, 1, 2, 2]
    assert not runs


@pytest.mark.parametrize(
    "options", [{"requires": "n % P == 0"}, {"block": "P", "grid": "n / P"}, {"block": "P", "grid": "n // P"}]
)
def test_the_nearest_choice_must_be_valid_for_the_input(options, tmp_path):
    kernel = telling("opencl", **options)
    fast = ks.autotuned(kernel, "n", write(tmp_path / "t.json", kernel, {4: 4, 5: 77, 900: 3}), "nearest")
    assert kit.launched(fast, 3) == 3
    assert kit.launched(fast, 8) == 4


def test_a_choice_that_the_device_refuses_is_passed_over(tmp_path):
    kernel = telling("opencl", block="P", grid="ceil_div(n, P)")
    assert (
        kit.launched(ks.autotuned(kernel, "n", write(tmp_path / "t.json", kernel, {999: 2**20, 1: 2}), "nearest")) == 2
    )


def test_a_device_is_looked_up_by_model_then_architecture(tmp_path):
    path, kernel = tmp_path / "t.json", telling()
    write(path, kernel, {10: 1, 20: 1, 30: 1}, device="abacus", architecture="beads")
    with pytest.raises(ks.TuningError, match="no tuned configuration for n=10 .*the nearest is n=10 .* on abacus"):
        kit.launched(ks.autotuned(kernel, "n", path, "error"), 10)
    with pytest.warns(ks.KernsmithWarning, match="never tuned on"):
        assert kit.launched(ks.autotuned(kernel, "n", path, "nearest"), 10) == 1
    write(path, kernel, {10: 2, 20: 2}, device="its sister")
    write(path, kernel, {10: 3})
    assert [kit.launched(ks.autotuned(kernel, "n", path, "nearest"), n) for n in (10, 20, 30)] == [3, 2, 3]


def test_an_edited_kernel_is_noticed(tmp_path):
    path = write(tmp_path / "t.json", telling(), {1000: 4})
    edited = kit.kernel("c", "y[i] = -P;", space={"P": [3, 4]})
    with pytest.raises(ks.TuningError, match="the kernel was edited"):
        kit.launched(ks.autotuned(edited, "n", path, "error"))
    with pytest.warns(ks.KernsmithWarning, match="was edited since it was tuned"):
        assert kit.launched(ks.autotuned(edited, "n", path, "nearest")) == -4
    assert kit.launched(ks.autotuned(edited, "n", path, expect=lambda *args: -3, **QUICK)) == -3
    assert [choice.config for choice in choices_in(path)] == [{"P": 4}, {"P": 3}]  # the old kernel may still be in use


def test_no_call_runs_the_old_source_once_a_failed_tuning_has_read_an_edit(tmp_path):
    def edited(body):
        (tmp_path / "axpy.c").write_text(kit.source("c", body))
        return kit.from_source("c", tmp_path / "axpy.c", {"P": [1]})

    kernel = edited("y[i] = P;")
    fast = ks.autotuned(kernel, "n", write(tmp_path / "t.json", kernel, {10: 1}), **QUICK)
    assert kit.launched(fast, 10) == 1
    edited("y[i] = undeclared;")
    for n in (20, 10):
        with pytest.raises(ks.TuningError):
            kit.launched(fast, n)


def test_the_first_file_is_written_and_the_others_are_only_read(tmp_path):
    shipped = write(tmp_path / "shipped.json", telling(), {10: 4})
    before = shipped.read_bytes()
    fast = ks.autotuned(telling(), "n", [tmp_path / "mine.json", shipped], expect=lambda *args: 2, **QUICK)
    assert kit.launched(fast, 10) == 4
    assert fast.tune(np.zeros(10, np.float32), np.zeros(10, np.float32), 2.0, 10).best.config == {"P": 2}
    assert (kit.launched(fast, 10), shipped.read_bytes()) == (2, before)


def test_a_file_that_cannot_be_written_costs_only_a_warning(tmp_path, runs):
    (tmp_path / "file").touch()
    fast = ks.autotuned(kit.kernel("c"), tuned=tmp_path / "file" / "t.json", **QUICK)
    with pytest.warns(ks.KernsmithWarning, match="in memory only"):
        assert [kit.launched(fast, n) for n in (10, 20)] == [2, 2]
    assert runs == [10]


def test_the_choices_can_be_built_ahead(tmp_path, nvrtc, cache_dir):
    kernel = kit.kernel("cuda", "y[i] = P;", "T *y, T *x, T a, int n", "template <class T>\n", space={"P": [1, 2]})
    case = TuningCase("axpy", "cuda", {}, "NVIDIA A100", "sm_80", ("float32", "float32", None, None), {"n": 1})
    add_choices(tmp_path / "t.json", [Choice(case, {"P": 1}, 1e-6, True, "")])
    fast = ks.autotuned(kernel, "n", tmp_path / "t.json")
    assert (fast.precompile(), fast.precompile(["sm_89", "sm_90"])) == (1, 2)


def test_mistakes_are_named():
    for options, message in [
        ({"on_miss": "nearst"}, "did you mean nearest"),
        ({"budgte": 3}, "did you mean budget"),
        ({"key": [3]}, "a key is made of"),
        ({"key": "m"}, 'key "m": no argument m'),
        ({"key": "x.shape[3]"}, "IndexError"),
    ]:
        with pytest.raises(ks.UsageError, match=message):
            kit.launched(ks.autotuned(kit.kernel("c"), **options))


def test_a_file_of_version_1_still_chooses(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "tuned-v1.json", tmp_path)
    with pytest.warns(ks.KernsmithWarning, match="never tuned on"):  # and not "was edited"
        assert kit.launched(ks.autotuned(telling(), "n", path, "nearest"), 900) == 3
