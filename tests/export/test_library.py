"""Exported libraries on the CPU and OpenCL: what they choose, what they run, and what is refused."""

import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from math import log2

import kit
import numpy as np
import pytest
from libraries import BAD_ARGUMENT, NO_CONFIGURATION, STRICT, Failure, Library, choose, opencl_queue

import kernsmith as ks
from kernsmith.backends import find_device
from kernsmith.cli.app import app
from kernsmith.kernel.arguments import Arguments
from kernsmith.select import selector
from kernsmith.select.models.model_file import read_model
from kernsmith.tuning.trial import Trial

#: It drops a partial tile, and leaves its TILE in y[n].
TILED = """void axpy(float *y, const float *x, float a, int n) {
  for (int i = 0; i < n / TILE * TILE; ++i) y[i] += a * x[i];
  y[n] = TILE;
}"""


def tiled(tiles=(8, 4, 1), **options):
    return ks.Kernel(TILED, "axpy", backend="c", space={"TILE": list(tiles)}, **options)


def tile_of(library, n):
    """Runs it, holds the result to NumPy's, and returns the TILE that ran."""
    y, x = np.ones(n + 1, np.float32), np.arange(n + 1, dtype=np.float32)
    library(y, x, 2.0, n)
    np.testing.assert_array_equal(y[:n], 1 + 2 * x[:n])
    return y[n]


def exported(tmp_path, kernel, choices=(), key="n", on_miss="tune", **options):
    if choices:
        choose(tmp_path / "t.json", kernel, choices)
    fast = ks.autotuned(kernel, key=key, tuned=tmp_path / "t.json", on_miss=on_miss)
    return fast.export_library(tmp_path / "lib", **options)


@pytest.fixture
def queue():
    return opencl_queue()


@pytest.fixture
def passing_checks(monkeypatch):
    """Python's check on a new kind of shape passes at once."""
    check = selector.ChoiceCheck(False, lambda request: Trial(request.config, "ok"))
    monkeypatch.setattr(selector.ChoiceCheck, "like_tuning", lambda tuning: check)


def test_a_size_that_breaks_the_winners_requirement_gets_another_configuration(tmp_path):
    choices = [({"n": 64}, {"TILE": 4}), ({"n": 4096}, {"TILE": 8})]
    library = Library(exported(tmp_path, tiled(requires="n % TILE == 0"), choices))
    assert library.declared == "float *y, const float *x, float a, int32_t n"
    assert [tile_of(library, n) for n in (64, 4096, 8000, 8004, 8001)] == [4, 8, 8, 4, 1]


def test_an_untuned_kernel_runs_its_default_where_that_suits(tmp_path):
    library = Library(exported(tmp_path, tiled(requires=lambda n, TILE: n % TILE == 0), default={"TILE": 4}))
    assert [tile_of(library, n) for n in (64, 63)] == [4, 1]


def test_with_no_configuration_that_suits_the_message_says_why(tmp_path):
    library = Library(exported(tmp_path, tiled((8, 4), requires="n % TILE == 0"), [({"n": 64}, {"TILE": 8})]))
    y = np.zeros(8, np.float32)
    with pytest.raises(Failure, match=r'\(n=7\): {"TILE": 8} cannot run, since .* "n % TILE == 0"') as failure:
        library(y, y.copy(), 2.0, 7)
    assert (failure.value.code, y.any()) == (NO_CONFIGURATION, False)


def test_where_a_miss_is_an_error_it_is_one_in_c_too(tmp_path):
    library = Library(exported(tmp_path, tiled(), [({"n": 64}, {"TILE": 8})], on_miss="error"))
    assert tile_of(library, 64) == 8
    with pytest.raises(Failure, match=r"nothing was tuned for these arguments \(n=128\)"):
        tile_of(library, 128)


