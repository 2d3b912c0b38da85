"""Synthetic recordings: the times that made-up GPUs would take, by formula. They are no measurement of any device.

A seed draws a GPU's sizes and costs, and its compiler's quirks. The formulas have the couplings that make real spaces
hard to search (occupancy, spills, bank conflicts, coalescing, whole waves), so they serve to compare strategies.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from search_spaces import TILED, TRITON

import kernsmith as ks
from kernsmith.backends.contract import DeviceInfo
from kernsmith.formats.recording import Entry, Recording
from kernsmith.ops.gemm.costs import shipped_costs
from kernsmith.ops.gemm.estimates import Estimator
from kernsmith.ops.gemm.kernel import GemmSpec
from kernsmith.ops.gemm.schedule import ORDERS, Schedule

Columns = Mapping[str, np.ndarray]
Formula = Callable[[Columns, np.random.Generator], np.ndarray]
WARP, REGISTER_FILE, MOST_REGISTERS = 32, 65_536, 255
DEVICES = [
    DeviceInfo("cuda", 0, name, "gpu", "CUDA", "13.0", name, target, units, 1 << 36, 1024, 1024 * shared)
    for name, target, units, shared in [("sm_80", "sm_80", 108, 163), ("sm_90", "sm_90a", 132, 227)]
]


@dataclass(frozen=True)
class Gpu:
    multiprocessors: int
    most_warps: int  # on a multiprocessor
    shared_bytes: int  # on a multiprocessor
    sharpness: float  # the higher, the better its units overlap

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "Gpu":
        sizes = rng.integers(40, 133), rng.choice([32, 48, 64]), 1024 * rng.choice([64, 100, 164, 228])
        return cls(*map(int, sizes), rng.uniform(1.2, 2.5))

    def resident_blocks(self, threads: np.ndarray, registers: np.ndarray, shared: np.ndarray) -> np.ndarray:
        by_registers = REGISTER_FILE // (threads * np.ceil(registers / 8) * 8)
        by_others = np.minimum(self.most_warps * WARP // threads, self.shared_bytes // (shared + 1024))
        return np.clip(np.minimum(by_registers, by_others), 1, 24)

    def overlapped(self, *cycles: np.ndarray) -> np.ndarray:
        """Returns the cycles of units that work side by side: a little more than the slowest one's."""
        return sum(each**self.sharpness for each in cycles) ** (1 / self.sharpness)

    def idle_factor(self, blocks: np.ndarray, resident: np.ndarray) -> np.ndarray:
        """Returns what a last wave that is not full costs. Its blocks run faster, which wins back half."""
        waves = blocks / (self.multiprocessors * resident)
        return (1 + np.ceil(waves) / waves) / 2


