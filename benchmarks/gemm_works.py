"""What `gemm.py` races: for each piece of work, its inputs, our call, the peers' and the exact answer."""

import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import silu

import kernsmith as ks

BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
DEVICE = "cuda"
CUBE = (4096, 4096, 4096)
UNALIGNED = (4097, 4095, 4093)
#: Of the random shapes. Change it once the cost model has been adjusted with their results in view.
SEED = "drawn afresh"
_COMPILED = (1, 2, 6)  # the shapes on which torch.compile is raced too, since it takes long

Rows = Sequence[Mapping[str, str]]
Call = Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Work:
    name: str
    flops: float
    inputs: Callable[[], list[torch.Tensor]]
    ours: Call
    peers: Mapping[str, Call]  # the first is the one to beat
    exact: Call  # of the inputs in a wider type
    tolerance: float  # of the error's norm, as a share of the answer's
    read_bytes: int = 0  # of a set of inputs, by the side that reads least, if that is not all of them
    error_ratio: float = 0  # the most that the error may be, as a multiple of the first peer's


def matrix(rows: int, columns: int, dtype: torch.dtype, order: str = "N") -> torch.Tensor:
    made = torch.randn(
        (rows, columns)[:: -1 if order == "T" else 1], device=DEVICE, dtype=F32 if dtype.itemsize == 1 else dtype
    )
    return made.to(dtype).T if order == "T" else made.to(dtype)


def product(
    shape: tuple[int, int, int], dtype: torch.dtype, orders: str = "NN", note: str = "", **options: Any
) -> Work:
    m, n, k = shape
    name = f"{m}×{n}×{k}{'' if orders == 'NN' else ' ' + orders}{note}"
    inputs = lambda: [matrix(m, k, dtype, orders[0]), matrix(k, n, dtype, orders[1])]  # noqa: E731
    flops, tolerance = (
        2 * m * n * k * (4 if dtype.is_complex else 1),
        {2: 4e-3, 4: 1e-5}.get(dtype.to_real().itemsize, 1e-13),
    )
    return Work(
        name,
        flops,
        inputs,
        functools.partial(ks.ops.matmul, **options),
        {"cuBLAS": torch.matmul},
        torch.matmul,
        tolerance,
    )


def _shapes(rows: Rows) -> list[tuple[int, int, int]]:
    return [(int(row["m"]), int(row["n"]), int(row["k"])) for row in rows]


def plain(rows: Rows, **options: Any) -> Iterator[Work]:
    return (product(shape, BF16, **options) for shape in _shapes(rows))


def fused(rows: Rows, **options: Any) -> Iterator[Work]:
    def ours(a: Any, b: Any, bias: Any, r: Any) -> Any:
        return ks.ops.matmul(
            a, b, epilogue=lambda acc, bias, r: ks.ops.silu(acc + bias) * r, operands=[bias, r], **options
        )

    def eager(a: Any, b: Any, bias: Any, r: Any) -> Any:
        return silu(a @ b + bias) * r

    def inputs(m: int, n: int, k: int) -> list[torch.Tensor]:
        return [matrix(m, k, BF16), matrix(k, n, BF16) * k**-0.5, matrix(1, n, BF16)[0], matrix(m, n, BF16)]

    for index, (m, n, k) in enumerate(_shapes(rows)):
        peers: dict[str, Call] = {"eager": eager, "addmm": lambda a, b, bias, r: silu(torch.addmm(bias, a, b)) * r}
        if index in _COMPILED:
            peers["torch.compile"] = torch.compile(eager, dynamic=False)
        yield Work(f"{m}×{n}×{k}", 2 * m * n * k, functools.partial(inputs, m, n, k), ours, peers, eager, 4e-3)


