"""The random products that the cost model is fitted to, and the schedules that are timed on each."""

import collections
import math
import random
from collections.abc import Mapping, Sequence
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
_SQUARE, _LARGE = dict.fromkeys("mnk", (8, 13)), dict.fromkeys("mnk", (10, 11.8))
_HALF, _EVERY = ("bfloat16",), ("bfloat16", "float32", "float64")
_SPREAD = 0.06  # of the logarithm of the factor by which an estimate is blurred
_CROWDING = 0.02  # the share that each better candidate of the same kind adds to an estimate
_PACKED = 0.3  # and that packing does, or every schedule would come four times


class Family(NamedTuple):
    count: int
    subscripts: Sequence[str]
    #: The least and the greatest power of two of each extent.
    powers: Mapping[str, tuple[float, float]]
    dtypes: Sequence[str] = _HALF
    options: Mapping[str, bool] = {}


FAMILIES = {
    "square": Family(28, _MATRICES, _SQUARE),
    "linear": Family(64, _LINEAR, {"m": (5, 11.5), "n": (11.5, 14.3), "k": (11.5, 14.3)}),
    "decoding": Family(12, _LINEAR, {"m": (0, 5), "n": (11, 14.3), "k": (11, 14.3)}),
    "skinny": Family(8, _MATRICES, {"m": (3, 7), "n": (8, 13), "k": (8, 13)}),
    "biased": Family(16, _LINEAR, dict.fromkeys("mnk", (10.5, 13.3)), options={"biased": True}),
    "contraction": Family(6, ("abk,kc->acb", "kab,ck->bca"), {"a": (7, 9), "b": (6, 8), "c": (5, 9), "k": (6, 9)}),
    "outer": Family(2, ("abk,kcd->acbd",), {"a": (5, 6), "b": (5, 6), "c": (5, 6), "d": (5, 6), "k": (5, 8)}),
    "wide": Family(16, _MATRICES[:3], _LARGE, ("float32", "float64", "complex64", "complex128")),
    "tf32": Family(4, _MATRICES, _LARGE, ("float32",), {"tf32": True}),
    "vector": Family(6, _MATRICES, {"m": (0, 2), "n": (11, 13.5), "k": (11, 13.5)}, _EVERY),
    "tall": Family(9, _MATRICES[1:3], {"m": (15, 19), "n": (3, 6), "k": (3, 6)}, _EVERY),
    "deep": Family(6, _MATRICES[1:3], {"m": (3, 7), "n": (3, 7), "k": (15, 19)}, _EVERY),
    "batched": Family(6, ("lmk,lkn->lmn",), {"l": (12, 15), "m": (2, 5.3), "n": (2, 5.3), "k": (2, 5.3)}, _EVERY),
}


def drawn(name: str, number: int) -> Product:
    """A weight's extents are multiples of 256, and other large ones of 8."""
    rng, family = random.Random(f"cost model {name} {number}"), FAMILIES[name]
    steps = {x: 256 if family.subscripts == _LINEAR and x != "m" else 8 for x in family.powers}
    extents = {x: round(2 ** rng.uniform(*span)) for x, span in family.powers.items()}
    return {
        "family": name,
        "subscripts": family.subscripts[number % len(family.subscripts)],
        "extents": {x: size if size < 16 else size // steps[x] * steps[x] for x, size in extents.items()},
        "dtype": family.dtypes[number % len(family.dtypes)],
        "options": dict(family.options),
    }


def shapes_of(product: Product) -> list[tuple[int, ...]]:
    """Of A, B, the bias if there is one, and the result."""
    terms = product["subscripts"].replace("->", ",n," if product["options"].get("biased") else ",").split(",")
    return [tuple(product["extents"][x] for x in term) for term in terms]


def gemm_for(product: Product, **more: Any) -> ops.Gemm:
    options = dict(product["options"])
    epilogue = _biased if options.pop("biased", False) else None
    return ops.Gemm(product["subscripts"], epilogue=epilogue, **options, **more)


def _biased(acc: Any, bias: Any) -> Any:
    return ops.silu(acc + bias)


def spec_for(product: Product, device: DeviceInfo) -> GemmSpec:
    a, b, *operands, out = (np.empty(shape, dtypes.named(product["dtype"])) for shape in shapes_of(product))
    gemm = gemm_for(product)
    return GemmSpec(*gemm._describe(a, b, gemm._epilogue, operands, 1, 0, None, out), device, ORDERS)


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
        earlier[kind := (s.loop, s.swap, min(s.split_k, 2), s.store == "pingpong")] += 1 + s.swap
        return blurred(each) * (1 + _CROWDING * earlier[kind])

    spec, earlier = spec_for(product, device), collections.Counter[object]()
    loops = [name for name in spec.loops if LOOPS[name].suits(spec.problem)]
    presets = [each for name in loops for each in spaces.presets(name, spec.problem.operator, device)]
    ranked = sorted(sorted(estimates.ranked(spec.problem, device, presets, kept=20 * count), key=blurred), key=crowded)
    return [*dict.fromkeys(each.schedule for each in (spec.ranked()[0], *ranked))][:count]
