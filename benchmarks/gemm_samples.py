"""The random products that the cost model is fitted to, and the schedules that are timed on each."""

import collections
import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernsmith import ops
from kernsmith.backends.contract import DeviceInfo
from kernsmith.core import dtypes
from kernsmith.ops.gemm import estimates, spaces
from kernsmith.ops.gemm.kernel import GemmSpec
from kernsmith.ops.gemm.loops import LOOPS
from kernsmith.ops.gemm.schedule import ORDERS, Schedule

#: A product as it is recorded: its family, subscripts, extents, dtype and options.
Product = dict[str, Any]

_LINEAR, _MATRICES = ("mk,nk->mn",), ("mk,nk->mn", "mk,kn->mn", "km,kn->mn", "km,nk->mn")
_BATCHES, _EXPERTS = ("lmk,lkn->lmn", "lmk,lnk->lmn", "lkm,lkn->lmn"), ("mk,lnk->mn",)
_PERMUTED = ("akbd,ck->cdba", "dkab,kc->acbd", "kabd,kc->dbca", "abdk,ck->dacb", "bakd,ck->abcd", "adkb,kc->cabd")
_FOUR_BY_TWO = ("ajbk,kcjd->dbca", "jkab,cjdk->acbd", "kbja,djkc->cdab", "abjk,jckd->bdac")
_HALF, _EVERY = ("bfloat16",), ("bfloat16", "float32", "float64")
_WIDE, _MIXED = ("float32", "float64", "complex64", "complex128"), (*_EVERY, "bfloat16", "complex64", "complex128")
_WEIGHTS, _BLOCK = {"n": (11, 14.3), "k": (11, 14.3)}, 128
_SPREAD = 0.06  # of the logarithm of the factor by which an estimate is blurred
_CROWDING = 0.02  # the share that each better candidate of the same kind adds to an estimate
_PACKED = 0.3  # and that packing does, or every schedule would come four times
_HOPELESS = 3  # times the best estimate


class Family(NamedTuple):
    count: int
    subscripts: Sequence[str]
    #: The least and the greatest power of two of each extent.
    powers: Mapping[str, tuple[float, float]]
    dtypes: Sequence[str] = _HALF
    options: Mapping[str, Any] = {}
    #: A product's extents are multiples of one of these, where they are large.
    steps: Sequence[int] = (8, 8, 64)


def _cube(least: float, most: float) -> dict[str, tuple[float, float]]:
    return dict.fromkeys("mnk", (least, most))