@pytest.mark.system
def test_a_configuration_that_has_failed_runs_only_where_it_has_passed(tmp_path):
    def reference(y, x, a, n):
        return y + a * x

    kernel = ks.Kernel(TILED.replace("y[n] = TILE;", ""), "axpy", backend="c", space={"TILE": [8, 1]})
    choose(tmp_path / "t.json", kernel, [({"n": 64}, {"TILE": 8})])
    fast = ks.autotuned(kernel, key="n", tuned=tmp_path / "t.json", on_miss="nearest", expect=reference, quiet=True)
    assert fast.config_for(*kit.axpy_data(128)[0]) == {"TILE": 8}
    with pytest.warns(ks.KernsmithWarning, match="an untuned one"):
        assert fast.config_for(*kit.axpy_data(100)[0]) == {"TILE": 1}

    def tiles(library, sizes):
        return [library.describe(64, 64, 2.0, n)[0]["TILE"] for n in sizes]

    assert tiles(Library(fast.export_library(tmp_path / "lib")), (128, 8000, 100, 101, 3)) == [8, 8, 1, 1, 1]
    careful = Library(fast.export_library(tmp_path / "lib", checked_only=True))
    assert tiles(careful, (128, 8000, 100, 1004)) == [8, 8, 1, 1]
    for address, n in [(64, 101), (68, 128)]:
        with pytest.raises(Failure, match="has not been checked on such a shape"):
            careful.describe(address, 64, 2.0, n)


def _bucket(m, n):
    return {"form": "tall" if m > 2 * n else "wide", "bits": int(math.ceil(log2(m + 1)))}  # noqa: RUF046


@pytest.mark.filterwarnings("ignore:.*a choice from another device")
@pytest.mark.parametrize("count", [9, pytest.param(45, marks=pytest.mark.system)])
def test_it_chooses_and_sizes_as_python_does(count, tmp_path, queue, passing_checks):
    source = "__kernel void k(__global float *y, int m, long n) {}"
    kernel = ks.Kernel(
        source,
        "k",
        backend="opencl",
        space={"A": [1, 2, 3, 4, 8], "B": [1, 2, 5, 16]},
        block=("A", lambda p: min(p["B"], max(1, p["n"] >> 3))),
        grid=("m // A", "ceil_div(size(y), B) if n % 2 else 1 + gcd(m, n) % 7", lambda p: p["m"].bit_length() % 3 + 1),
        requires=["n % B in {0, 1} or m < 4 * A", lambda m, A: m % A == 0 or m > 500],
    )
    rng, key = np.random.default_rng(0), ["y", "n", _bucket]
    sizes = [1, 2, 3, 7, 16, 17, 64, 100, 255, 256, 1000, 4096]

    def arguments():
        m, n, rows, columns = (int(each) for each in rng.choice(sizes, 4))
        return np.empty((rows % 101, columns % 67), np.float32), m, n

    calls, configs = [arguments() for _ in range(count)], list(kernel.space)
    choices = [({"y": y.shape, "n": n, **_bucket(m, n)}, configs[rng.integers(20)]) for y, m, n in calls]
    for index, device in enumerate([None, ("another", find_device("opencl", None).architecture), ("a", "b")]):
        choose(tmp_path / "t.json", kernel, choices[index::3], ("float32", None, None), device)
    choose(tmp_path / "t.json", kernel, [(choices[0][0], {"A": 1, "B": 1})], ("float32", None, None), ("c", "d"))
    fast = ks.autotuned(kernel, key=key, tuned=tmp_path / "t.json", on_miss="nearest")
    library, spec, seen = Library(fast.export_library(tmp_path / "lib")), kernel.spec(), set()
    assert library.declared.endswith("*y, int32_t m, int64_t n, int64_t y_0, int64_t y_1")
    for y, m, n in [*calls, *(arguments() for _ in range(5 * count))]:
        config = fast.config_for(y, m, n)
        [launch] = spec.plan(config, Arguments("k", [y, m, n])).plan.launches
        assert library.describe(queue, 0, m, n, *y.shape)[:3] == (config, launch.grid, launch.block)
        seen.add(str(config))
    assert len(seen) > count // 4


@pytest.mark.system
@pytest.mark.compiler("c++")
def test_a_learned_model_answers_as_in_python(tmp_path, passing_checks):
    kernel = kit.timed_kernel("(n < 300) == (P == 1) ? 20 : 2000", {"P": [1, 2]})
    fast = ks.autotuned(kernel, key="n", model=tmp_path / "m.json", on_miss="nearest", quiet=True)
    fast.fit([kit.axpy_data(n)[0] for n in (16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)])
    choose(tmp_path / "t.json", kernel, [({"n": 20}, {"P": 2})])  # which the model outweighs for every other key
    fast = ks.autotuned(kernel, key="n", model=tmp_path / "m.json", tuned=tmp_path / "t.json", on_miss="nearest")
    library, sizes = Library(fast.export_library(tmp_path / "lib")), (20, 21, 100, 700, 5000, 10**6)
    assert len(read_model(tmp_path / "m.json").options) == 2
    chosen = [library.describe(0, 0, 2.0, n)[0] for n in sizes]
    assert chosen == [fast.config_for(*kit.axpy_data(n)[0]) for n in sizes]
    assert [each["P"] for each in chosen[:3]] == [2, 1, 1]


