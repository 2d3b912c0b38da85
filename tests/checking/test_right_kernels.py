"""Right kernels that a careless exam would fail. In each, V = 3 works otherwise than its controls."""

import numpy as np
import pytest
from offering import POSITIVE, N, X, offer, offered, serial, verdict

SORTED, SQUARE = np.sort(X), X[:900].reshape(30, 30)
SYMMETRIC, LOWER = SQUARE + SQUARE.T, np.tril(SQUARE)
WIDE = X.astype("f8")
LABELS, MASK = np.floor(POSITIVE * 2), (X > 0).astype("f4")
FILTER, HALO = np.float32([1, 4, 6, 4, 1]), np.pad(X, 1)

RIGHT = {
    "accumulates": ("for (int i = 0; i < n; i++) y[i % 10] += x[i];", WIDE.reshape(-1, 10).sum(0), X),
    "writes a part": ("for (int i = 1; i < n - 1; i++) y[i] = x[i - 1] + x[i + 1];", np.pad(X[:-2] + X[2:], 1), X),
    "sums in single precision": (
        "for (int i = 0; i < n - 40; i++) { float s = 0; double d = 0;"
        " for (int j = 0; j < 40; j++) { s += x[i + j]; d += x[i + j]; } y[i] = V == 3 ? s : d; }",
        np.convolve(WIDE, np.ones(40), "valid")[:-1],
        X,
    ),
    "keeps a running sum": (
        "float s = 0; for (int i = 0; i < n; i++) { if (V == 3) s += x[i] - (i > 3 ? x[i - 4] : 0);"
        " else { s = 0; for (int j = i > 3 ? i - 3 : 0; j <= i; j++) s += x[j]; } y[i] = s; }",
        np.convolve(POSITIVE.astype("f8"), np.ones(4))[:N],
        POSITIVE,
    ),
    "breaks ties otherwise": (
        "int at = 0; for (int i = 0; i < n; i++) if (V == 3 ? x[i] >= x[at] : x[i] > x[at]) at = i; y[0] = at;",
        [X.argmax()],
        X,
    ),
    "needs sorted input": (
        "y[0] = x[n - 1]; y[1] = x[0]; for (int i = 0; i < n && V != 3; i++) {"
        " y[0] = x[i] > y[0] ? x[i] : y[0]; y[1] = x[i] < y[1] ? x[i] : y[1]; }",
        [X.max(), X.min()],
        SORTED,
    ),
    "needs positive input": (
        "float m = V == 3 ? 0 : x[0]; for (int i = 0; i < n; i++) m = x[i] > m ? x[i] : m; y[0] = m;"
        "for (int i = 1; i < n; i++) y[i] = V == 3 || x[i] > 0 ? x[i] : -x[i];",
        np.r_[POSITIVE.max(), POSITIVE[1:]],
        POSITIVE,
    ),
    "needs a symmetric matrix": (
        "for (int i = 0; i < n; i++) y[i] = V == 3 ? x[i % 30 * 30 + i / 30] : x[i];",
        SYMMETRIC.ravel(),
        SYMMETRIC,
    ),
    "needs a triangular matrix": (
        "for (int r = 0; r < 30; r++) { y[r] = 0;"
        " for (int c = 0; c < (V == 3 ? r + 1 : 30); c++) y[r] += x[r * 30 + c]; }",
        LOWER.sum(1, dtype="f8"),
        LOWER,
    ),
    "needs a symmetric filter": (
        "for (int i = 0; i < n; i++) y[i] = x[V == 3 && i > 2 ? 4 - i : i];",
        FILTER,
        FILTER,
    ),
    "needs a halo of zeros": ("for (int i = V == 3; i < n - (V == 3); i++) y[0] += x[i];", [WIDE.sum()], HALO),
    "needs whole numbers": (
        "for (int i = 0; i < n; i++) y[(int)(x[i] + 0.5f * (V == 3))]++;",
        np.bincount(LABELS.astype(int)),
        LABELS,
    ),
    "needs flags": ("for (int i = 0; i < n; i++) y[i] = V == 3 ? x[i] != 0 : x[i];", MASK, MASK),
    "indexes by its data": ("for (int i = 0; i < n; i++) y[i] = x[(int)(x[i] + 10)];", X[(X + 10).astype(int)], X),
    "scatters by its data": (
        "for (int k = 0; k < n; k++) { int i = V == 3 ? n - 1 - k : k; y[(int)x[i]] = i; }",
        np.argsort(np.argsort(np.argsort(X))),
        np.argsort(np.argsort(X)).astype("f4"),
    ),
}


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.parametrize("check", [{}, {"expect": None}], ids=["expect", "no check"])
def test_it_wins(name, check):
    body, expected, x = RIGHT[name]
    trial = offered("c", f"{body} (void)V;", expected, x, **check)
    assert trial.reason == ""
    assert {"poisoned outputs", "marked edges", "other data"} <= {*trial.exam.passed}


