"""The constants of the cost model, in cycles unless they say otherwise. `costs.json` has their values.

`benchmarks/gemm_costs.py` fits them to timings. Each is positive.
"""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, get_type_hints

COSTS_FILE = Path(__file__).with_name("costs.json")


class CommonCosts(NamedTuple):
    bytes_a_cycle: float  # from memory, for each multiprocessor
    saturating: float  # the share of multiprocessors that can draw all of that
    scraps_read: float  # what each contiguous piece costs beyond its bytes, in sectors
    scraps_written: float
    launch: float
    pack: float
    pack_traffic: float  # times the operand's bytes
    finish: float
    finish_traffic: float  # times the partial sums' bytes
    last_wave: float  # the share of a last wave's empty places that count, where the device deals out the blocks
    stream: float  # for stream-K to zero its counts
    stream_byte: float  # and for each of a tile's sums, to leave it and add it up
    stream_step: float  # the share that it adds to every step, since it takes registers
    stream_traffic: float  # the share more that it reads, since its blocks are at different places along K
    instruction: float  # of the epilogue, for one element
    beside: float  # the share of those that a second block on the multiprocessor hides
    sharpness: float  # of the maximum of the loop's time and memory's


class FmaCosts(NamedTuple):
    tile: float  # before its first product and after its last, whatever its size
    store: float  # of each sum
    read: float  # of an element from shared memory, in float32 products
    fetch: float  # of one from global memory
    scraps: float  # the share that each point of `load_penalty` adds
    latency: float


class DotCosts(NamedTuple):
    tile: float  # which the teams on a multiprocessor spend at the same time
    store: float
    load: float  # of an element, in float32 products
    widen: float  # more for one that is narrower,
    transform: float  # or that goes through a function
    l2_bytes_a_cycle: float
    latency: float


class MmaCosts(NamedTuple):
    tile: float
    store: float
    product: float  # times what the instruction's rate says
    l2_bytes_a_cycle: float
    scraps: float
    latency: float


class UnpackCosts(NamedTuple):
    tile: float
    store: float
    product: float
    l2_bytes_a_cycle: float
    latency: float


class WgmmaCosts(NamedTuple):
    tile: float
    product: float  # for each sum of the tile, in a step
    narrowest: float  # a narrow wgmma is bound by reading shared memory
    line: float  # for the copy engine to ask for one
    shared_line: float  # for L2 to give one, if all multiprocessors ask
    cold_line: float  # and more if few blocks ask for the same one,
    few_readers: float  # of which so many halve that
    drawing: float  # the power of a line's relative cost that L2 bears,
    spreading: float  # and of the share of multiprocessors at work, under 1 since they fill their clusters unevenly
    counted_reading: float  # the share of the time to read A and B from memory that those count again
    landing: float  # for one to arrive
    coupling: float  # how much longer that takes where two blocks wait for each other
    off_line: float  # how much more a line costs that starts within a cache line,
    off_sector: float  # or within a sector,
    short_line: float  # or that is fetched in pieces,
    past_edge: float  # or that runs past the array's edge
    box: float  # to begin one
    latency: float  # of a copy,
    cold_latency: float  # and more for lines that few blocks ask for
    least_step: float
    boxes: float  # for each sum that a warpgroup stores by the copy engine,
    turned: float  # or that way from a swapped tile,
    patch: float  # or through its patch,
    store: float  # and then in vectors of 16 bytes
    crowding: float  # how that grows with the number of warpgroups
    unhidden: float  # the share of it that a second block does not hide
    unhidden_turn: float  # and the share of all that a tile costs that consumers who take turns do not hide
    tail: float  # for each sum that a last box stores again
    lone: float  # how much longer products take if only one warpgroup issues them,
    heat: float  # or if all multiprocessors do, which lowers the clock;
    line_heat: float  # as each line from L2 then does too
    promotion: float  # how much longer promoted products take in pieces of half the greatest width
    spilling: float  # how much longer it takes if registers run out
    pairing: float  # to start a cluster, for each block but its first
    meeting: float  # for blocks that share out K to wait for each other,
    handover: float  # and for each sum that one hands over
    sharing: float  # the power of their number by which that shortens the storing
    alone: float  # to start a block that cannot begin while the last kernel's is still there
    sharpness: float


class UnpackWgmmaCosts(NamedTuple):
    unpacking: float  # for one instruction's weights, if they have 4 bits
    bits: float  # the power with which that grows for more
    row: float  # what each of its rows takes from the unpacking
    product: float  # and from the tensor cores
    spare: float  # the share of a tile's rows that a narrow instruction takes in vain
    slot: float  # for a warpgroup to begin and end one
    lone: float  # how much longer all that takes if no other warpgroup fills its stalls
    activations: float  # the bytes that each counts for, since blocks read the same ones
    bytes_a_cycle: float
    tile: float
    alone: float  # to start a block that cannot begin while the last kernel's is still there
    first_stage: float  # for each byte of it
    cluster: float  # to start one
    handover: float  # of each sum, from another block
    store: float


class Costs(NamedTuple):
    common: CommonCosts
    fma: FmaCosts
    dot: DotCosts
    mma: MmaCosts
    unpack: UnpackCosts
    wgmma: WgmmaCosts
    unpack_wgmma: UnpackWgmmaCosts


def costs_of(values: Mapping[str, Mapping[str, float]]) -> Costs:
    return Costs(**{name: group(**values[name]) for name, group in get_type_hints(Costs).items()})


@functools.cache
def shipped_costs() -> Costs:
    return costs_of(json.loads(COSTS_FILE.read_bytes()))