def untuned(**options: Any) -> Iterator[Work]:
    """Sizes are log-uniform from 256 to 8,192. In every fourth product, M or N is from 8 to 128."""
    rng = random.Random(SEED)
    for index in range(20):
        shape = [8 * round(2 ** rng.uniform(5, 10)) for _ in range(3)]
        if index % 4 == 0:
            shape[rng.randrange(2)] = 8 * round(2 ** rng.uniform(0, 4))
        yield product((shape[0], shape[1], shape[2]), BF16, ("NN", "NT", "TN", "TT")[(index + index // 4) % 4])


def other_types(**options: Any) -> Iterator[Work]:
    m, n, k = CUBE

    def inputs() -> list[torch.Tensor]:
        e4m3 = torch.float8_e4m3fn
        return [matrix(m, k, e4m3), matrix(k, n, e4m3, "T"), *(torch.rand((), device=DEVICE) + 0.5 for _ in range(2))]

    def ours(a: Any, b: Any, *scales: Any) -> Any:
        return ks.ops.matmul(a, b, epilogue=lambda acc, x, y: acc * (x * y), operands=scales, **options)

    peers = {"torch._scaled_mm": functools.partial(torch._scaled_mm, out_dtype=BF16)}
    yield Work("float8", 2 * m * n * k, inputs, ours, peers, lambda a, b, x, y: a @ b * x * y, 4e-3)
    yield product(CUBE, F64, note=" float64", **options)


def contractions(rows: Rows, **options: Any) -> Iterator[Work]:
    def inputs(subscripts: str, extents: Mapping[str, int]) -> list[torch.Tensor]:
        terms = subscripts.partition("->")[0].split(",")
        return [torch.randn([extents[x] for x in term], device=DEVICE, dtype=F16) for term in terms]

    def einsum(subscripts: str, a: Any, b: Any) -> Any:
        return torch.einsum(subscripts, a, b).contiguous()

    for row in rows:
        text, extents = row["einsum"], {each[0]: int(each[2:]) for each in row["extents"].split()}
        ours, peer = functools.partial(ks.ops.contract, text, **options), functools.partial(einsum, text)
        made = functools.partial(inputs, text, extents)
        yield Work(text, 2 * math.prod(extents.values()), made, ours, {"torch.einsum": peer}, peer, 1e-3)


def general(**options: Any) -> Iterator[Work]:
    """The loops that are not Hopper's."""
    yield product(CUBE, F32, note=" float32", **options)
    yield product(CUBE, torch.complex64, note=" complex64", **options)
    for shape, orders in ((UNALIGNED, "NN"), ((5001, 3003, 2047), "NT"), ((3001, 6143, 3500), "TN")):
        yield product(shape, F32, orders, " float32")
    yield product(CUBE, F16, note=" float16, mma.sync", schedule={"LOOP": "mma"})

    n = CUBE[0]
    min_plus = functools.partial(ks.ops.matmul, semiring="min_plus", **options)
    ways = {f"{rows} rows by {depth} k": functools.partial(_chunked, rows, depth) for rows, depth in _CHUNKS}
    square = lambda: [matrix(n, n, F32), matrix(n, n, F32)]  # noqa: E731
    yield Work("min-plus", 2 * n**3, square, min_plus, ways, functools.partial(_chunked, 64, n), 1e-7)

    diagonal = lambda v, b: ks.ops.matmul(ks.ops.Diagonal(v), b)  # noqa: E731
    inputs = lambda: [matrix(1, n, F32)[0], matrix(n, n, F32)]  # noqa: E731
    yield Work(
        "diagonal", n * n, inputs, diagonal, {"a copy of B": lambda v, b: b.clone()}, lambda v, b: v[:, None] * b, 1e-7
    )


_CHUNKS = ((64, 4096), (4, 4096), (4096, 64), (64, 32))


def _chunked(rows: int, depth: int, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    def part(rows_of_a: torch.Tensor) -> torch.Tensor:
        pairs = zip(rows_of_a.split(depth, 1), b.split(depth), strict=True)
        return functools.reduce(torch.minimum, ((x[:, :, None] + y).amin(1) for x, y in pairs))

    return torch.cat([part(each) for each in a.split(rows)])


SUITES = {
    "general": general,
    "plain": plain,
    "fused": fused,
    "untuned": untuned,
    "types": other_types,
    "contractions": contractions,
}
#: The suites that run on the rows of a file, and the option that names it.
FILES = {"plain": "shapes", "fused": "shapes", "contractions": "contractions"}
