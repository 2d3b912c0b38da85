"""A program is built with CMake, captured, tuned, exported again and rebuilt. It runs with no Python on its path."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import kit
import numpy as np
import pytest
from libraries import build_program, opencl_loader
from ml_dtypes import bfloat16

import kernsmith as ks

pytestmark = pytest.mark.system

ROOT = Path(__file__).parents[2]
#: In each of these, TILE=1 is made slow. The other tiles must divide n.
#: Only the slow one has two threads, since on a busy machine their barrier can take milliseconds.
SOURCES = {
    "c": """void axpy(float *y, const float *x, float a, int n) {
      #pragma omp parallel for num_threads(2) if (TILE == 1)
      for (int i = 0; i < n; i += TILE) {
        for (volatile int wait = 0; wait < 20000 * (TILE == 1); ++wait) continue;
        for (int j = i; j < i + TILE; ++j) y[j] += a * x[j];
      }
    }""",
    "fortran": """subroutine axpy(y, x, a, n)
      integer, intent(in) :: n
      real, intent(inout) :: y(n)
      real, intent(in) :: x(n), a
      integer, volatile :: waited
      integer :: i, wait
      do i = 1, n, TILE
        do wait = 1, merge(2000, 0, TILE == 1); waited = wait; end do
        y(i:i + TILE - 1) = y(i:i + TILE - 1) + a * x(i:i + TILE - 1)
      end do
    end subroutine""",
    "opencl": """__kernel void axpy(__global float *y, __global const float *x, float a, int n) {
      for (volatile int wait = 0; wait < 2000 * (TILE == 1); ++wait) continue;
      y[get_global_id(0)] += a * x[get_global_id(0)];
    }""",
    "cuda": """__global__ void axpy(float *y, const float *x, float a, int n) {
      for (volatile int wait = 0; wait < 2000 * (TILE == 1); wait = wait + 1) continue;
      y[blockIdx.x * TILE + threadIdx.x] += a * x[blockIdx.x * TILE + threadIdx.x];
    }""",
}
#: Launches twice on each size that it is given, checks the result, and prints the configuration.
C_PROGRAM = """#include <stdio.h>
#include <stdlib.h>
#include "axpy.h"
%s
int main(int count, char **words) {
  for (int word = 1; word < count; ++word) {
    const int n = atoi(words[word]);
    float *y = malloc(n * sizeof *y), *x = malloc(n * sizeof *x);
    kernsmith_choice choice;
    for (int i = 0; i < n; ++i) y[i] = 1, x[i] = i;
    if (launch(y, x, n, &choice) || launch(y, x, n, &choice)) return puts(axpy_error());
    for (int i = 0; i < n; ++i)
      if (y[i] != 1 + 4 * i) return puts("wrong");
    puts(choice.config);
  }
}
"""
LAUNCHES = {
    "c": """static int launch(float *y, float *x, int n, kernsmith_choice *choice) {
  return axpy_launch(y, x, 2, n) || axpy_describe(y, x, 2, n, choice);
}""",
    "opencl": """int clGetPlatformIDs(unsigned, void **, void *);