def test_opencl_runs_on_the_callers_queue_from_many_threads(tmp_path, queue):
    import pyopencl.array as cla

    (tmp_path / "twice.h").write_text("#pragma once\nfloat twice(float x) { return 2 * x; }\n")
    source = """#include "twice.h"
    #include "twice.h"
    __kernel void axpy(__global float *y, __global const float *x, float2 a, int n, __local float *room) {
      const int i = get_global_id(0);
      room[get_local_id(0)] = i < n ? x[i] : 0;
      if (i < n) y[i] += a.x * twice(room[get_local_id(0)]) + a.y;
    }"""
    geometry = {"block": "B", "grid": "ceil_div(n, B)", "include_dirs": [tmp_path]}
    kernel = ks.Kernel(source, "axpy", backend="opencl", space={"B": [1 << 20, 32]}, **geometry)
    choose(
        tmp_path / "t.json",
        kernel,
        [({"n": 1}, {"B": 1 << 20}), ({"n": 10**6}, {"B": 32})],
        ("float32",) * 2 + (None,) * 3,
    )
    fast, a = ks.autotuned(kernel, key="n", tuned=tmp_path / "t.json"), np.float32([3, 1])
    with pytest.raises(ks.UsageError, match="nothing tells the size of room"):
        fast.export_library(tmp_path / "lib")
    library = Library(fast.export_library(tmp_path / "lib", args=[a, a.copy(), (3, 1), 2, ks.LocalMemory("4 * B")]))

    def run(n):
        y, x = cla.to_device(queue, np.zeros(n, np.float32)), cla.to_device(queue, np.arange(n, dtype=np.float32))
        for _ in range(20):
            library(queue, y, x, a, n)
        np.testing.assert_array_equal(y.get(), 20 * (6 * np.arange(n) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(1, 200, 17)))
    library(queue, 0, 0, a, 0)
    library.release()
    run(5)
    for args, message in {(0, 0, 0, 8, 1): "not a command queue", (queue, 0, 0, 0, 1): "a is null"}.items():
        with pytest.raises(Failure, match=message) as failure:
            library(*args)
        assert failure.value.code == BAD_ARGUMENT


SHARING = {
    "c": """#include <math.h>
    int calls;
    float scaled(float x) { return fabsf(x) * SCALE + y0; }
    void axpy(float *y, const float *x, float a, int n) { while (n--) y[n] = scaled(x[n]) * a; ++calls; }""",
    "c++": """#include <vector>
    struct Scale { float by() const { static const float table[] = {SCALE}; return table[0]; } };
    extern "C" { int calls; }
    #include <cmath>
    namespace blas { inline float scaled(float x) { return std::abs(x) * std::vector<Scale>(1)[0].by() + y0; } }
    void axpy(double *, const double *, double, int) {}
    void axpy(float *y, const float *x, float a, int n) { while (n--) y[n] = ::blas::scaled(x[n]) * a; }""",
    "fortran": """module Tools
      implicit none
    contains
      subroutine axpy(y, x, a, n)
        integer, intent(in) :: n
        real :: y(n), x(n), a
        real, external :: scaled
        integer :: i
        y = [(SCALED(x(i)) * a, i = 1, n)]  ! the tools' own
      end subroutine
    end module tools
    real function Scaled(x)
      real :: x
      scaled = abs(x) * SCALE + y0
    end function
    subroutine unused() bind(c, name="In_C")
    end subroutine""",
}


@pytest.mark.parametrize("backend", ["c", pytest.param("c++", marks=pytest.mark.system), "fortran"])
def test_configurations_share_no_function_or_variable(backend, tmp_path):
    kernel = ks.Kernel(SHARING[backend], "axpy", backend=backend, space={"SCALE": [2, 3], "y0": [1]})
    choices = [({"n": 2}, {"SCALE": 2, "y0": 1}), ({"n": 3}, {"SCALE": 3, "y0": 1})]
    library = Library(exported(tmp_path, kernel, choices))
    for n in (2, 3):
        y = np.zeros(n, np.float32)
        library(y, np.ones(n, np.float32), 10.0, n)
        assert y.tolist() == [10 * (n + 1)] * n