FAMILIES = {
    "square": Family(208, _MATRICES, _cube(7.5, 13)),
    "linear": Family(188, _LINEAR, {"m": (6.5, 12), **_WEIGHTS}, steps=(256,)),
    "decoding": Family(60, _LINEAR, {"m": (0, 7), **_WEIGHTS}, steps=(256,)),
    "few rows": Family(40, _MATRICES, {"m": (3, 8), "n": (8, 13.5), "k": (8, 13.5)}),
    "few columns": Family(40, _MATRICES, {"m": (8, 13.5), "n": (3, 8), "k": (8, 13.5)}),
    "long": Family(30, _MATRICES, {"m": (6.5, 10), "n": (6.5, 10), "k": (12, 16)}),
    "shallow": Family(30, _MATRICES, {"m": (9, 14), "n": (8, 13), "k": (4, 9)}, ("bfloat16", *_EVERY)),
    "unaligned": Family(24, _MATRICES, _cube(6.5, 11.8), ("bfloat16", *_EVERY), steps=(1,)),
    "biased": Family(30, _LINEAR, _cube(10, 13.2), options={"epilogue": "biased"}),
    "residual": Family(16, _MATRICES[:2], _cube(9.5, 13), options={"epilogue": "residual"}),
    "contraction": Family(12, ("abk,kc->acb", "kab,ck->bca"), {"a": (7, 9), "b": (6, 8), "c": (5, 9), "k": (6, 9)}),
    "outer": Family(6, ("abk,kcd->acbd",), {"a": (5, 6), "b": (5, 6), "c": (5, 6), "d": (5, 6), "k": (5, 8)}),
    "permuted": Family(32, _PERMUTED, {**dict.fromkeys("abd", (5.8, 7)), "c": (4, 7), "k": (4, 7)}),
    "four by two": Family(16, _FOUR_BY_TWO, {**dict.fromkeys("abcd", (5, 6.2)), "k": (4, 6), "j": (3, 5)}),
    "wide": Family(80, _MATRICES, _cube(10, 11.8), _WIDE),
    "small wide": Family(64, _MATRICES, _cube(6, 10.5), _WIDE),
    "thin wide": Family(64, _MATRICES, {"m": (1, 7.5), "n": (9, 12.5), "k": (9, 12.5)}, _WIDE),
    "tf32": Family(52, _MATRICES, {"m": (4, 12.5), "n": (8, 12.5), "k": (8, 12.5)}, ("float32",), {"tf32": True}),
    "emulated": Family(8, _MATRICES, _cube(10, 12.2), ("float32",), {"emulate": True}),
    "vector": Family(84, _MATRICES[1:3], {"m": (9.5, 14), "n": (0, 0), "k": (9.5, 14)}, _MIXED),
    "tall": Family(60, _MATRICES[:3], {"m": (15, 19), "n": (2.5, 6), "k": (2.5, 6)}, _EVERY),
    "deep": Family(48, _MATRICES[:3], {"m": (2.5, 6.6), "n": (2.5, 6.6), "k": (15, 19)}, _EVERY),
    "tiny batches": Family(48, _BATCHES, {"l": (11, 15), **_cube(1.5, 5.5)}, _EVERY),
    "batches": Family(48, _BATCHES, {"l": (2, 8), **_cube(5, 9.5)}, ("bfloat16", *_EVERY)),
    "int4": Family(40, _LINEAR, {"m": (0, 10), **_WEIGHTS}, options={"bits": 4}, steps=(256,)),
    "int8": Family(20, _LINEAR, {"m": (0, 10), **_WEIGHTS}, options={"bits": 8}, steps=(256,)),
    "scaled": Family(24, _LINEAR, {"m": (5, 12), **_WEIGHTS}, options={"scaled": True}, steps=(256,)),
    "grouped": Family(32, _EXPERTS, {"l": (3, 6), "m": (10, 14), "n": (10, 12), "k": (10, 12)}, steps=(256,)),
}
_EPILOGUES: Mapping[str, Callable[..., Any]] = {
    "biased": lambda acc, bias: ops.silu(acc + bias),
    "residual": lambda acc, bias, matrix: ops.silu(acc + bias) * matrix,
}


def drawn(name: str, number: int) -> Product:
    """A family's products take its types in turn, and then its subscripts. Tokens and batches come in any number."""
    rng, family = random.Random(f"cost model {name} {number}"), FAMILIES[name]
    turn, place = divmod(number, len(family.dtypes))
    subscripts, step = family.subscripts[turn % len(family.subscripts)], rng.choice(family.steps)

    def rounded(label: str, size: int) -> int:
        if label == "l" or size < 16 or (label == "m" and family.steps == (256,)):
            return size
        return size - size % (step if size >= 4 * step else min(step, 8))

    return {
        "family": name,
        "subscripts": subscripts,
        "extents": {x: rounded(x, round(2 ** rng.uniform(*span))) for x, span in family.powers.items()},
        "dtype": family.dtypes[place],
        "options": dict(family.options),
    }


def shapes_of(product: Product) -> list[tuple[int, ...]]:
    """Of A, B and the result."""
    return [tuple(product["extents"][x] for x in term) for term in product["subscripts"].replace("->", ",").split(",")]