int clGetDeviceIDs(void *, uint64_t, unsigned, void **, void *);
void *clCreateContext(void *, unsigned, void **, void *, void *, int *);
void *clCreateCommandQueue(void *, void *, uint64_t, int *), *clCreateBuffer(void *, uint64_t, size_t, void *, int *);
int clEnqueueReadBuffer(void *, void *, unsigned, size_t, size_t, void *, unsigned, void *, void *);
static int launch(float *y, float *x, int n, kernsmith_choice *choice) {
  static void *platform, *device, *context, *queue;
  if (!queue && (clGetPlatformIDs(1, &platform, 0) || clGetDeviceIDs(platform, 0xFFFFFFFF, 1, &device, 0))) exit(3);
  if (!queue) queue = clCreateCommandQueue(context = clCreateContext(0, 1, &device, 0, 0, 0), device, 0, 0);
  void *on_y = clCreateBuffer(context, 33, 4 * n, y, 0), *on_x = clCreateBuffer(context, 33, 4 * n, x, 0);
  return axpy_launch(queue, on_y, on_x, 2, n) || axpy_describe(queue, on_y, on_x, 2, n, choice) ||
         clEnqueueReadBuffer(queue, on_y, 1, 0, 4 * n, y, 0, 0, 0);
}""",
}
CUDA_DRIVER = """int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAlloc_v2(void **, size_t), cuMemcpyHtoD_v2(void *, const void *, size_t);
int cuMemcpyDtoH_v2(void *, void *, size_t);
static void *on_gpu(const void *data, size_t size) {
  void *context, *copy;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) exit(3);
  if (cuMemAlloc_v2(&copy, size) || cuMemcpyHtoD_v2(copy, data, size)) exit(4);
  return copy;
}
"""
LAUNCHES["cuda"] = f"""{CUDA_DRIVER}static int launch(float *y, float *x, int n, kernsmith_choice *choice) {{
  float *on_y = on_gpu(y, 4 * n), *on_x = on_gpu(x, 4 * n);
  return axpy_launch(0, on_y, on_x, 2, n) || axpy_describe(0, on_y, on_x, 2, n, choice) ||
         cuMemcpyDtoH_v2(y, on_y, 4 * n);
}}"""
FORTRAN_PROGRAM = """program main
  use axpy
  real, allocatable :: y(:), x(:)
  character(len=16) :: text
  integer :: word, n, i
  do word = 1, command_argument_count()
    call get_command_argument(word, text)
    read (text, *) n
    x = [(real(i), i = 1, n)]
    y = 1 + 0 * x
    if (axpy_launch(y, x, 2.0, n) /= 0) error stop axpy_error()
    if (any(y /= 1 + 2 * x)) error stop "wrong"
  end do