def registers_and_spills(wanted: np.ndarray, threads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    registers = np.minimum(wanted, np.minimum(MOST_REGISTERS, REGISTER_FILE // threads))
    return registers, wanted - registers


def tiled_gemm(p: Columns, rng: np.random.Generator) -> np.ndarray:
    """Models `tiled_gemm.cl`. Costs are in cycles of one warp, for one step along the depth."""
    gpu, threads = Gpu.drawn(rng), p["MDIMC"] * p["NDIMC"]
    rows, columns = p["MWG"] / p["MDIMC"], p["NWG"] / p["NDIMC"]
    uncached, conflict, merging = rng.uniform(2, 5), rng.uniform(0.5, 1.5), rng.random() < 0.3

    def operand(side: str, name: str, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns its load instructions, its transactions, and the registers through which it is staged."""
        tile, vector, strided, staged = p[f"{side}WG"], p[f"VW{side}"], p[f"STR{side}"], p[f"S{name}"]
        own, copiers = tile / p[f"{side}DIMC"], p[f"{side}DIM{name}"]
        width = np.minimum(np.where(merging & (staged > strided), own, vector), 4)
        ideal = np.ceil(lanes * width / WARP)
        replays = np.ceil(lanes * np.where(strided, vector, own) / WARP) - ideal
        reads = own / width * (np.maximum(ideal, width / 2) + conflict * replays) * np.where(staged, 1, uncached)
        copies = staged * tile / threads / np.minimum(vector, 4)
        scatter = np.where(strided, vector, tile / copiers) * np.where(copiers * vector < 16, 1.5, 1)
        return own / width + 3 * copies + (1 - staged), reads + copies * (1 + uncached) * scatter, copies * p["KWG"]

    loads, transactions, staging = np.add(operand("M", "A", p["MDIMC"]), operand("N", "B", WARP / p["MDIMC"]))
    wanted = rng.uniform(14, 30) + rows * columns + rng.uniform(1, 2.5) * (rows + columns) + rng.random() * staging
    registers, spills = registers_and_spills(wanted, threads)
    resident = gpu.resident_blocks(threads, registers, 4 * p["KWG"] * (p["SA"] * p["MWG"] + p["SB"] * p["NWG"]))
    issue = rows * columns + rng.uniform(1, 2.5) * loads + rng.uniform(0.5, 2)
    traffic = rng.uniform(4, 14) * WARP * (p["MWG"] + p["NWG"]) / threads / 8
    busy = gpu.overlapped(issue, rng.uniform(2.5, 5) * (transactions + spills), traffic)
    barriers = np.maximum(p["SA"], p["SB"]) * rng.uniform(100, 500) / p["KWG"]
    latency = rng.uniform(4, 16) + barriers + rng.uniform(40, 150) * np.sqrt(2 - p["SA"] - p["SB"])
    cycles = gpu.overlapped(busy, (busy + latency) / (resident * threads / WARP / 4)) + barriers / resident / 8
    blocks = rng.choice([2048, 4096]) ** 2 / (p["MWG"] * p["NWG"])
    return cycles / (rows * columns) * gpu.idle_factor(blocks, resident) * arbitrary(p, rng) ** 0.35


def triton_matmul(p: Columns, rng: np.random.Generator) -> np.ndarray:
    """Models a pipelined product on tensor cores. Costs are in cycles of one block, for one tile of the depth."""
    gpu, warps, stages, area = Gpu.drawn(rng), p["num_warps"], p["num_stages"], p["M"] * p["N"]
    m, n = 256 * rng.integers(4, 25, 2)
    loaded = 2 * (p["M"] + p["N"]) * p["K"]
    registers, spills = registers_and_spills(32 + (area + loaded / rng.uniform(6, 16)) / (WARP * warps), WARP * warps)
    shared = loaded * np.maximum(stages - rng.integers(2), 1)
    resident = gpu.resident_blocks(WARP * warps, registers, shared)
    is_wide = (p["M"] >= 64) & (warps >= 4)  # enough for the instructions that a group of four warps shares
    math = np.maximum(area, 256 * warps) * p["K"] / 2048 * np.where(is_wide, 1, rng.uniform(1, 1.7))
    fragments = np.sqrt(area * warps) * p["K"] / rng.uniform(50, 110) + spills * warps * p["K"] / 16
    band = np.minimum(p["GROUP"] * p["M"], m)
    misses = np.minimum(band + gpu.multiprocessors * resident * area / band, m + n) / (m + n)
    traffic = loaded / rng.uniform(50, 110) * (1 + rng.uniform(0.1, 0.6) * misses) * (1 + 8 / p["K"])
    busy = gpu.overlapped(math, fragments, traffic) + rng.uniform(20, 80) / resident
    latency = rng.uniform(400, 900) / np.maximum(stages - 1, 0.5) + busy * (stages < 3) / stages
    cycles = gpu.overlapped(busy * np.maximum(4 / (resident * warps), 1), latency / resident)
    ends = 1 + (stages * p["K"] + rng.uniform(50, 300)) / resident / rng.choice([2048, 4096])
    seconds = cycles / (area * p["K"]) * ends * gpu.idle_factor(m * n / area, resident)
    return np.where(shared < gpu.shared_bytes, seconds, np.inf)


def arbitrary(p: Columns, rng: np.random.Generator) -> np.ndarray:
    """Has no GPU in mind: its costs are random products and ratios of parameters, each of which has a best size."""
    logs = np.column_stack([np.log2(column + (column.min() == 0)) for column in p.values()])
    costs = np.ones(len(logs))
    for count in rng.integers(1, 5, 14):
        size = logs[:, rng.choice(len(p), count, replace=False)] @ rng.choice([-1, 1], count)
        excess = (size - np.quantile(size, rng.random())) / size.std()
        costs += rng.exponential(0.25) * np.where(excess > 0, excess**2, -rng.random() * excess)
    return costs


def quirks(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns factors for what no formula explains: the effects of a few values in combination, and noise."""
    logs = rng.normal(0, 0.006, len(rows))
    for count in rng.integers(1, 6, 16):
        some = rows[:, rng.choice(rows.shape[1], count, replace=False)].T
        logs += rng.laplace(0, 0.006, some.max(axis=1) + 1)[tuple(some)]
    return np.exp(logs)


def by_formula(space: ks.Space, formula: Formula, rng: np.random.Generator) -> tuple[ks.Space, np.ndarray]:
    rows = space.rows.astype(int)
    columns = {name: np.array(values, float)[rows[:, n]] for n, (name, values) in enumerate(space.parameters.items())}
    return space, formula(columns, rng)


def schedules(rng: np.random.Generator) -> tuple[ks.Space, np.ndarray]:
    """The space of `ks.ops.Gemm` for a drawn shape in float16, with the cycles that its own cost model estimates."""
    device = DEVICES[rng.integers(len(DEVICES))]
    m, n, depth = 256 * rng.integers(2, 25, 3)
    a, b, out = (np.empty(shape, np.float16) for shape in ((m, depth), (depth, n), (m, n)))
    spec = GemmSpec(*ks.ops.Gemm()._describe(a, b, None, (), 1, 0, None, out), device, ORDERS)
    space = spec.space.where("SPLIT_K >= 1")
    return space, Estimator(spec.problem, device, [*map(Schedule.of, space)]).cycles(shipped_costs())


FAMILIES: dict[str, Callable[[np.random.Generator], tuple[ks.Space, np.ndarray]]] = {
    "tiled": functools.partial(by_formula, TILED, tiled_gemm),
    "triton": functools.partial(by_formula, TRITON, triton_matmul),
    "arbitrary": functools.partial(by_formula, TILED, arbitrary),
    "schedules": schedules,
}


def recording(family: str, seed: int) -> Recording:
    rng = np.random.default_rng(seed)
    space, costs = FAMILIES[family](rng)
    costs = costs * quirks(space.rows.astype(int), rng)
    entries = [
        Entry(config, "ok", seconds, {}, None) if seconds < np.inf else Entry(config, "launch_error", None, {}, None)
        for config, seconds in zip(space, (1e-3 * costs / costs.min()).tolist(), strict=True)
    ]
    return Recording(f"synthetic {family}", f"made-up GPU {seed}", entries)