def test_a_fortran_scalar_that_is_a_result_is_passed_by_address(tmp_path):
    source = "subroutine total(x, n, s, lost)\n real :: x(n)\n real, intent(out) :: s\n s = sum(x)\n lost = 3\nend"
    library = Library(exported(tmp_path, ks.Kernel(source, "total", backend="fortran")))
    x, s = np.float32([1, 2, 4]), np.zeros(1, np.float32)
    library(x, 3, s, 3)
    assert s == 7
    with pytest.raises(Failure, match="assigned to lost"):
        library(x, 3, s, 0)


def test_a_struct_is_passed_by_address_and_restrict_is_heeded(tmp_path):
    source = """typedef struct { float a; double b; int c[2]; } Terms;
    void fill(double *restrict y, const double *x, Terms t, int N) { y[0] = x[0] + t.a + t.b + t.c[1] + N; }"""
    library = Library(exported(tmp_path, ks.Kernel(source, "fill", backend="c"), key=()))
    assert library.declared == "double *y, const double *x, const void *t, int32_t n"
    y, terms = np.zeros(1), np.array((1, 2, (0, 4)), np.dtype([("a", "f4"), ("b", "f8"), ("c", "i4", 2)], align=True))
    library(y, np.full(1, 8.0), terms, 16)
    assert y == 31
    with pytest.raises(Failure, match="y and x overlap"):
        library(y, y, terms, 16)


@pytest.mark.compiler("c++")
def test_each_set_of_dtypes_gets_a_function(tmp_path):
    kernel = ks.Kernel("template <typename T> void fill(T *y) { *y = P; }", "fill", backend="c++", space={"P": [1, 2]})
    choose(tmp_path / "t.json", kernel, [({}, {"P": 1})], ("float32",))
    choose(tmp_path / "t.json", kernel, [({}, {"P": 2})], ("int64",))
    header = ks.autotuned(kernel, tuned=tmp_path / "t.json").export_library(tmp_path / "lib")
    for dtype, wanted in {"float32": 1, "int64": 2}.items():
        Library(header, f"fill_{dtype}")(y := np.zeros(1, dtype))
        assert y == wanted


def test_a_choice_for_a_null_pointer_does_not_rename_the_function(tmp_path):
    choose(tmp_path / "t.json", tiled(), [({"n": 64}, {"TILE": 4})], ("float32", None, None, None))
    library = Library(exported(tmp_path, tiled(), [({"n": 128}, {"TILE": 8})], on_miss="error"), "axpy")
    assert [tile_of(library, n) for n in (64, 128)] == [4, 8]


def test_a_key_is_found_though_c_rounds_it_to_a_float_and_a_capture_flattens_its_shape(tmp_path):
    choices = [({"a": 0.1, "x_0": 2, "x_1": 4}, {"TILE": 4})]
    library = Library(exported(tmp_path, tiled(), choices, key=["a", "x"], on_miss="error"))
    assert library.describe(0, 0, 0.1, 8, 2, 4)[0] == {"TILE": 4}


@pytest.mark.system
def test_kernels_share_a_library_or_a_directory(tmp_path):
    four, one = (ks.autotuned(tiled([tile])) for tile in (4, 1))
    header = ks.export_library(tmp_path / "lib", {"four": four, "one": one}, name="both")
    other = four.export_library(tmp_path / "lib")
    assert [tile_of(Library(*each), 8) for each in ((header, "four"), (header, "one"), (other,))] == [4, 1, 4]
    assert "include(axpy.cmake)\ninclude(both.cmake)" in (tmp_path / "lib/CMakeLists.txt").read_text()
    with pytest.raises(ks.UsageError, match="belongs to the library both"):
        one.export_library(tmp_path / "lib", name="one")
    with pytest.raises(ks.UsageError, match="two kernels of both are called axpy"):
        ks.export_library(tmp_path / "lib", [four, one], name="both")