end program
"""


def tune(directory, *options):
    done = kit.kernsmith("tune", "caps", "--tuned", "tuned.json", "--json", *options, cwd=directory)
    assert done.returncode == 0, done.stderr
    assert "kernsmith: warning" not in done.stderr
    return json.loads(done.stdout)["captures"]


def environment_for(backend, directory):
    """What the program links to, and all the variables that it gets."""
    if backend == "opencl":
        loader = opencl_loader()
        (directory / "bin").mkdir()
        (directory / "bin/ld").symlink_to(shutil.which("ld"))  # with which PoCL links
        places = {"PATH": directory / "bin", "LD_LIBRARY_PATH": loader.parent, "PYOPENCL_HOME": loader.parents[1]}
        return str(loader), {name: str(path) for name, path in (places | {"POCL_CACHE_DIR": directory}).items()}
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES") if name in os.environ}
    if backend == "cuda":
        ks.precompile(kit.kernel("cuda"))  # which loads the driver
        return re.search(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0], kept
    return "", {}


def configurations_run(run, directory, sizes, environment):
    """Runs the program, and tells from a capture of each size which configuration it took."""
    run(*sizes, KERNSMITH_CAPTURE=str(directory), **environment)
    headers = [json.loads(path.read_bytes().partition(b"\n")[0]) for path in directory.iterdir()]
    return {header["key"]["n"]: header["config"] for header in headers}


@pytest.mark.parametrize(
    "backend",
    [
        "c",
        pytest.param("fortran", marks=pytest.mark.compiler("fortran")),
        "opencl",
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def test_a_program_gets_its_winners_and_is_right_on_a_size_that_breaks_them(backend, tmp_path):
    geometry = {"block": "TILE", "grid": "n // TILE", "requires": "n % TILE == 0", "space": {"TILE": [1, 8, 32]}}
    kernel = ks.Kernel(SOURCES[backend], "axpy", backend=backend, options=["-fopenmp"] * (backend == "c"), **geometry)
    files = {"main.f90": FORTRAN_PROGRAM} if backend == "fortran" else {"main.c": C_PROGRAM % LAUNCHES[backend]}
    linked, environment = environment_for(backend, tmp_path)

    def build():
        ks.autotuned(kernel, key="n", tuned=tmp_path / "tuned.json").export_library(tmp_path / "lib")
        return build_program(
            tmp_path, files, "axpy", languages="C" + " Fortran" * (backend == "fortran"), linked=linked
        )

    untuned = configurations_run(build(), tmp_path / "caps", (1024, 1000), environment)
    assert untuned == {1024: {"TILE": 1}, 1000: {"TILE": 1}}
    winners = {each["key"]["n"]: each["config"] for each in tune(tmp_path)}
    assert winners[1024]["TILE"] in (8, 32)
    assert winners[1000] == {"TILE": 8}
    run = build()
    run(1024, 1000, 1001, **environment)
    assert configurations_run(run, tmp_path / "again", (1024, 1000, 1001), environment) == winners | {1001: {"TILE": 1}}


@pytest.mark.gpu
def test_a_program_gets_its_triton_winners_and_is_right_on_a_size_that_their_first_builds_do_not_suit(tmp_path):
    triton = pytest.importorskip("triton")
    tl = triton.language

    @triton.heuristics({"EVEN": lambda meta: meta["n"] % meta["TILE"] == 0})
    @triton.jit
    def axpy(y, x, a, n, TILE: tl.constexpr, EVEN: tl.constexpr):
        i = tl.program_id(0) * TILE + tl.arange(0, TILE)
        mask = None if EVEN else i < n
        tl.store(y + i, tl.load(y + i, mask) + a * tl.load(x + i, mask), mask)

    kernel = ks.triton.Kernel(axpy, grid="ceil_div(n, TILE)", space={"TILE": [1, 256, 1024]})
    (linked, environment), large = environment_for("cuda", tmp_path), 1 << 20

    def build():
        fast, args = ks.autotuned(kernel, key="n", tuned=tmp_path / "tuned.json"), np.zeros((2, 4), np.float32)
        fast.export_library(tmp_path / "lib", args=[*args, 2.0, large], sizes={"y": "n", "x": "n"})
        return build_program(tmp_path, {"main.c": C_PROGRAM % LAUNCHES["cuda"]}, "axpy", linked=linked)

    assert configurations_run(build(), tmp_path / "caps", [large], environment) == {large: {"TILE": 1}}
    [winner] = [each["config"] for each in tune(tmp_path)]
    assert winner["TILE"] > 1
    assert build()(large, 1001, 1, **environment).splitlines() == [json.dumps(winner)] * 3


#: For each m that it is given, holds relu(a @ b + bias) of small integers to a loop, and prints the schedule.
PRODUCT = """#include <stdio.h>
#include <stdlib.h>
#include "gemm.h"
enum { N = 128, K = 64 };
typedef uint16_t real; /* a bfloat16: the upper half of a float */
typedef union { float number; uint32_t bits; } Float;
static float value(real bits) { return (Float){.bits = (uint32_t)bits << 16}.number; }
%s
static real *filled(int count) {
  real *numbers = malloc(count * sizeof *numbers);
  for (int i = 0; i < count; ++i) numbers[i] = (Float){.number = rand() %% 3 - 1}.bits >> 16;
  return numbers;
}
int main(int count, char **words) {
  for (int word = 1; word < count; ++word) {
    const int m = atoi(words[word]);
    real *a = filled(m * K), *b = filled(K * N), *bias = filled(N), *out = filled(m * N);
    void *on_a = on_gpu(a, m * K * sizeof *a), *on_b = on_gpu(b, K * N * sizeof *b);
    void *on_bias = on_gpu(bias, N * sizeof *bias), *on_out = on_gpu(out, m * N * sizeof *out);
    kernsmith_choice choice;
    if (gemm_launch(queue, on_a, on_b, on_bias, on_out, m) ||
        gemm_describe(queue, on_a, on_b, on_bias, on_out, m, &choice))
      return puts(gemm_error());
    if (fetch(out, on_out, m * N * sizeof *out)) return 5;
    for (int i = 0; i < m * N; ++i) {
      float sum = value(bias[i %% N]);
      for (int k = 0; k < K; ++k) sum += value(a[i / N * K + k]) * value(b[k * N + i %% N]);
      if (value(out[i]) != (sum > 0 ? sum : 0)) return puts("wrong");
    }
    puts(choice.config);
  }
}
"""
MEMORY = {
    "cuda": f"{CUDA_DRIVER}#define queue 0\n#define fetch cuMemcpyDtoH_v2",
    "opencl": LAUNCHES["opencl"].partition("static int launch")[0]
    + """static void *platform, *device, *context, *queue;
