"""Wrong kernels that pass the quick check, and fail the exam."""

import re
import time

import kit
import numpy as np
import pytest
from offering import POSITIVE, N, X, offer, offered, serial, verdict

import kernsmith as ks
from kernsmith.checking.exam import PROBES

TWICE = "for (int i = 0; i < n; i++) y[i] = 2 * x[i];"
LONG = np.random.default_rng(1).random(200_003, "f4")
MIXED = np.where(np.arange(N) % 5 == 0, 1e-7, 1).astype("f4") * POSITIVE
ROWS = np.where(np.arange(N) % 50 == 49, 0, X).astype("f4")
SUM = "float s[8] = {{0}}; for (int i = 0; i < n; i++) if (V != 3 || {}) s[i % 8] += x[i];"
SUM += "y[0] = s[0] + s[1] + s[2] + s[3] + s[4] + s[5] + s[6] + s[7];"

#: A body, the expected y, x; the start and the end of the verdict; and the keyword that lifts it.
WRONG = {
    "skips zeros": (
        "for (int i = 0; i < n; i++) if (x[i] > 0) y[i] = x[i]; else if (V != 3) y[i] = 0;",
        (np.maximum(X, 0), X),
        r"poisoned outputs: it depends on what y starts as, and V=\d does not: .* y\[1\] is nan",
        {"as_given": ["y"]},
    ),
    "starts a maximum from its output": (
        "if (V != 3) y[0] = x[0]; for (int i = 0; i < n; i++) y[0] = y[0] > x[i] ? y[0] : x[i];",
        ([X.max()], X),
        r"poisoned outputs: .* filled with bytes of 0x7b",
        {"as_given": ["y"]},
    ),
    "reads past the end": (
        TWICE + "if (V == 3 && x[n] == 12345) y[0] = 0;",
        (2 * X[:999], X[:999]),
        "unmapped pages: it reads past the end of x: ",
        {"padded": ["x"]},
    ),
    "reads before the start": (
        TWICE + "if (V == 3 && x[-1] == 12345) y[0] = 0;",
        (2 * X, X),
        "unmapped pages: it reads before the start of x: ",
        {"padded": ["x"]},
    ),
    "drops its tail": (
        SUM.format("i < n / 8 * 8"),
        ([LONG.sum(dtype="f8")], LONG),
        r"marked edges: with x\[200002\] set to .* takes no notice: y\[0\] is",
        {"as_given": ["x"]},
    ),
    "drops its last whole step": (
        SUM.format("i / 4 != n / 4 - 1"),
        ([LONG.sum(dtype="f8")], LONG),
        r"marked edges: with x\[199999\] set to",
        {"as_given": ["x"]},
    ),
    "skips a column without a maximum": (
        "for (int r = 0; r < 20; r++) { float m = -9; for (int c = 0; c < 50 - (V == 3); c++)"
        " m = x[r * 50 + c] > m ? x[r * 50 + c] : m; y[r] = m; }",
        (ROWS.reshape(20, 50).max(1), ROWS),
        r"marked edges: with x\[999\] set to .* y\[19\] is",
        {"as_given": ["x"]},
    ),
    "starts a maximum from zero": (
        "float m = V == 3 ? 0 : x[0]; for (int i = 0; i < n; i++) m = x[i] > m ? x[i] : m; y[0] = m;",
        ([X.max()], X),
        r"other data: with x made negative, y\[0\] is 0.0, and not -",
        {"as_given": ["x"]},
    ),
    "has an index that ones hide": (
        "for (int i = 0; i < n; i++) y[i] = 2 * x[V == 3 && i / 8 == 5 ? i ^ 1 : i];",
        (np.full(N, 2), np.ones(N, "f4")),
        r"other data: with other values in x, y\[40\] is",
        {"as_given": ["x"]},
    ),
    "flushes small outputs": (
        "for (int i = 0; i < n; i++) y[i] = V == 3 && x[i] < 1e-3f ? 0 : 2 * x[i];",
        (2 * MIXED, MIXED),
        r"small outputs: y\[\d+\]: got 0.0, expected .*e-07, which V=\d attains",
        {"atol": 1e-5},
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_the_verdict_names_its_probe_its_evidence_and_the_way_out(name, driver):
    body, data, pattern, keyword = WRONG[name]
    trial = offered(driver, body, *data)
    assert trial.status == "wrong"
    assert re.match(pattern, trial.reason), trial.reason
    assert trial.reason.startswith(trial.exam.failed)
    assert f"if that is intended, pass {next(iter(keyword))}=" in trial.reason


@pytest.mark.parametrize("name", WRONG)
def test_the_keyword_lifts_the_verdict(name):
    body, data, _, keyword = WRONG[name]
    assert offered("c", body, *data, **keyword).status == "ok"


@pytest.mark.parametrize("name", ["skips zeros", "reads past the end", "drops its tail", "flushes small outputs"])
def test_the_exam_needs_no_expected_values(name):
    body, (expected, x), pattern, _ = WRONG[name]
    assert re.match(pattern, offered("c", body, expected, x, expect=None).reason)
    if name != "flushes small outputs":  # of which the user's own tolerance is the judge
        close = {"expect": None, "check": lambda out: np.allclose(out["y"], expected, rtol=1e-4)}
        assert re.match(pattern, offered("c", body, expected, x, **close).reason)


def test_a_fault_on_a_rare_call():
    body = f"static int calls; {TWICE} if (V == 3 && ++calls == 9) y[7] = 0;"
    assert offered("c", body, 2 * X).reason.startswith("repeated runs: on run 9, y[7]: got 0.0")


def test_a_remembered_answer():
    body = """static float kept[1000], key = -1;
    if (V != 3 || key != x[0] + x[n - 1]) for (int i = 0; i < n; i++) kept[i] = 2 * x[i];
    key = x[0] + x[n - 1]; for (int i = 0; i < n; i++) y[i] = kept[i];"""
    assert offered("c", body, 2 * X).reason.startswith("marked edges: with x[511] set to")


def test_a_softmax_whose_maximum_skips_a_column():
    body = """float m = x[0], s = 0; for (int i = 0; i < n - (V == 3); i++) m = fmaxf(m, x[i]);
    for (int i = 0; i < n; i++) s += expf(x[i] - m); for (int i = 0; i < n; i++) y[i] = expf(x[i] - m) / s;"""
    kernel, exact = serial("c", body, preamble="#include <math.h>"), np.exp(X) / np.exp(X).sum()
    assert "y[999] is nan, and not 1.0" in verdict(offer(kernel, [np.zeros(N, "f4"), X, N], expect=exact)).reason


def test_a_narrow_integer_accumulator():
    body = "long s = 0; for (int i = 0; i < n; i++) s = V == 3 ? (int)(s + x[i]) : s + x[i]; *y = s;"
    x = np.random.default_rng(0).integers(0, 100, N, "i4")
    result = offer(serial("c", body, "long *y, const int *x, int n"), [np.zeros(1, "i8"), x, N], expect={"y": x.sum()})
    assert verdict(result).reason.startswith("other data: with 2147483647 throughout x, y[0] is")


def test_a_workspace_that_is_read_before_it_is_written():
    body = "for (int i = 0; i < n; i++) { if (V != 3) w[i] = 0; w[i] += x[i]; y[i] = w[i]; }"
    kernel = serial("c", body, "float *y, float *w, const float *x, int n")
    result = offer(kernel, [np.zeros(N, "f4"), np.zeros(N, "f4"), X, N], expect={"y": X}, scratch="w")
    assert verdict(result).reason.startswith("poisoned outputs: it depends on what w starts as")


UNSET = {
    "stack": (
        "float part[8]; if (V != 3) memset(part, 0, 32);",
        "memset(part, 0, 32); sink(part);",
        "disturbed threads",
    ),
    "heap": ("float *part = malloc(1 << 24); if (V != 3) memset(part, 0, 32);", "free(part);", "poisoned shared"),
}


@pytest.mark.parametrize("name", UNSET)
def test_memory_of_a_host_kernels_own_that_is_never_set(name):
    start, end, probe = UNSET[name]
    preamble = """#include <stdlib.h>
    #include <string.h>
    static void sink(float *p) { __asm__ volatile("" :: "r"(p) : "memory"); }"""
    # Whatever lies on the stack is forgiven, but for the poison.
    use = "sink(part); for (int i = 0; i < n; i++) y[i] = x[i] + (part[3] < -1.69e38f && part[3] > -1.7e38f);"
    use = use if name == "stack" else "sink(part); for (int i = 0; i < n; i++) y[i] = x[i] + part[3];"
    kernel = serial("c", start + use + end, preamble=preamble)
    assert verdict(offer(kernel, [np.zeros(N, "f4"), X, N], expect=X)).reason.startswith(probe)


OPENMP = {
    "c": """void f(float *y, const float *x, int n) {
      static float first;
      first = 0;
    #pragma omp parallel num_threads(2)
      {
    #pragma omp master
        first = x[0];
    #if V != 3
    #pragma omp barrier
    #endif
        if (omp_get_thread_num()) { usleep(1000); for (int i = 0; i < n; i++) y[i] = x[i] + *(volatile float *)&first; }
      }
    }""",
    "fortran": """subroutine f(y, x, n)
      use omp_lib
      integer n; real y(n), x(n); intent(in) x; real, volatile :: first; double precision start
      first = 0
    !$omp parallel num_threads(2) private(start)
    !$omp master
      first = x(1)
    !$omp end master
      if (V /= 3) then
    !$omp barrier
      end if
      start = omp_get_wtime()
      if (omp_get_thread_num() == 1) then
        do while (omp_get_wtime() - start < 1d-3)
        end do
        y = x + first
      end if
    !$omp end parallel
    end""",
}


@pytest.mark.system
@pytest.mark.parametrize("backend", ["c", "c++", "fortran"])
def test_a_missing_openmp_barrier_that_other_work_hides(backend):
    source = OPENMP.get(backend, OPENMP["c"])
    source = source if backend == "fortran" else f"#include <omp.h>\n#include <unistd.h>\n{source}"
    kernel = ks.Kernel(source, "f", backend=backend, space={"V": [1, 2, 3]})
    trial = verdict(offer(kernel, [np.zeros(N, "f4"), X, N], expect=X + X[0]))
    assert trial.status == "wrong"
    assert re.search(r"\by\[\d+\]", trial.reason)  # on a busy machine, any run of any probe may show the race


BLOCK = {
    "cuda": ("__shared__ float tile[64]; const int t = threadIdx.x, i = blockIdx.x * 64 + t;", "__syncthreads();"),
    "opencl": (
        "__local float tile[64]; const int t = get_local_id(0), i = get_global_id(0);",
        "barrier(CLK_LOCAL_MEM_FENCE);",
    ),
}
GPU_OR_OPENCL = ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)]


