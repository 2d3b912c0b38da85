"""What an illegal access or a hang costs. Needs a GPU, PyTorch and kernel_tuner 1.5.0.

Good and bad configurations alternate. The figure is the time from one good trial's end to the next
one's, less the timeout where there was one, so it counts the bad trial and the whole next trial.
"""

import subprocess
import time

import numpy as np
from harness import in_fresh_process, report, run

import kernsmith as ks

N, TIMEOUT_S, PEER_LIMIT_S = 1 << 22, 0.5, 15
SOURCE = """extern "C" __global__ void axpy(float *y, const float *x, float a, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (STEP % 4 == 1) y[1ll << 40] = 1;
  if (STEP % 4 == 3) {
    for (const long long start = clock64(); clock64() - start < 8000000000;) {}  // about four seconds
    __trap();
  }
  y[i] += a * x[i];
}"""


def kernel_tuner_run() -> str:
    import kernel_tuner

    args = [np.ones(N, np.float32), np.ones(N, np.float32), np.float32(2), np.int32(N)]
    try:
        kernel_tuner.tune_kernel("axpy", SOURCE, N, args, {"STEP": [0, 1, 2]}, lang="nvcuda", quiet=True)
    except Exception as error:
        return f"the run ends with {type(error).__name__}"
    return "the run finishes"


def main() -> None:
    import torch

    y, x = torch.randn(2, N, device="cuda")
    total, ended = y.sum().item(), {}

    def note_end(known: dict[str, int]) -> float:
        return ended.setdefault(known["STEP"], time.perf_counter())

    kernel = ks.Kernel(SOURCE, "axpy", space={"STEP": range(9)}, block=256, grid="n // 256")
    # With one compiler, trials run in the order of the space.
    options = {"timeout": TIMEOUT_S, "metrics": {"end": note_end}, "jobs": 1, "quiet": True}
    result = ks.tune(kernel, [y, x, 2.0, N], expect={"y": y + 2 * x}, **options)
    assert [trial.status for trial in result.trials] == ["ok", "crash", "ok", "timeout"] * 2 + ["ok"]
    for what, steps, waited in (("an illegal access", (1, 5), 0), ("a spin past the timeout", (3, 7), TIMEOUT_S)):
        gap = max(ended[step + 1] - ended[step - 1] - waited for step in steps)
        report(f"after {what}, the next trial has finished in", f"{gap:.2f} s", "2 s", gap <= 2)
    works = (y * 1).sum().item() == total
    report("the caller's tensor is unchanged and usable", str(works), "True", works)
    try:
        outcome = in_fresh_process(kernel_tuner_run, timeout_s=PEER_LIMIT_S)
    except subprocess.TimeoutExpired:
        outcome = f"no end within {PEER_LIMIT_S} s"
    report("Kernel Tuner after an illegal access", outcome)


if __name__ == "__main__":
    run(main, globals())