static void *on_gpu(void *data, size_t size) {
  if (!queue && (clGetPlatformIDs(1, &platform, 0) || clGetDeviceIDs(platform, 0xFFFFFFFF, 1, &device, 0))) exit(3);
  if (!queue) queue = clCreateCommandQueue(context = clCreateContext(0, 1, &device, 0, 0, 0), device, 0, 0);
  return clCreateBuffer(context, 33, size, data, 0);
}
#define fetch(host, buffer, size) clEnqueueReadBuffer(queue, buffer, 1, 0, size, host, 0, 0, 0)""",
}


@pytest.mark.parametrize("backend", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_program_gets_the_winner_of_its_fused_product_and_is_right_on_a_size_that_was_not_tuned(backend, tmp_path):
    (linked, environment), sizes = environment_for(backend, tmp_path), (128, 37)

    def build():
        options = {"backend": backend, "tuned": tmp_path / "tuned.json"}
        gemm = ks.ops.Gemm(epilogue=lambda acc, bias: ks.ops.relu(acc + bias), **options)
        kernels = [gemm.kernel(*(np.zeros(shape, bfloat16) for shape in ((m, 64), (64, 128), 128))) for m in sizes]
        gemm.export_library(tmp_path / "lib", kernels)
        return build_program(tmp_path, {"main.c": PRODUCT % MEMORY[backend]}, "gemm", linked=linked)

    build()(37, KERNSMITH_CAPTURE=str(tmp_path / "caps"), **environment)
    [winner] = tune(tmp_path, "--budget", "8" if backend == "cuda" else "2")
    assert winner["key"]["m"] == 37
    assert json.loads(build()(*sizes, **environment).splitlines()[1]) == winner["config"]


@pytest.mark.parametrize(
    "example",
    [pytest.param("fortran", marks=pytest.mark.compiler("fortran")), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_the_tutorials_commands_run_on_each_example(example, tmp_path):
    if not shutil.which("cmake") or (example == "cuda" and not shutil.which("nvcc")):
        pytest.skip("there is no cmake, or no CUDA toolkit")
    directory = shutil.copytree(ROOT / "examples/round_trip" / example, tmp_path / example)
    page = (ROOT / "tutorial/round_trip.md").read_text()
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    command = f'kernsmith() {{ {shlex.quote(sys.executable)} -m kernsmith "$@"; }}\n'  # it need not be installed
    done = subprocess.run(["sh", "-ec", command + commands], cwd=directory, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "warning" not in done.stderr.lower()
    assert re.findall(r"20 steps are right at n = (\d+)", done.stdout) == ["1026", "1026", "333"]
    assert [each["key"] for each in json.loads((directory / "tuned.json").read_text())["choices"]] == [{"n": 1026}]
    assert [link for link in re.findall(r"\]\((.*?)\)", page) if not (ROOT / "tutorial" / link).exists()] == []