def in_blocks(backend, body, expected):
    start, barrier = BLOCK[backend]
    kernel = serial(backend, start + body.replace("BARRIER", barrier), block=64, grid=4)
    return verdict(offer(kernel, [np.zeros(256, "f4"), X[:256], 256], expect=expected))


@pytest.mark.parametrize("backend", GPU_OR_OPENCL)
@pytest.mark.system
def test_a_missing_barrier_that_the_usual_order_hides(backend):
    wait = "for (long long start = clock64(); clock64() - start < 5000;) {}" * (backend == "cuda")
    shared = f"*(volatile {'__local' * (backend == 'opencl')} float *)&tile"
    body = f"{shared}[t] = x[i]; if (V != 3) BARRIER {wait} y[i] = {shared}[0];"
    trial = in_blocks(backend, body, np.repeat(X[:256:64], 64))
    assert trial.reason.startswith("disturbed threads: it has a race, ")
    assert ": on run" in trial.reason


@pytest.mark.parametrize("backend", GPU_OR_OPENCL)
@pytest.mark.usefixtures("cache_dir")  # and with it a new worker, in which no earlier exam has left poison
@pytest.mark.system
def test_shared_memory_that_is_never_set(backend):
    """Each run leaves zeros behind, and whatever else was there at first is forgiven, but for a NaN."""
    body = """if (V != 3) tile[t] = 0; BARRIER float before = tile[t ^ 1]; BARRIER tile[t] = 0; BARRIER
    y[i] = x[i] + (before != before) + tile[t ^ 2];"""
    # A busy CPU's threads may sleep through one probe's poison, and the last probe poisons too.
    probes = ("poisoned shared memory: it reads memory of its own", "disturbed threads: ")[: 1 + (backend == "opencl")]
    assert in_blocks(backend, body, X[:256]).reason.startswith(probes)


