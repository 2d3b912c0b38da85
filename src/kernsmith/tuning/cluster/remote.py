"""What runs on a cluster's nodes. Compilers and kernels stay in child processes there too, out of Ray's own."""

import contextlib
import functools
import os
import socket
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import ray

from kernsmith.backends import driver_of, get_backend
from kernsmith.backends.contract import DeviceInfo
from kernsmith.backends.plan import Plan
from kernsmith.build import Binary, Unit
from kernsmith.core.dtypes import Bytes
from kernsmith.core.files import locked
from kernsmith.core.version import __version__
from kernsmith.errors import CompileError, DeviceError
from kernsmith.measure.arena import ArenaLayout, Section
from kernsmith.tuning.executor import thread_settings
from kernsmith.tuning.local.compile_pool import CompilePool, wait_readable
from kernsmith.tuning.local.pool import LocalPool
from kernsmith.tuning.request import Measurement, TrialRequest


@dataclass(frozen=True)
class BuildOrder:
    """The compiler, target and version of kernsmith that all of a run's builds must use."""

    backend: str
    compiler: str
    target: str
    timeout_s: float
    version: str
    machine: str  # the driver's, where the files are that cannot travel


@dataclass(frozen=True)
class UnfitNode:
    node: str
    cause: str


class BuildReply(NamedTuple):
    result: Binary | CompileError
    seconds: float
    warnings: list[str]


def build(order: BuildOrder, unit: Unit) -> BuildReply | UnfitNode:
    """The Ray task that compiles a unit, or says why this node cannot."""
    if cause := _why_unfit(order, unit):
        return UnfitNode(ray.get_runtime_context().get_node_id(), f"{socket.gethostname()} {cause}")
    pool, warnings = _compiler(order.backend, order.timeout_s)
    try:
        with _turn(shared=True), mock.patch("tempfile.tempdir", str(_directory())):
            for _ in range(2):  # when a node is shut down, its compilers may be the first to go
                pool.submit("unit", unit, order.target)
                [(_, result)] = pool.drain()
                if isinstance(result, Binary) or not result.transient or pool.latest_s >= order.timeout_s:
                    break
    except BaseException:  # as when the task is cancelled
        pool.close()
        raise
    return BuildReply(result, pool.latest_s, _taken(warnings))


def _why_unfit(order: BuildOrder, unit: Unit) -> str:
    if order.version != __version__:
        return f"has kernsmith {__version__}, not {order.version}"
    if unit.sources.reads_files and order.machine != socket.gethostname():
        return f"cannot read the files on {order.machine} that the kernel's options or computed #include lines name"
    backend = get_backend(order.backend)
    try:
        if backend.compiler().identity != order.compiler:
            return "has another compiler"
        if driver_of(order.backend) != "cuda" and order.target not in [each.target for each in backend.devices()]:
            return "compiles for other devices"
    except DeviceError as error:
        return f"cannot compile: {error}"
    return ""


@functools.cache
def _compiler(backend: str, timeout_s: float) -> tuple[CompilePool, list[str]]:
    """This process's compile pool and its warnings. Ray reuses the process, so the pool need not start again."""
    warnings: list[str] = []
    return CompilePool(backend, 1, timeout_s, warnings.append), warnings


@dataclass(frozen=True)
class ActorSetup:
    """What an actor needs for a run. The large parts are references into Ray's object store."""

    run: str
    layout: ArenaLayout
    inputs: Any
    observers: Any = None
    parameters: Mapping[str, Sequence[object]] = field(default_factory=dict)
    expected: Any = None

    @property
    def stamp(self) -> tuple[str, bool]:
        return self.run, self.expected is not None


@dataclass(frozen=True)
class ActorInfo:
    device: DeviceInfo
    compiler: str  # the identity of its node's compiler, if there is one
    incarnation: str  # changes at each restart


@dataclass(frozen=True)
class Reply:
    measurement: Measurement | None = None
    outputs: Mapping[int, Bytes] = field(default_factory=dict)
    warnings: Sequence[str] = ()


