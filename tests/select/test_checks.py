"""A choice is checked once on each kind of shape, and a wrong one never runs."""

import json

import numpy as np
import pytest
from tuned_files import choices_in

import kernsmith as ks
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.launch.signatures import SignatureTable
from kernsmith.kernel.shape_kinds import SizeClasses, shape_kind
from kernsmith.select import checks, selector
from kernsmith.select.tuned_file import MOST_CHOICES, merge, read_table, update_table
from kernsmith.tuning import tune

#: TILE = 8 is the fastest, and does only what `{end}` says.
SOURCE = """void twice(float *y, const float *x, int n) {{
  if (TILE != 8) for (volatile int k = 0; k < 20000; k++) {{}}
  for (int i = 0; i < (TILE == 8 ? {end} : n); i++) y[i] = 2 * x[i];
}}"""
QUICK = {"quiet": True, "jobs": 1, "exam": False}


def kernel(end="n / 8 * 8", tiles=(1, 2, 8), **keywords):
    return ks.Kernel(SOURCE.format(end=end), "twice", backend="c", space={"TILE": tiles}, **keywords)


def reference(y, x, n):
    y[:n] = 2 * x[:n]


def arguments(n, length=None, offset=0):
    length = n if length is None else length
    return np.zeros(length, "f4"), np.arange(1, 1 + length + offset, dtype="f4")[offset:], n


def is_right(call, *shape):
    y, x, n = args = arguments(*shape)
    call(*args)
    return np.array_equal(y[:n], 2 * x[:n].astype(float))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.json"


@pytest.fixture
def checked(monkeypatch):
    """The size and the tile of each check."""
    seen, examine = [], checks.examine_as_tuned

    def noting(tuning, request):
        seen.append((request.arguments.values[2], request.config["TILE"]))
        return examine(tuning, request)

    monkeypatch.setattr(checks, "examine_as_tuned", noting)
    return seen


def test_each_kind_is_checked_once_and_keeps_its_own_choice(path, checked):
    fast = ks.autotuned(kernel(), tuned=path, expect=reference, **QUICK)
    assert all(is_right(fast, n) for n in (64, 15, 128, 23))
    assert checked == [(15, 8)]
    later = ks.autotuned(kernel(), tuned=path, on_miss="error")
    assert all(is_right(later, n) for n in (31, 256))
    assert [later.config_for(*arguments(n))["TILE"] == 8 for n in (31, 256)] == [False, True]
    assert checked == [(15, 8)]


@pytest.mark.parametrize(
    ("end", "tuned_on", "other"),
    [
        ("n / 8 * 8", (64, 64), (15, 64)),  # only the scalar differs
        ("n > 8 ? 8 : n", (8,), (16,)),
        ("n < 8 ? 0 : n", (13,), (5,)),
        ("n / 4 * 4", (12,), (13,)),
        ("n / (8 * ITEMS) * 8 * ITEMS", (96,), (104,)),
        ("n / 16 * 16 /* in __m512 vectors */", (64,), (72,)),
        ("(long)x % 16 ? 0 : n", (64,), (64, 64, 1)),
    ],
)
def test_what_makes_a_kind_new(end, tuned_on, other):
    fast = ks.autotuned(kernel(end, (1, 8), defines={"ITEMS": 3}), expect=reference, **QUICK)
    assert is_right(fast, *tuned_on)
    assert fast.config_for(*arguments(*tuned_on)) == {"TILE": 8}
    assert is_right(fast, *other)


def test_each_dtype_has_vectors_of_its_own_length():
    source = SOURCE.format(end="n / 4 * 4").replace("int n)", "int n, const char *mask)")
    masked = ks.Kernel(source, "twice", backend="c", space={"TILE": [1, 8]})
    fast = ks.autotuned(masked, expect=lambda y, x, n, mask: 2 * x, **QUICK)
    assert all(is_right(lambda *args: fast(*args, np.ones(1, "i1")), n) for n in (12, 13))


@pytest.mark.parametrize(("vector", "are_alike"), [("float4", True), ("float8", False)])
def test_an_opencl_kernels_wide_vectors_make_kinds(vector, are_alike):
    source = f"__kernel void f(__global float *y) {{ *(__global {vector} *)y = 0; }}"
    spec = ks.Kernel(source, "f", backend="opencl", block=1, grid=1).spec()
    calls = [Arguments("f", [np.zeros(n, "f4")]) for n in (64, 68)]
    first, second = (shape_kind(spec, {}, spec.plan({}, each), each).name for each in calls)
    assert (first == second) == are_alike


def test_a_narrow_integer_is_classed_by_a_tile_beyond_its_range():
    table = SignatureTable((np.uint8,), (), frozenset(), SizeClasses(frozenset({1, 256})))
    assert table.split((np.uint8(5),), None)[0] == table.split((np.uint8(7),), None)[0]