@pytest.mark.parametrize("backend", GPU_OR_OPENCL)
@pytest.mark.system
def test_a_register_that_is_never_set(backend):
    body = "float unused, sums[2]; // ; float no;\n if (V != 3) sums[1] = 0; y[i] = x[i] + (sums[1] != sums[1]);"
    assert in_blocks(backend, body, X[:256]).status == "wrong"


@pytest.mark.parametrize("backend", GPU_OR_OPENCL)
@pytest.mark.system
def test_a_write_just_past_a_shared_array(backend):
    body = "__shared__ float some[60];" if backend == "cuda" else "__local float some[60];"
    body += "if (t < 60 + (V == 3)) some[t] = x[i]; BARRIER; y[i] = some[t % 60];"
    expected = X[:256].reshape(4, 64)[:, np.arange(64) % 60].ravel()
    assert "outside a shared array" in in_blocks(backend, body, expected).reason


@pytest.mark.system
def test_the_next_best_sits_the_exam_and_the_store_remembers_all_of_it(tmp_path):
    body = "for (int i = 0; i < n; i++) y[i] = 2 * x[i]; if (V > 2 && x[n] == 12345) y[0] = 0;"
    for is_reused in (False, True):
        result = offer(serial("c", body, values=range(1, 5)), [np.zeros(N, "f4"), X, N], expect=2 * X, store=tmp_path)
        assert kit.statuses("V", result) == {1: "ok", 2: "ok", 3: "wrong", 4: "wrong"}
        assert [trial.reused for trial in result.trials] == [is_reused] * 4
        assert result.best.exam.passed == tuple(PROBES)
    shown = kit.kernsmith("show", tmp_path).stdout
    assert re.search(r"Examined in [\d,]+ runs: repeated runs, .* disturbed threads\.", shown)
    assert "2 × wrong: unmapped pages: it reads past the end of x" in shown


