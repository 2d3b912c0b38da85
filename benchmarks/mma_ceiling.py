"""The ceiling of `mma.sync` on this GPU: a loop of only that instruction, on random numbers in registers. Needs a GPU.

    python benchmarks/mma_ceiling.py

No product that uses the instruction can be faster. The numbers are normal ones, since zeros draw less power, and so
would keep the clock higher than a real product does.
"""

import statistics
from typing import NamedTuple

import torch

import kernsmith as ks

_SUMS, _TURNS, _CALLS = 16, 8192, 9
_WARPS = (4, 8, 16)  # on a multiprocessor


class Instruction(NamedTuple):
    depth: int  # of m16n8
    types: str
    dtype: torch.dtype
    since: tuple[int, int]  # the compute capability


INSTRUCTIONS = (
    Instruction(16, "f32.f16.f16.f32", torch.float16, (8, 0)),
    Instruction(16, "f32.bf16.bf16.f32", torch.bfloat16, (8, 0)),
    Instruction(8, "f32.tf32.tf32.f32", torch.float32, (8, 0)),
    *(Instruction(depth, "f64.f64.f64.f64", torch.float64, (9, 0)) for depth in (4, 8, 16)),
)


def source(instruction: Instruction) -> str:
    """Each warp multiplies 4 fragments of A by 4 of B, again and again."""
    size = instruction.dtype.itemsize
    word, total, of_word, of_total = ("double", "double", "d", "d") if size == 8 else ("unsigned", "float", "r", "f")
    words = instruction.depth * size // (4 * max(size, 4))  # of B; A has twice as many
    a, b = (", ".join(f"%{4 + n}" for n in each) for each in (range(2 * words), range(2 * words, 3 * words)))
    factors = [f"x[i / 4][{n}]" for n in range(2 * words)] + [f"x[i % 4][{2 * words + n}]" for n in range(words)]
    return f"""
extern "C" __global__ __launch_bounds__(128) void ceiling(const void* numbers, double* out, int turns) {{
  const int thread = blockIdx.x * 128 + threadIdx.x;
  {word} x[4][{3 * words}];
  for (int i = 0; i < 4; ++i)
    for (int n = 0; n < {3 * words}; ++n) x[i][n] = ((const {word}*)numbers)[(thread * 4 + i) * {3 * words} + n];
  {total} d[{_SUMS}][4] = {{}};
#pragma unroll 2
  for (int turn = 0; turn < turns; ++turn)
#pragma unroll
    for (int i = 0; i < {_SUMS}; ++i)
      asm volatile("mma.sync.aligned.m16n8k{instruction.depth}.row.col.{instruction.types} "
                   "{{%0, %1, %2, %3}}, {{{a}}}, {{{b}}}, {{%0, %1, %2, %3}};"
                   : {", ".join(f'"+{of_total}"(d[i][{n}])' for n in range(4))}
                   : {", ".join(f'"{of_word}"({each})' for each in factors)});
  double sum = 0;
  for (int i = 0; i < {_SUMS}; ++i) sum += (double)d[i][0] + d[i][1] + d[i][2] + d[i][3];
  out[thread] = sum;
}}"""


def teraflops(instruction: Instruction, warps: int) -> float:
    blocks = torch.cuda.get_device_properties().multi_processor_count * warps // 4
    numbers = torch.randn(blocks * 128, 64, device="cuda", dtype=instruction.dtype)
    once, out = torch.zeros(2, blocks * 128, device="cuda", dtype=torch.float64)
    kernel = ks.Kernel(source(instruction), "ceiling", backend="cuda", grid=blocks, block=128).using()
    kernel(numbers, once, 1)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(_CALLS)]
    for event in events:
        kernel(numbers, out, _TURNS)
        event.record()
    torch.cuda.synchronize()
    if not (out - _TURNS * once).norm() < 0.01 * out.norm():
        raise SystemExit(f"{instruction}: the sums are not {_TURNS} times those of one turn")
    seconds = statistics.median(map(torch.cuda.Event.elapsed_time, events[:-1], events[1:])) / 1e3
    return blocks * 4 * _TURNS * _SUMS * 2 * 16 * 8 * instruction.depth / seconds / 1e12


def main() -> None:
    print(f"{torch.cuda.get_device_name()}: TFLOP/s with {_WARPS} warps for each multiprocessor")
    for each in INSTRUCTIONS:
        if torch.cuda.get_device_capability() >= each.since:
            figures = "".join(f"{teraflops(each, warps):8.1f}" for warps in _WARPS)
            print(f"{f'm16n8k{each.depth}':9}{each.types:18}{figures}")


if __name__ == "__main__":
    main()