class RayWorker:
    """The actor. Ray may restart it at any time, on any node; it then answers None until it is started again."""

    def __init__(self) -> None:
        self._info: ActorInfo | None = None
        self._stamp: tuple[str, bool] | None = None
        self._warnings: list[str] = []

    def start(self, backend: str, version: str, threads: Mapping[str, str], is_alone: bool) -> ActorInfo:
        if version != __version__:
            raise DeviceError(f"{socket.gethostname()} has kernsmith {__version__}, not {version}")
        if self._info is None:
            for name in thread_settings():  # Ray sets OMP_NUM_THREADS, and a journal's key has the driver's
                del os.environ[name]
            os.environ.update(threads)
            tempfile.tempdir = str(_directory())
            device, compiler = _own_device(backend), ""
            with contextlib.suppress(DeviceError):
                compiler = get_backend(backend).compiler().identity
            self._pool = LocalPool(backend, [device.index], self._warnings.append)
            self._takes_turns = is_alone and device.kind == "cpu"
            self._info = ActorInfo(device, compiler, os.urandom(8).hex())
        return self._info

    def prepare(self, setup: ActorSetup) -> Reply | None:
        if self._info is None:
            return None
        pool = self._pool
        if self._stamp is None or self._stamp[0] != setup.run:
            pool.clear()
            self._arena = pool.map_arena(setup.layout)
            self._arena.section(Section.INPUT)[:] = ray.get(setup.inputs)
            pool.stage()
            if setup.observers:
                pool.observe(ray.get(setup.observers), setup.parameters)
        if setup.expected is not None:
            for slot, data in (expected := ray.get(setup.expected)).items():
                self._arena.bytes_of(Section.EXPECTED, slot)[:] = data
            pool.expect(expected)
        self._stamp = setup.stamp
        pool.workers[0].settle()
        return Reply(warnings=_taken(self._warnings))

    def measure(self, plan: Plan, binaries: Sequence[Binary], request: TrialRequest) -> Reply | None:
        if self._stamp is None:
            return None
        worker, measurement = self._pool.workers[0], None
        worker.settle()
        with _turn(shared=False) if self._takes_turns else contextlib.nullcontext():
            worker.begin(plan, binaries, request)
            while measurement is None:
                wait_readable(worker.descriptors, worker.deadline)
                measurement = worker.service()
        if measurement.findings.overran and self._info and self._info.device.kind == "cpu":
            worker.restart()
        fetched = plan.fetched if request.fetch and measurement.status == "ok" else ()
        slots = (request.slots.get(position, position) for position in fetched)
        outputs = {slot: self._arena.bytes_of(Section.OUTPUT, slot) for slot in slots}
        return Reply(measurement, outputs, _taken(self._warnings))

    def close(self) -> list[str]:
        if self._info:
            self._pool.close()
        return self._warnings


def _own_device(backend: str) -> DeviceInfo:
    """The device that Ray gave this actor. Ray hides the others from CUDA, but not from every OpenCL driver."""
    found = get_backend(backend).devices()
    alike = [each for each in found if each.kind == found[0].kind]
    given = [int(each) for each in ray.get_gpu_ids() if str(each).isdecimal()]
    return alike[given[0]] if len(given) == 1 and given[0] < len(alike) else alike[0]


def _turn(shared: bool) -> contextlib.AbstractContextManager[int]:
    """The node's lock, where its CPU is the device: compilers share it, and timing takes it alone."""
    return locked(_directory() / "turn.lock", shared)


@functools.cache
def _directory() -> Path:
    """This node's temporary directory. It lies in Ray's, since Ray kills children before they can clean up."""
    own = ray.get_runtime_context().get_node_id()
    sockets = next(Path(node["RayletSocketName"]).parent for node in ray.nodes() if node["NodeID"] == own)
    (directory := sockets.with_name(f"kernsmith-{own[:16]}")).mkdir(0o700, exist_ok=True)
    return directory


def _taken(warnings: list[str]) -> list[str]:
    taken, warnings[:] = list(warnings), []
    return taken
