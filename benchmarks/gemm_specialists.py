"""DeepGEMM and Humming as further peers for `gemm.py`, where they can be imported.

    pip install sgl-deep-gemm humming-kernels

Each wants its inputs in a layout of its own. That is made beside every set of inputs, and is not timed.
"""

import functools
import importlib
import threading
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch
from gemm_works import BF16, Call, Work
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

#: Takes a library and a set of inputs. Gives the call, which takes those inputs too, and its result in our layout.
Preparation = Callable[..., tuple[Call, Tensor]]

_compiling = threading.Lock()  # inputs are made in threads, and neither library says that it may be called so


@functools.cache
def _imported(module: str) -> ModuleType | None:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError, RuntimeError) as error:  # the last two, if it was built for another PyTorch or CUDA
        print(f"{module} is left out: {error}")
        return None


def _with_peer(name: str, module: str, prepare: Preparation, work: Work) -> Work:
    if (library := _imported(module)) is None:
        return work
    calls, first_peer = WeakIdKeyDictionary(), next(iter(work.peers.values()))

    def inputs() -> list[Tensor]:
        made = work.inputs()
        with _compiling:
            calls[made[0]], got = prepare(library, *made)
            expected = first_peer(*made).float()
        error = float(torch.linalg.vector_norm(got - expected) / torch.linalg.vector_norm(expected))
        if not error <= 2 * work.tolerance:
            raise SystemExit(f"{work.name}: {name} differs from the first peer by {error:.2g}")
        return made

    return replace(work, inputs=inputs, peers={**work.peers, name: lambda *given: calls[given[0]](*given)})


def _grouped(deep_gemm: ModuleType, x: Tensor, w: Tensor, ends: Tensor) -> tuple[Call, Tensor]:
    """Each group is padded to whole tiles of rows, and each row names its group, or -1."""
    tile, sizes = deep_gemm.get_mk_alignment_for_contiguous_layout(), ends.diff(prepend=ends.new_zeros(1)).tolist()
    listed = [each for group, size in enumerate(sizes) for each in [group] * size + [-1] * (-size % tile)]
    groups = torch.tensor(listed, dtype=torch.int32, device=x.device)
    padded = x.new_zeros(len(groups), x.shape[1])
    padded[groups >= 0] = x

    def call(_: Tensor, w: Tensor, *rest: Tensor) -> Tensor:
        out = padded.new_empty(len(padded), w.shape[-1])
        deep_gemm.m_grouped_bf16_gemm_nt_contiguous(padded, w.mT, out, groups)
        return out

    deep_gemm.set_pdl(True)
    return call, call(x, w)[groups >= 0]


def _scaled(deep_gemm: ModuleType, *inputs: Tensor) -> tuple[Call, Tensor]:
    def call(a: Tensor, b: Tensor, sa: Tensor, sb: Tensor) -> Tensor:
        out = a.new_empty(len(a), b.shape[1], dtype=BF16)
        deep_gemm.fp8_gemm_nt((a, sa), (b.T, sb.T), out, compiled_dims="nk")
        return out

    deep_gemm.set_pdl(True)
    return call, call(*inputs)


def _quantized(humming: ModuleType, x: Tensor, w: Tensor, packed: Tensor, scales: Tensor) -> tuple[Call, Tensor]:
    k, n = w.shape
    config: dict[str, Any] = {"dtype": f"uint{8 * packed.shape[1] // k}", "group_size": k // len(scales)}
    layer = humming.HummingLayer(shape_n=n, shape_k=k, weight_config=config, torch_dtype=x.dtype).to(x.device)
    layer.load_from_tensors({"weight": packed.view(torch.int32), "weight_scale": scales.T})
    layer.transform()
    return lambda x, *_: layer(x), layer(x)


with_deep_gemm_grouped = functools.partial(_with_peer, "DeepGEMM", "deep_gemm", _grouped)
with_deep_gemm_scaled = functools.partial(_with_peer, "DeepGEMM", "deep_gemm", _scaled)
with_humming = functools.partial(_with_peer, "Humming", "humming.layer", _quantized)