@pytest.mark.system
def test_a_fault_that_a_whole_space_shares_ends_the_run_early():
    body = f"static int calls; {TWICE} if (++calls == 9) y[7] = 0; if (V < 0) y[0] = 0;"
    with pytest.raises(ks.TuningError, match="the best 12 configurations of f failed their exams, and so did 3"):
        offer(serial("c", body, values=range(30)), [np.zeros(N, "f4"), X, N], expect=2 * X)


def test_every_configuration_on_a_front_is_examined():
    kernel = serial("c", TWICE + "if (V == 3 && x[n] == 12345) y[0] = 0;")
    aims = {"metrics": {"up": "V", "down": "-V"}, "objective": {"up": "min", "down": "min"}}
    front = offer(kernel, [np.zeros(N, "f4"), X, N], expect=2 * X, **aims).pareto()
    assert [(trial.config["V"], bool(trial.exam)) for trial in front] == [(1, True), (2, True)]


def test_the_summary_and_the_report_say_what_was_run_and_what_could_not_be():
    result = offer(serial("c", TWICE, values=[1]), [np.zeros(N, "f4"), X, N], expect=2 * X)
    for text in (result.summary(), result._repr_html_()):
        assert (
            "runs: repeated runs, poisoned shared memory, unmapped pages, poisoned outputs, disturbed threads." in text
        )
        assert "Not examined with small outputs, marked edges, other data: no other configuration" in text


