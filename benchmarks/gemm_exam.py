"""Gives each kind of kernel for matrix products the exam, at sizes that no tile divides. Needs a Hopper GPU.

    python benchmarks/gemm_exam.py
    compute-sanitizer --tool racecheck --report-api-errors no python benchmarks/gemm_exam.py --launch

The exit status is 1 if one fails.
"""

import argparse
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from harness import report

import kernsmith as ks


@dataclass(frozen=True)
class Case:
    dtype: type
    schedule: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    sizes: tuple[int, int, int] = (520, 776, 1096)

    def operands(self) -> list[np.ndarray]:
        (m, n, k), rng = self.sizes, np.random.default_rng(0)
        parts = [rng.standard_normal((2, *shape)) for shape in ((m, k), (k, n))]
        is_complex = np.issubdtype(self.dtype, np.complexfloating)
        return [(real + 1j * imaginary if is_complex else real).astype(self.dtype) for real, imaginary in parts]


CASES = {
    **{f"stream-K, {loop}": Case(np.float16, {"LOOP": loop, "SPLIT_K": 0}) for loop in ("fma", "mma", "wgmma")},
    "ping-pong": Case(np.float16, {"LOOP": "wgmma", "STORE": "pingpong"}),
    "swapped tiles": Case(np.float16, {"LOOP": "wgmma", "SWAP": True, "STORE": "tma"}, sizes=(56, 776, 1096)),
    "TF32": Case(np.float32, {"LOOP": "wgmma"}, {"tf32": True}),
    **{f"emulated, {loop}": Case(np.float32, {"LOOP": loop}, {"emulate": True}) for loop in ("mma", "wgmma")},
    "complex64, emulated": Case(np.complex64, {"LOOP": "wgmma"}, {"emulate": True}),
    "float64": Case(np.float64, {"LOOP": "mma"}),
    "complex128": Case(np.complex128, {"LOOP": "mma"}),
    "vector": Case(np.float32, {"LOOP": "dot"}, sizes=(1031, 1, 2053)),
    "tall": Case(np.float64, {"LOOP": "mma"}, sizes=(70_001, 24, 24)),
    "deep": Case(np.float32, {"SPLIT_K": 256}, sizes=(24, 16, 100_003)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--launch", action="store_true", help="only launch each once, for a sanitizer to watch")
    options, has_failed = parser.parse_args(), False
    for name, case in CASES.items():
        gemm, (a, b) = ks.ops.Gemm(backend="cuda", **case.options), case.operands()
        kernel = gemm.kernel(a, b)
        config = kernel.spec().checked_config(case.schedule, name)
        if options.launch:
            kernel.using(config)(*kernel.args)
            report(name, "launched")
        else:
            trial = ks.check(kernel, kernel.args, config, expect=gemm.reference(a, b))
            report(name, f"{trial.status} {trial.reason}")
            has_failed |= trial.status != "ok"
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