def test_an_integer_that_changes_within_its_kind_is_not_planned_again(monkeypatch):
    fast = ks.autotuned(kernel(), expect=reference, **QUICK)
    assert is_right(fast, 64, 256)
    monkeypatch.setattr(selector.Selector, "select", None)
    assert all(is_right(fast, n, 256) for n in (128, 192, 256))


def test_a_call_whose_data_hides_the_fault_is_not_believed():
    fast = ks.autotuned(kernel(), expect=lambda y, x, n: 2 * x, quiet=True, jobs=1)
    assert is_right(fast, 64)
    with pytest.warns(ks.KernsmithWarning, match="equals its starting contents"):
        fast(np.zeros(15, "f4"), np.zeros(15, "f4"), 15)
    assert is_right(fast, 15)


def test_with_no_reference_and_no_search_an_untuned_configuration_stands_in(path, monkeypatch):
    assert is_right(ks.autotuned(kernel(), "n", path, expect=reference, **QUICK), 64)
    monkeypatch.setattr(tune, "tune", None)
    with pytest.warns(ks.KernsmithWarning, match="an untuned one is used"):
        assert is_right(ks.autotuned(kernel(), "n", path, "nearest"), 15)


def test_a_majority_that_drops_the_same_partial_tile_confirms_nothing(path):
    source = SOURCE.format(end="n").replace("(TILE == 8 ? n : n)", "n / TILE * TILE")
    tiled = ks.Kernel(source, "twice", backend="c", space={"TILE": [1, 2, 8]})
    assert is_right(ks.autotuned(tiled, "n", path, expect=reference, **QUICK), 64)
    with pytest.raises(ks.TuningError, match=r"TILE=1.*y\[16\].*expect="):
        is_right(ks.autotuned(tiled, "n", path, "nearest"), 17)


def test_merged_files_serve_every_shape_that_either_did(tmp_path, path, checked):
    paths = {n: tmp_path / f"{n}.json" for n in (64, 15)}
    assert all(is_right(ks.autotuned(kernel(), tuned=paths[n], expect=reference, **QUICK), n) for n in paths)
    for order in ((64, 15), (15, 64, 15)):
        merged = merge([read_table(paths[n]) for n in order])
        update_table(path, lambda old, merged=merged: merged)
        fast = ks.autotuned(kernel(), tuned=path, on_miss="error")
        assert [fast.config_for(*arguments(n))["TILE"] == 8 for n in (64, 15)] == [True, False]
    assert not checked


def test_where_a_miss_is_an_error_the_evidence_is_named(path):
    assert is_right(ks.autotuned(kernel(), tuned=path, expect=reference, **QUICK), 64)
    with pytest.raises(ks.TuningError, match=r"TILE=8 cannot be used, since .*y\[\d+\].*Tuning on such an input"):
        is_right(ks.autotuned(kernel(), tuned=path, on_miss="error"), 15)


def test_a_configuration_that_crashes_on_a_new_kind_harms_no_caller():
    fast = ks.autotuned(kernel("n % 8 ? *(volatile int *)0 : n"), expect=reference, **QUICK)
    assert is_right(fast, 64)
    assert is_right(fast, 15)


def test_the_source_that_is_checked_is_the_one_that_runs(tmp_path):
    (tmp_path / "twice.c").write_text(SOURCE.format(end="n / 8 * 8"))
    from_file = ks.Kernel(tmp_path / "twice.c", "twice", backend="c", space={"TILE": [1, 8]})
    fast = ks.autotuned(from_file, expect=reference, **QUICK)
    assert is_right(fast, 64)
    (tmp_path / "twice.c").write_text(SOURCE.format(end="n"))
    assert is_right(fast, 15)


def test_a_later_check_knows_what_the_run_was_told_is_intended(path, checked):
    source = "void f(float *y, float *w, int n) { for (int i = 0; i < n; i++) y[i] = 1 + TILE * 1e-3f, w[i] = TILE; }"
    rough = ks.Kernel(source, "f", backend="c", space={"TILE": [1, 2]})
    ks.autotuned(rough, tuned=path, scratch="w", rtol=0.01, **QUICK)(*arguments(64))
    ks.autotuned(rough, tuned=path, on_miss="error")(*(args := arguments(15)))
    np.testing.assert_allclose(args[0], 1, rtol=0.01)
    assert len(checked) == 1