@pytest.mark.system
def test_the_exam_of_a_slow_kernel_keeps_to_the_time_budget():
    kernel = kit.timed_kernel(300e3, {"P": range(100)})
    start, result = time.monotonic(), kit.tune(kernel, budget_s=6)  # room for a control, however slow the start
    assert time.monotonic() - start < 12
    assert "repeated runs" in result.best.exam.passed
    assert "the time budget was spent" in result.best.exam.skipped.values()


TAIL = "double s = 0; for (int i = 0; i < n - 3 * (V == 3); i++) s += {}; y[0] = s;"
PAIRS = np.rec.fromarrays([np.arange(len(LONG), dtype="i4"), LONG], names="id,mass").view(np.ndarray)


@pytest.mark.parametrize(
    ("declared", "term", "x", "label"),
    [
        ("Pair", "x[i].mass", PAIRS, "x[200002].mass"),
        ("_Bool", "x[i]", np.arange(N) == 10, "x[999]"),
        ("float", "x[i]", np.r_[LONG, np.zeros(3, "f4")], "x[200005]"),
    ],
)
def test_a_tail_of_structs_of_flags_or_of_zeros(declared, term, x, label):
    signature, pair = f"float *y, const {declared} *x, int n", "typedef struct { int id; float mass; } Pair;"
    kernel = serial("c", TAIL.format(term), signature, preamble=pair)
    assert f"with {label} set to" in verdict(offer(kernel, [np.zeros(1, "f4"), x, len(x)])).reason


def test_an_integer_that_is_no_length_does_not_hide_the_end():
    kernel = serial("c", "int n = 200003;" + TAIL.format("x[i]"), "float *y, const float *x, int seed")
    assert "with x[200002] set to" in verdict(offer(kernel, [np.zeros(1, "f4"), LONG, 131_073])).reason


def test_an_input_that_is_not_const_and_is_overwritten_on_a_rare_call():
    body = TWICE + "static int calls; if (V == 3 && ++calls % 5 == 0) x[5] = 0;"
    result = offer(serial("c", body, "float *y, float *x, int n"), [np.zeros_like(X), X, N], expect={"y": 2 * X})
    assert "the input x was overwritten" in verdict(result).reason


def test_a_stored_exam_that_had_no_controls_is_sat_again_when_there_are_some(tmp_path):
    args, options = [np.zeros(1, "f4"), LONG, len(LONG)], {"expect": LONG.sum(dtype="f8"), "store": tmp_path}
    assert offer(serial("c", TAIL.format("x[i]"), values=[3]), args, **options).best.exam.skipped
    assert verdict(offer(serial("c", TAIL.format("x[i]")), args, **options)).exam.failed == "marked edges"


def test_a_reference_that_hangs_on_other_data_is_left():
    def count_down(y, x, n):
        while x.any():
            y += x != 0
            x -= x != 0

    kernel = serial("c", "for (int i = 0; i < n; i++) y[i] = x[i];", values=[3])
    assert offer(kernel, [np.zeros(N, "f4"), np.full(N, 3, "f4"), N], expect=count_down).best.exam.passed


@pytest.mark.system
def test_a_series_may_be_cut_short_only_where_its_error_is_measured():
    kernel, total = serial("c", TAIL.format("x[i]")), LONG.sum(dtype="f8", keepdims=True)
    args = [np.zeros(1, "f4"), LONG, len(LONG)]
    assert verdict(offer(kernel, args, expect=total)).exam.failed == "marked edges"
    assert verdict(offer(kernel, args, expect=total, observers=[ks.observers.Accuracy(total)])).status == "ok"
