import shutil

import kit
import numpy as np
import pytest

import kernsmith as ks


@pytest.mark.parametrize("language", ["c", "c++"])
def test_openmp_runs_on_the_threads_asked_for(language):
    source = """#include <omp.h>
    void team(int *count) {
      #pragma omp parallel num_threads(THREADS)
      if (omp_get_thread_num() == 0) *count = omp_get_num_threads() - THREADS + 1;
    }"""
    kernel = ks.Kernel(source, "team", backend=language, space={"THREADS": range(1, 12)})  # enough to be unloaded
    result = kit.tune(kernel, [np.zeros(1, np.int32)], expect={"count": 1})
    assert {trial.status for trial in result.trials} == {"ok"}


def test_templated_namespaced_and_static_functions():
    source = """namespace blas { template <typename T, int STEP> static void axpy(T *y, const T *x, T a, int n) {
      for (int i = 0; i < n; i += STEP) y[i] += a * x[i];
    } }"""
    result = kit.tune(ks.Kernel(source, "blas::axpy", backend="c++", space={"STEP": [1, 2]}))
    assert kit.statuses("STEP", result) == {1: "ok", 2: "wrong"}


def test_a_library_that_cannot_be_unloaded_is_not_mistaken_for_the_next():
    pinned = "inline int &calls() { static int count; return count; }\n"
    kernel = kit.kernel("c++", "++calls(); y[i] += (P % 2 + 1) * x[i];", preamble=pinned, space={"P": range(12)})
    assert kit.statuses("P", kit.tune(kernel)) == {p: "ok" if p % 2 else "wrong" for p in range(12)}


def test_a_missing_compiler_is_found_before_the_search(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc -O2")
    with pytest.raises(ks.DeviceError, match=r"no-such-cc, named by \$CC"):
        kit.tune(kit.kernel("c"))


def test_an_undefined_function_is_a_compile_error():
    kernel = kit.kernel("c", "y[i] += a * x[i]; if (P) absent();", preamble="void absent(void);\n", space={"P": [0, 1]})
    assert "undefined reference" in kit.by("P", kit.tune(kernel))[1].reason


def test_a_trial_inherits_no_openmp_setting_and_no_rounding_mode():
    source = """#include <fenv.h>
    #include <omp.h>
    static int seen[4], calls;
    void first_call(void) {
      omp_sched_t kind;
      omp_get_schedule(&kind, seen);
      seen[1] = omp_get_max_threads(), seen[2] = omp_get_dynamic(), seen[3] = 1;
      #pragma omp parallel num_threads(3)
      {
        if (fegetround() != FE_TONEAREST) seen[3] = 0;
        if (P % 2) fesetround(FE_UPWARD);
      }
      if (P % 2) omp_set_num_threads(5), omp_set_dynamic(1), omp_set_schedule(omp_sched_guided, 7);
    }
    void state(int *out) {
      if (!calls++) first_call();
      for (int i = 0; i < 4; ++i) out[i] = seen[i];
    }"""
    kernel = ks.Kernel(source, "state", backend="c", space={"P": range(4)})
    result = kit.tune(kernel, [np.zeros(4, np.int32)], expect=ks.Baseline(P=0), jobs=1)
    assert {trial.status for trial in result.trials} == {"ok"}


@pytest.mark.compiler("c++")
def test_loading_leaves_the_callers_floating_point_environment():
    code = """
        round_up = "#include <fenv.h>\\nint done = fesetround(FE_UPWARD);\\n"
        kit.kernel("c++", preamble=round_up, options="-ffast-math").using()(*kit.axpy_data()[0])
        print(sys.float_info.min / 2 > 0, 1 + sys.float_info.min == 1)"""
    assert kit.run_script(code) == "True True\n"


# No wheel brings a whole toolkit, so where there is none this goes with the tests that need a GPU machine.
_NO_TOOLKIT = [] if shutil.which("nvcc") else [pytest.mark.gpu, pytest.mark.skip(reason="needs nvcc")]


@pytest.mark.system
@pytest.mark.compiler("c++")
@pytest.mark.parametrize("compiler", [pytest.param("nvcc", marks=_NO_TOOLKIT)])
def test_nvcc_builds_host_code_that_launches_kernels(compiler, monkeypatch):
    source = """__global__ void fill(float *y) { y[threadIdx.x] = VALUE; }
    void axpy(float *y, const float *x, float a, int n) {
      if (n < 0) fill<<<1, 32>>>(y);  // built and registered, and needs no GPU
      #pragma omp parallel for
      for (int i = 0; i < n; ++i) y[i] = VALUE * (_OPENMP > 0);
    }"""
    monkeypatch.setenv("CXX", compiler)
    assert kit.launched(kit.from_source("c++", source, {"VALUE": [3]}).using()) == 3
