"""The main loops. Each says which schedules it can run on a device, what they may cost, and how to launch one."""

from kernsmith.ops.gemm.loops.dot import Dot
from kernsmith.ops.gemm.loops.fma import Fma
from kernsmith.ops.gemm.loops.loop import MainLoop
from kernsmith.ops.gemm.loops.mma import Mma
from kernsmith.ops.gemm.loops.unpack import Unpack
from kernsmith.ops.gemm.loops.unpack_wgmma import UnpackWgmma
from kernsmith.ops.gemm.loops.wgmma import Wgmma

#: From the most general to the fastest.
LOOPS: dict[str, MainLoop] = {
    "fma": Fma(),
    "dot": Dot(),
    "mma": Mma(),
    "unpack": Unpack(),
    "unpack_wgmma": UnpackWgmma(),
    "wgmma": Wgmma(),
}