@pytest.mark.parametrize(
    ("intended", "stored"),
    [({"scratch": [1], "as_given": [0]}, {"scratch": [1], "as_given": [0]}), ({"check": False}, {"may_differ": True})],
)
def test_a_later_check_knows_what_a_fit_was_told_is_intended(path, checked, intended, stored):
    source = "void f(float *y, float *w, int n) { for (int i = 0; i < n; i++) y[i] = 1, w[i] = TILE; }"
    untidy = ks.Kernel(source, "f", backend="c", space={"TILE": [2, 4]})
    ks.autotuned(untidy, tuned=path, **QUICK).fit([arguments(64)], **intended)
    ks.autotuned(untidy, tuned=path, on_miss="error")(*(args := arguments(15)))
    np.testing.assert_array_equal(args[0], 1)
    assert len(checked) == 1
    assert read_table(path).choices[0].waivers == {**stored, "exam": False}


def test_a_pass_under_a_looser_tolerance_does_not_count(path):
    source = SOURCE.format(end="n").replace("2 * x[i]", "(TILE == 8 ? 2.02f : 2) * x[i]")
    rough = ks.Kernel(source, "twice", backend="c", space={"TILE": [1, 8]})
    assert not is_right(ks.autotuned(rough, "n", path, expect=reference, rtol=0.1, **QUICK), 64)
    assert is_right(ks.autotuned(rough, "n", path, expect=reference, rtol=1e-6, **QUICK), 64)


def test_what_a_reference_has_failed_neither_votes_nor_wins_later(path):
    source = SOURCE.format(end="n").replace("2 * x[i]", "(TILE == 1 ? 2 : 3) * x[i]")
    mostly_wrong = ks.Kernel(source, "twice", backend="c", space={"TILE": [1, 2, 8]})
    assert is_right(ks.autotuned(mostly_wrong, tuned=path, expect=reference, **QUICK), 64)
    careless = ks.autotuned(mostly_wrong, tuned=path, **QUICK)
    assert is_right(careless, 15)
    assert careless.tune(*arguments(64)).best.config == {"TILE": 1}
    assert [(choice.config, choice.verified) for choice in choices_in(path)] == [({"TILE": 1}, True)]


def test_an_unverified_choice_is_checked_when_there_is_a_reference(path, checked):
    assert is_right(ks.autotuned(kernel(), "n", path, **QUICK), 64)
    for _ in range(2):
        assert is_right(ks.autotuned(kernel(), "n", path, expect=reference, **QUICK), 64)
    assert (checked, [choice.verified for choice in choices_in(path)]) == ([(64, 8)], [True])


def test_a_released_choice_needs_no_check_on_the_shape_that_its_key_spells(path, checked):
    assert is_right(ks.autotuned(kernel(), "n", path, expect=reference, **QUICK), 64)
    [choice] = json.loads(path.read_text())["choices"]
    released = {name: value for name, value in choice.items() if name != "waivers"}
    released["source"] = choice["source"].partition("+")[0]
    path.write_text(text := json.dumps({"format": "kernsmith-tuned", "version": 1, "choices": [released]}))
    fast = ks.autotuned(kernel(), "n", path, "error")
    assert is_right(fast, 64)
    assert (checked, path.read_text()) == ([], text)
    assert is_right(fast, 64, 64, 1)
    assert is_right(ks.autotuned(kernel(), "n", path, "error"), 64)
    assert checked == [(64, 8)]


def test_checks_are_remembered_even_if_the_file_cannot_be_written(path, checked, monkeypatch):
    from kernsmith.select import stored

    def read_only(file, change, update=stored.update_table):
        if file == path:
            raise PermissionError(13, "Permission denied")
        return update(file, change)

    assert is_right(ks.autotuned(kernel("n"), tuned=path, expect=reference, **QUICK), 64)
    monkeypatch.setattr(stored, "update_table", read_only)
    assert all(is_right(ks.autotuned(kernel("n"), tuned=path, on_miss="error"), 15) for _ in range(2))
    assert checked == [(15, 8)]


def test_during_capture_only_a_choice_that_is_known_for_the_kind_runs(path, checked, monkeypatch):
    assert is_right(ks.autotuned(kernel("n"), tuned=path, expect=reference, **QUICK), 64)
    fast = ks.autotuned(kernel("n"), tuned=path, on_miss="nearest")
    with monkeypatch.context() as patch:
        patch.setattr(selector, "is_capturing", lambda stream: True)
        assert is_right(fast, 128)
        with pytest.raises(ks.TuningError, match="make the call once before capturing"):
            is_right(fast, 15)
    assert is_right(fast, 15)
    assert checked == [(15, 8)]


def test_kernels_of_one_name_share_a_file_that_stays_bounded(path):
    builds = [kernel("n", [8], options=[f"-DBUILD={number}"]) for number in range(MOST_CHOICES + 1)]
    builds[1] = kernel("n", [2], options=["-DBUILD=2"])  # the third's source, with another space
    for each in builds[:3]:
        assert is_right(ks.autotuned(each, "n", path, **QUICK), 8)
    assert all(is_right(ks.autotuned(each, "n", path, "error"), 8) for each in builds[:3])
    for each in builds[3:]:
        assert is_right(ks.autotuned(each, "n", path, **QUICK), 8)
    table = read_table(path)
    assert len(table.choices) == len(table.checks) == MOST_CHOICES