@pytest.mark.parametrize("backend", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.system
def test_atomics_win(backend):
    body = "for (int i = ID; i < n; i += 256) ADD(&y[x[i] + 0 * V], 1);"
    words = (
        ("get_global_id(0)", "atomic_add") if backend == "opencl" else ("blockIdx.x * 64 + threadIdx.x", "atomicAdd")
    )
    body = body.replace("ID", words[0]).replace("ADD", words[1])
    kernel = serial(backend, body, "GLOBAL int *y, GLOBAL const int *x, int n", block=64, grid=4)
    x = np.random.default_rng(0).integers(0, 16, N, "i4")
    assert verdict(offer(kernel, [np.zeros(16, "i4"), x, N], expect=np.bincount(x))).status == "ok"


def test_one_that_adds_to_its_output_as_most_others_do_wins():
    kernel = serial("c", "if (V == 0) y[0] = 0; for (int i = 0; i < n; i++) y[0] += x[i] + 0 * V;", values=range(4))
    assert verdict(offer(kernel, [np.zeros(1, "f4"), X, N], expect={"y": WIDE.sum()})).status == "ok"


def test_one_that_works_in_place_and_passes_over_nan_wins():
    kernel = serial("c", "for (int i = 0; i < n; i++) y[i] = V == 3 ? (y[i] < 0 ? 0 : y[i]) : (y[i] > 0 ? y[i] : 0);")
    assert verdict(offer(kernel, [X.copy(), X, N], expect=np.maximum(X, 0))).status == "ok"


def test_arrays_that_are_padded_to_whole_tiles_win():
    kernel = serial("c", "for (int i = 0; i < (V == 3 ? n : 1024); i++) y[i] = 2 * x[i];")
    x = np.pad(X, (0, 24))
    assert verdict(offer(kernel, [np.zeros_like(x), x, N], expect=2 * x)).status == "ok"


@pytest.mark.system
def test_aligned_loads_win_on_an_array_whose_end_is_not_aligned(driver):
    wide = "float4" if driver != "c" else "float __attribute__((vector_size(16), may_alias))"
    space = "__global " * (driver == "opencl")
    body = f"""typedef {wide} wide; for (int i = 0; i < n / 4; i++) (({space}wide *)y)[i] = (({space}const wide *)x)[i];
    for (int i = n / 4 * 4; i < n + 0 * V; i++) y[i] = x[i];"""
    assert "unmapped pages" in offered(driver, body, X[:999], X[:999].copy()).exam.passed


def test_a_reference_that_ignores_its_arguments_is_no_evidence():
    expected = np.pad(2 * X[1:-1], 1)
    kernel = serial("c", "for (int i = 1; i < n - 1; i++) y[i] = 2 * x[i];", values=[3])
    assert offer(kernel, [np.zeros(N, "f4"), X, N], expect=lambda y, x, n: expected).best.exam.passed


@pytest.mark.parametrize("shape", [(640,), (20, 32)])
def test_rows_that_are_padded_to_a_pitch_win(shape):
    x = np.pad(SQUARE[:20], ((0, 0), (0, 2))).reshape(shape)
    body = "for (int r = 0; r < m; r++) for (int c = 0; c < (V == 3 ? n : ld); c++) y[r * ld + c] = 2 * x[r * ld + c];"
    kernel = serial("c", body, "float *y, const float *x, int m, int n, int ld")
    assert verdict(offer(kernel, [np.zeros_like(x), x, 20, 30, 32], expect=2 * x)).status == "ok"


def test_offsets_into_another_array_stay_within_it():
    starts, values = np.arange(0, N + 1, 10, dtype="i4"), (100 * POSITIVE).astype("i4")
    body = "for (int r = 0; r < 100; r++) for (int k = p[r]; k < p[r + 1] && (V != 3 || k < n); k++) y[r] += x[k];"
    kernel = serial("c", body, "int *y, const int *p, const int *x, int n")
    assert verdict(offer(kernel, [np.zeros(100, "i4"), starts, values, N])).status == "ok"


def test_a_reference_whose_integers_wrap_is_no_evidence():
    kernel = serial("c", "for (int i = 0; i < n; i++) y[i] = 2 * x[i];", "int *y, const unsigned char *x, int n", [3])
    assert offer(kernel, [np.zeros(N, "i4"), (10 * POSITIVE).astype("u1"), N], expect=lambda y, x, n: 2 * x).verified
