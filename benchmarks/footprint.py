"""Memory against the number of trials, each with a binary of its own; and the cost of importing. No GPU."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import in_fresh_process, report, run

import kernsmith as ks


def peak_mb(pid: str) -> float:
    try:
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    except (OSError, IndexError):  # it has just ended
        return 0.0


def peaks(count: int) -> dict[str, float]:
    """Peak resident megabytes of the caller, and of its largest child."""
    largest_child = 0.0

    def look_at_children(_: object) -> float:
        nonlocal largest_child
        largest_child = max(largest_child, *map(peak_mb, Path("/proc/thread-self/children").read_text().split()))
        return 0.0

    source = "void fill(int *y, int n) { for (int i = 0; i < n; ++i) y[i] = i + (n == -P); }"
    kernel = ks.Kernel(source, "fill", backend="c", space={"P": range(count)})
    with tempfile.TemporaryDirectory() as store:
        options = {"strategy": "exhaustive", "store": store, "metrics": {"look": look_at_children}, "quiet": True}
        result = ks.tune(kernel, [np.zeros(4096, np.int32), 4096], expect={"y": np.arange(4096)}, **options)
    assert sum(trial.verified for trial in result.trials) == count
    return {"caller": peak_mb("self"), "child": largest_child}


def import_ms(statement: str) -> float:
    code = f"import numpy, time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return 1e3 * statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))


def main() -> None:
    alone = import_ms("import kernsmith")
    report("import kernsmith, after NumPy", f"{alone:.1f} ms", "100 ms", alone < 100)
    report("the same, and the first use of ks.tune", f"{import_ms('from kernsmith import tune'):.1f} ms")
    measured = {}
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as cache:
            peak = measured[count] = in_fresh_process(peaks, count, KERNSMITH_CACHE_DIR=cache)
        report(
            f"{count:,} trials: peak of the caller, of its largest child",
            f"{peak['caller']:.1f}, {peak['child']:.1f} MB",
        )
    growth = (measured[10_000]["caller"] - measured[1000]["caller"]) * 2**20 / 9000
    report("the caller's growth for each trial", f"{growth:.0f} bytes")


if __name__ == "__main__":
    run(main, globals())