def test_a_model_notices_an_edit_and_its_picks_are_checked(tmp_path, monkeypatch):
    keywords = {"key": "n", "model": tmp_path / "m.json", "expect": reference, **QUICK}
    ks.autotuned(kernel(), **keywords).fit([arguments(64), arguments(128)])
    with monkeypatch.context() as patch:
        patch.setattr(tune, "tune", None)
        fast = ks.autotuned(kernel(), "n", model=tmp_path / "m.json", on_miss="error")
        assert fast.config_for(*arguments(96)) == {"TILE": 8}
        with pytest.raises(ks.TuningError, match="TILE=8 cannot be used"):
            is_right(fast, 99)
        with pytest.raises(ks.TuningError, match="no tuned configuration"):
            is_right(ks.autotuned(kernel("0"), "n", model=tmp_path / "m.json", on_miss="error"), 96)
    with pytest.warns(ks.KernsmithWarning, match="edited since its model was fitted"):
        assert is_right(ks.autotuned(kernel("n"), on_miss="nearest", **keywords), 96)


def test_a_kind_on_which_the_model_is_wrong_is_tuned_once(monkeypatch):
    fast = ks.autotuned(kernel(), "n", expect=reference, **QUICK)
    fast.fit([arguments(64), arguments(128)])
    assert is_right(fast, 99)
    monkeypatch.setattr(tune, "tune", None)
    assert is_right(fast, 107)


def variants(name, vectors="n / 4 * 4"):
    source = f"void twice(float *y, const float *x, int n) {{ for (int i = 0; i < {vectors}; i++) y[i] = 2 * x[i]; }}"
    pick = ks.Variants(name).add("numpy", reference).add("vectors", ks.Kernel(source, "twice", backend="c"), exam=False)
    return pick.feature("n", lambda y, x, n: n)


@pytest.mark.usefixtures("cache_dir")
def test_a_variant_is_held_to_the_others_on_a_new_kind(tmp_path, monkeypatch):
    from kernsmith.select.variants import cross_check

    sizes, beside = [], cross_check.examine_beside
    monkeypatch.setattr(cross_check, "examine_beside", lambda *args: sizes.append(args[2][2]) or beside(*args))
    pick = variants("held")
    pick.fit([arguments(64), arguments(128)], cost=lambda name, *args: name != "vectors", expect=reference, quiet=True)
    assert [pick.choose(*arguments(n)) for n in (96, 99, 103)] == ["vectors", "numpy", "numpy"]
    pick.save(tmp_path / "m.json")
    for each in (pick, variants("held").load(tmp_path / "m.json")):
        assert all(is_right(each, n) for n in (96, 99, 99))
    assert sizes == [99]
    with pytest.warns(ks.KernsmithWarning, match="vectors was edited"):
        edited = variants("held", "n / 2").load(tmp_path / "m.json")
    assert is_right(edited, 96)


@pytest.mark.usefixtures("cache_dir")
def test_a_kernel_whose_learnt_configuration_is_wrong_here_runs_another():
    pick = ks.Variants("alone").add("twice", kernel(tiles=(8, 1, 2)), exam=False).feature("n", lambda y, x, n: n)
    pick.fit([arguments(64), arguments(128)], quiet=True)
    assert is_right(pick, 99)


@pytest.mark.usefixtures("cache_dir")
def test_a_model_keeps_the_tolerance_of_its_fit(tmp_path):
    def declared():
        pick = variants("rough", "n")
        return pick.add("rough", lambda y, x, n: reference(y, x * 1.001, n)).add(
            "rougher", lambda y, x, n: reference(y, x * 1.002, n)
        )

    pick = declared()
    pick.fit([arguments(64), arguments(128)], cost=lambda name, *args: name != "vectors", rtol=0.01, quiet=True)
    pick.save(tmp_path / "m.json")
    assert declared().load(tmp_path / "m.json").choose(*arguments(99)) == "vectors"


@pytest.mark.system
def test_an_ops_tuned_schedule_is_checked_on_another_stride(path, monkeypatch):
    seen, examine = [], checks.examine_as_tuned
    monkeypatch.setattr("kernsmith.ops.calling.call.examine_as_tuned", lambda *args: seen.append(1) or examine(*args))
    a = np.arange(96, dtype="f4")
    gemm = ks.ops.Gemm(backend="opencl", tuned=path)
    dense, padded = a[:64].reshape(8, 8), a.reshape(8, 12)[:, :8]
    gemm.tune(gemm.kernel(dense, dense), budget=1, exam=False)
    for each in (dense, padded, padded):
        np.testing.assert_array_equal(gemm(each, dense), each.astype(float) @ dense)
    assert len(seen) == 1