def test_exporting_again_replaces_only_its_own_files(tmp_path):
    directory = exported(tmp_path, tiled(), default={"TILE": 4}).parent
    (directory / "notes.txt").write_text("mine")
    before, written = len([*directory.iterdir()]), (directory / "axpy.h").stat().st_mtime_ns
    assert tile_of(Library(exported(tmp_path, tiled(), [({"n": 8}, {"TILE": 8})])), 8) == 8
    assert (len([*directory.iterdir()]), (directory / "axpy.h").stat().st_mtime_ns) == (before, written)
    (directory / "axpy.c").write_text("my own source")
    with pytest.raises(ks.UsageError, match=r"axpy\.c was not written by kernsmith, and would be lost"):
        exported(tmp_path, tiled())
    assert (directory / "axpy.c").read_text() == "my own source"


@pytest.mark.parametrize(
    "compiler", [("cc", "-std=c99"), pytest.param(("c++", "-xc++", "-std=c++11"), marks=pytest.mark.compiler("c++"))]
)
@pytest.mark.parametrize("backend", ["c", "opencl"])
def test_names_and_strings_stay_text_in_strict_c_and_cpp(backend, compiler, tmp_path, request):
    text = 'a"b\\ */ ??/ é %s\n$x'
    parameters = "GLOBAL float *errno, GLOBAL const float *class, float ks_ok, int n, int N, int stream, int int32_T"
    body = 'errno[i] = class[i] * ks_ok + N + stream + int32_T; /* ?? " é */'
    kernel = kit.kernel(backend, body, parameters, space={"NOTE": [text]}, requires=f"n > 0 and NOTE == {text!r}")
    key = {"key": text, "n": 1}
    choose(tmp_path / "t.json", kernel, [(key, {"NOTE": text})], ("float32",) * 2 + (None,) * 5, (text, text))
    fast = ks.autotuned(kernel, key=[lambda n: text if n else "*/", "n"], tuned=tmp_path / "t.json")
    header = fast.export_library(tmp_path / "lib")
    (tmp_path / "user.c").write_text('#include <errno.h>\n#define N 3\n#include "lib/axpy.h"\n#include "lib/axpy.h"\n')
    subprocess.run([*compiler, *STRICT, "-O2", "-c", "lib/axpy.c", "user.c"], cwd=tmp_path, check=True)
    if compiler[0] == "cc":
        library, first = Library(header), [request.getfixturevalue("queue")] if backend == "opencl" else []
        assert library.describe(*first, 0, 0, 1.0, 1, 1, 1, 1)[0] == {"NOTE": text}
        with pytest.raises(Failure) as failure:
            library(*first, 0, 0, 1.0, 0, 1, 1, 1)
        assert json.dumps(text) in str(failure.value)
        assert repr(text) in str(failure.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": lambda p: [1, 2, 3][p["n"]]}, r"its grid \(the function <lambda> at .*\) cannot be traced"),
        ({"block": lambda p: len(str(p["n"]))}, "its block .* needs an argument's very value"),
        ({"grid": lambda p: np.ceil(p["n"] / 64)}, "its grid .* raises TypeError"),
        ({"requires": lambda n: n in {1: 2}}, "its requirement <lambda> at .* cannot be traced"),
        ({"grid": "len(shape(y))"}, "how many dimensions y has: pass args="),
        ({"parameters": "image2d_t y, int n", "body": ""}, "y is an image2d_t"),
        ({"preamble": "#define H <a.h>\n#if 0\n#include H\n#endif\n"}, "only a compiler can tell which headers"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(options, message, tmp_path):
    with pytest.raises(ks.UsageError, match=f"axpy cannot be exported.*{message}"):
        exported(tmp_path, kit.kernel("opencl", **options))
    assert not (tmp_path / "lib").exists()


@pytest.mark.system
def test_a_fused_product_runs_with_its_workspace_on_each_size_that_it_was_exported_for(queue, tmp_path):
    import pyopencl.array as cla

    def arrays(m):
        given = [rng.standard_normal(shape).astype(np.float32) for shape in ((m, 64), (64, 24), 24, (m, 24))]
        return [cla.to_device(queue, each) for each in given]

    rng, gemm = np.random.default_rng(0), ks.ops.Gemm(epilogue=lambda acc, bias: acc + bias, schedule={"SPLIT_K": 2})
    kernels = [gemm.kernel(a, b, bias, out=out) for a, b, bias, out in map(arrays, (8, 33))]
    library = Library(gemm.export_library(tmp_path / "lib", kernels))
    for m in (8, 33):
        a, b, bias, out = arrays(m)
        library(queue, a, b, bias, out, m)
        np.testing.assert_allclose(out.get(), a.get().astype(float) @ b.get() + bias.get(), atol=1e-4)
    with pytest.raises(Failure, match=r"\(m=9\).* it was planned for m=8"):
        library(queue, a, b, bias, out, 9)


@pytest.mark.system
@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_product_does_not_read_c_where_beta_is_0(is_in_place, queue, tmp_path):
    import pyopencl.array as cla

    given = np.random.default_rng(0).standard_normal((4, 16, 16)).astype(np.float32)
    a, b, bias, out = (cla.to_device(queue, each) for each in given)
    c = out if is_in_place else out.copy()
    gemm = ks.ops.Gemm(epilogue=lambda acc, bias: acc + bias, schedule={"SPLIT_K": 2})
    library = Library(gemm.kernel(a, b, bias, alpha=1.0, beta=1.0, c=c, out=out).export_library(tmp_path / "lib"))
    for beta, old, added in [(0.0, np.nan, 0), (3.0, 5, 15)]:
        c.set(np.full(c.shape, old, np.float32))
        library(queue, a, b, 2.0, beta, *[c] * (not is_in_place), bias, out)
        np.testing.assert_allclose(out.get(), 2 * given[0].astype(float) @ given[1] + added + given[2], atol=1e-4)


@pytest.mark.system
def test_a_memory_bound_op_exports_as_a_kernel_and_autotuned(queue, tmp_path):
    import pyopencl.array as cla

    a = cla.to_device(queue, np.arange(35, dtype=np.float32).reshape(5, 7))
    kernel = ks.ops.transpose.kernel(a)
    for exportable in (kernel, ks.autotuned(kernel, quiet=True, budget=2)):
        out = cla.to_device(queue, np.zeros((7, 5), np.float32))
        Library(exportable.export_library(tmp_path / "lib"))(queue, a, out)
        np.testing.assert_array_equal(out.get(), a.get().T)


def test_a_function_and_a_bad_name_are_refused(tmp_path):
    with pytest.raises(ks.UsageError, match="cannot be exported: it is a Python function"):
        ks.autotuned(ks.Function(lambda config, x: x, space={"P": [1]})).export_library(tmp_path)
    for name in ("../up", "a b", "math", "_x", "int"):
        with pytest.raises(ks.UsageError, match="cannot name a C function"):
            exported(tmp_path, tiled(), name=name)


def test_a_missing_source_and_a_misplaced_grid_are_named_as_the_cause(tmp_path):
    with pytest.raises(ks.UsageError, match=r"^cannot read the source .*gone\.c: No such file or directory$"):
        ks.autotuned(ks.Kernel(tmp_path / "gone.c", "axpy", backend="c")).export_library(tmp_path / "lib")
    with pytest.raises(ks.UsageError, match="axpy has a grid of its own"):
        ks.autotuned(tiled()).export_library(tmp_path, grid=(1,))


def test_with_no_gpu_an_untuned_kernel_asks_for_its_architectures(tmp_path, monkeypatch):
    def find_none(*_):
        raise ks.DeviceError("no NVIDIA driver was found")

    monkeypatch.setattr("kernsmith.tuning.precompile.find_device", find_none)
    with pytest.raises(ks.DeviceError, match='axpy is untuned, so name its architectures, as arch="sm_90"'):
        ks.autotuned(kit.kernel("cuda")).export_library(tmp_path)


def test_the_command_line_exports_a_scripts_kernels(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr("sys.argv", ["kernsmith"])
    script = tmp_path / "kernels.py"
    script.write_text(
        f"import kernsmith as ks\nkernel = ks.Kernel({TILED!r}, 'axpy', backend='c', space={{'TILE': [8, 4, 1]}})\n"
        "first, second = ks.autotuned(kernel, key='n'), ks.autotuned(kernel)\nassert __name__ != '__main__'\n"
    )
    choose(tmp_path / "t.json", tiled(), [({"n": 8}, {"TILE": 4})])
    command = ["tuned", "library", str(script), "-o"]
    app([*command, str(tmp_path / "one"), "first", "--tuned", str(tmp_path / "t.json")], standalone_mode=False)
    assert "the CMake target axpy" in capsys.readouterr().out
    assert tile_of(Library(tmp_path / "one/axpy.h"), 8) == 4
    app([*command, str(tmp_path / "all")], standalone_mode=False)
    assert "int second_launch(" in (tmp_path / "all/kernels.h").read_text()