def operands_of(product: Product, make: Callable[[tuple[int, ...], str], Any]) -> list[Any]:
    """A, B and the epilogue's arrays. `make` takes a shape and the name of a type."""
    (of_a, of_b, of_out), dtype, options = shapes_of(product), product["dtype"], product["options"]
    if bits := options.get("bits"):
        n, k = of_b
        packed, scales = make((n, k * bits // 8), "uint8"), make((k // _BLOCK, n), dtype)
        return [make(of_a, dtype), ops.Quantized(packed, scales, 2 ** (bits - 1), (_BLOCK, 1), bits, k)]
    if options.get("scaled"):
        (m, k), (n, _) = of_a, of_b
        a = ops.Scaled(make(of_a, "float8_e4m3fn"), make((k // _BLOCK, m), "float32").T, (1, _BLOCK))
        scales = make((n // _BLOCK, k // _BLOCK), "float32").T
        return [a, ops.Scaled(make(of_b, "float8_e4m3fn").T, scales, (_BLOCK, _BLOCK))]
    more = {"biased": [of_out[-1:]], "residual": [of_out[-1:], of_out]}.get(options.get("epilogue"), [])
    a, b, *rest = (make(shape, dtype) for shape in (of_a, of_b, *more))
    if "km," in product["subscripts"]:
        a = a.mT
    return [a, b.mT if "nk->" in product["subscripts"] else b, *rest]


def ends_of(product: Product) -> list[int] | None:
    """Where its groups end, if it has any. They are uneven."""
    if product["subscripts"] not in _EXPERTS:
        return None
    rng, extents = random.Random(0), product["extents"]
    totals = [*itertools.accumulate(rng.uniform(1, 3) for _ in range(extents["l"]))]
    return [round(extents["m"] * each / totals[-1]) for each in totals]


def is_plain(product: Product) -> bool:
    """Whether `a @ b` computes it."""
    return product["subscripts"] in (*_MATRICES, *_BATCHES) and product["options"].keys() <= {"tf32"}


def gemm_for(product: Product, **more: Any) -> ops.Gemm:
    options = {name: value for name, value in product["options"].items() if name in ("tf32", "emulate")}
    subscripts = () if _is_matmul(product) else (product["subscripts"],)
    return ops.Gemm(*subscripts, epilogue=_EPILOGUES.get(product["options"].get("epilogue")), **options, **more)


def _is_matmul(product: Product) -> bool:
    return "m" in product["extents"]


def spec_for(product: Product, device: DeviceInfo) -> GemmSpec:
    def empty(shape: tuple[int, ...], dtype: str) -> Any:
        return np.empty(shape, dtypes.named(dtype))

    (a, b, *operands), out = operands_of(product, empty), empty(shapes_of(product)[2], product["dtype"])
    gemm, ends = gemm_for(product), ends_of(product)
    groups = np.array(ends, np.int32) if ends else None
    return GemmSpec(*gemm._describe(a, b, gemm._epilogue, operands, 1, 0, None, out, groups), device, ORDERS)


def candidates(product: Product, device: DeviceInfo, count: int) -> list[Schedule]:
    """The default, and the best by blurred estimates, with some of every kind whatever the model thinks of that kind.

    A tiling's blur is the same for all products, so that they share binaries.
    """

    def blurred(each: estimates.CycleEstimate) -> float:
        s = each.schedule
        tiling = random.Random(repr((s.loop, s.tile_m, s.tile_n, s.tile_k, s.part_m, s.stages, s.cluster, s.store)))
        return each.cycles * math.exp(_SPREAD * tiling.gauss()) * (1 + _PACKED * (s.pack != "none"))

    def crowded(each: estimates.CycleEstimate) -> float:
        s = each.schedule
        earlier[kind := (s.loop, s.swap, min(s.split_k, 2), s.store == "pingpong", s.cluster_k > 1)] += 1
        earlier[tiling := (s.loop, s.swap, s.tile_m, s.tile_n, s.tile_k, s.part_m, s.part_n)] += 1
        return blurred(each) * (1 + _CROWDING * (earlier[kind] + earlier[tiling]))

    spec, earlier = spec_for(product, device), collections.Counter[object]()
    loops = [name for name in spec.loops if LOOPS[name].suits(spec.problem)]
    presets = [each for name in loops for each in spaces.presets(name, spec.problem.operator, device)]
    presets = [each for each in presets if not each.swap or spaces.is_worth_swapping(spec.problem)]
    ranked = sorted(sorted(estimates.ranked(spec.problem, device, presets, kept=8 * count), key=blurred), key=crowded)
    of_each_loop = {each.schedule.loop: each for each in reversed(ranked) if each.cycles < _HOPELESS * ranked[0].cycles}
    return [*dict.fromkeys(each.schedule for each in (spec.ranked()[0], *of_each_loop.values(), *ranked))][:count]
