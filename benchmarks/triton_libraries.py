"""Three libraries' Triton kernels under `ks.triton.take_over()`.

    pip install --no-deps fla-core==0.6.2 liger-kernel==0.8.7 torchao==0.18.0 einops

It counts the autotuned functions that kernsmith takes, which needs no GPU. With a GPU, it also runs some layers forward
and backward, with and without the takeover.
"""

import argparse
import ast
import collections
import contextlib
import fcntl
import functools
import importlib
import importlib.util
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from harness import in_fresh_process, report, run

import kernsmith as ks
from kernsmith.triton import summary
from kernsmith.triton.autotuner import reason_for
from kernsmith.triton.configs import Configs
from kernsmith.triton.function import TritonFunction
from kernsmith.triton.kernel import TritonSpec
from kernsmith.triton.takeover import tuner_for

LIBRARIES = ("fla", "liger_kernel", "torchao")
CALLERS = ("theirs", "ours", "again")
BATCH, STEPS, HEADS, WIDTH = 2, 1024, 4, 128
#: The most that an output may differ by, as a share of its norm. Other tiles round bfloat16 in another order.
TOLERANCE = 0.02


def written_sites() -> Iterator[tuple[str, str, range]]:
    """Yields the module, the file and the lines of each function with a decorator whose name ends in `autotune`."""
    for library in LIBRARIES:
        (root,) = map(Path, importlib.util.find_spec(library).submodule_search_locations)
        for path in sorted(root.rglob("*.py")):
            module = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
            for node in ast.walk(ast.parse(text) if "autotune(" in (text := path.read_text()) else ast.Pass()):
                calls = [each for each in getattr(node, "decorator_list", ()) if isinstance(each, ast.Call)]
                if any(ast.unparse(each.func).endswith("autotune") for each in calls):
                    yield module, str(path), range(node.decorator_list[0].lineno, node.lineno + 1)


@contextlib.contextmanager
def as_if_on_a_gpu() -> Iterator[None]:
    """Libraries define some kernels only if they see a GPU that is new enough. Nothing is launched here."""
    import torch._dynamo  # which must see the machine as it is
    import torch.utils._triton
    import triton

    importlib.import_module("torchao")
    properties = mock.Mock(major=10, minor=0, multi_processor_count=132, total_memory=80 << 30, warp_size=32)
    answers = {"is_available": True, "current_device": 0, "device_count": 1, "get_device_name": "NVIDIA B200"}
    answers |= {"get_device_capability": (10, 0), "get_device_properties": properties}
    driver = mock.Mock(**{"get_current_target.return_value": triton.backends.compiler.GPUTarget("cuda", 100, 32)})
    driver.utils.get_device_properties.return_value = {"max_shared_mem": 232448, "multiprocessor_count": 132}
    with contextlib.ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, return_value=answer))
        stack.enter_context(mock.patch.object(torch.version, "cuda", "13.0"))
        stack.enter_context(mock.patch.object(torch.utils._triton, "has_triton", return_value=True))
        stack.enter_context(mock.patch.object(type(triton.runtime.driver), "active", driver))
        yield


def refusal_of(autotuner: Any) -> str:
    """Returns why a function would be left to Triton whatever its arguments, or ""."""
    if isinstance(found := tuner_for(autotuner), summary.Site):
        return found.refusal
    try:
        function = TritonFunction(autotuner.fn)
        spec = TritonSpec(function, 1, Configs(autotuner.configs).space, {})
        spec.fingerprint(next(iter(spec.space)))  # which reads the function and all that it names
    except Exception as error:
        return reason_for(error)
    return ""


def count_sites() -> dict[str, list[str]]:
    """Returns the sites by what became of them: "" for those taken."""
    ks.triton.take_over()
    import triton

    made, initialise = [], triton.runtime.Autotuner.__init__
    triton.runtime.Autotuner.__init__ = lambda self, *args, **more: initialise(self, *args, **more) or made.append(self)
    written, failures, outcomes = list(written_sites()), {}, collections.defaultdict(list)
    with contextlib.nullcontext() if torch.cuda.is_available() else as_if_on_a_gpu():
        for module in dict.fromkeys(module for module, _, _ in written):
            if module.startswith("torchao") and module in sys.modules:  # it may have seen no GPU
                del sys.modules[module]
            try:
                with contextlib.redirect_stdout(sys.stderr):
                    importlib.import_module(module)
            except Exception as error:
                failures[module] = f"not imported: {reason_for(error):.90}"
    for module, path, lines in written:
        codes = ((each, each.base_fn.__code__) for each in made)
        own = next((each for each, code in codes if code.co_filename == path and code.co_firstlineno in lines), None)
        outcome = refusal_of(own) if own else failures.get(module, "not defined by importing its module")
        outcomes[outcome].append(f"{module}:{lines[0]}")
    summary.sites.clear()
    return outcomes


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def attention_inputs() -> list[torch.Tensor]:
    q, k, v = normal(3, BATCH, STEPS, HEADS, WIDTH)
    return [q, torch.nn.functional.normalize(k, dim=-1), v]


#: Each layer's function, and what makes its inputs.
LAYERS: dict[str, Callable[[], list[torch.Tensor]]] = {
    "fla.ops.retention.chunk_retention": attention_inputs,
    "fla.modules.norm.l2norm.l2norm": lambda: [normal(8192, WIDTH)],
    "fla.modules.norm.layernorm.layer_norm": lambda: [normal(8192, 1024), normal(1024), normal(1024)],
    "fla.modules.activations.swiglu": lambda: [normal(8192, 1024), normal(8192, 1024)],
    "fla.modules.token_shift.token_shift": lambda: [normal(BATCH, STEPS, 1024)],
    "fla.modules.causal_conv1d.causal_conv1d": lambda: [normal(BATCH, STEPS, 1024), normal(1024, 4)],
    "liger_kernel.transformers.functional.liger_dyt": lambda: [normal(8192, 1024), normal(1), *normal(2, 1024)],
}


def first_call(layer: str, who: str, directory: str) -> tuple[float, int, int]:
    """Returns the seconds of a layer's first forward and backward, its tuning runs, and its kernels left to Triton.

    It waits until it has the machine, which Triton's own calls share if they were started together.
    """
    if who != "theirs":
        ks.triton.take_over()
    module, _, name = layer.rpartition(".")
    function = getattr(importlib.import_module(module), name)
    torch.manual_seed(0)
    inputs = [each.detach().requires_grad_() for each in LAYERS[layer]()]
    torch.cuda.synchronize()
    with Path(directory, "turn").open("a") as turn:
        fcntl.flock(turn, fcntl.LOCK_SH if who == "theirs" else fcntl.LOCK_EX)
        start = time.perf_counter()
        output = function(*inputs)
        output = output[0] if isinstance(output, tuple) else output
        gradients = torch.autograd.grad(output, inputs, torch.randn_like(output))
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    torch.save([each.detach().float().cpu() for each in (output, *gradients)], f"{directory}/{layer}.{who}.pt")
    return seconds, sum(site.tunings for site in summary.sites), sum(bool(site.refusal) for site in summary.sites)


def compare(layers: Sequence[str], directory: str, jobs: int) -> None:
    def call(who: str, layer: str) -> Any:
        caches = f"{directory}/{layer}.{who == 'theirs'}"
        cold = {"KERNSMITH_CACHE_DIR": f"{caches}/k", "TRITON_CACHE_DIR": f"{caches}/t", "CUDA_CACHE_DISABLE": "1"}
        found = in_fresh_process(first_call, layer, who, directory, **cold)
        print(f"{layer}, {who}: {found[0]:.1f} s", file=sys.stderr)
        return found

    with ThreadPoolExecutor(jobs) as threads:
        calls = [list(threads.map(functools.partial(call, who), layers)) for who in CALLERS]
    for layer, (peer_s, *_), (seconds, tunings, left), (again_s, tunings_again, _) in zip(layers, *calls, strict=True):
        theirs, *ours = (torch.load(f"{directory}/{layer}.{who}.pt") for who in CALLERS)
        pairs = zip(itertools.chain(*ours), theirs * 2, strict=True)
        error = float(torch.stack([(got - wanted).norm() / wanted.norm() for got, wanted in pairs]).max())
        print(f"{layer}: {tunings} tuning runs, {left} kernels left to Triton")
        report("  largest difference in the output or a gradient", f"{error:.1e}", str(TOLERANCE), error <= TOLERANCE)
        figure = f"{peer_s:.1f} s, {seconds:.1f} s: {peer_s / seconds:.1f}×"
        report("  first call from cold caches, Triton's and ours", figure, "3×", peer_s >= 3 * seconds)
        figure = f"{again_s:.1f} s, {tunings_again} tuning runs"
        report("  a second process", figure, "none", not tunings_again + left)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("layers", nargs="*", default=[*LAYERS], metavar="LAYER")
    parser.add_argument("--jobs", type=int, default=1, help="how many of Triton's calls run at once, which slows each")
    options = parser.parse_args()
    outcomes = in_fresh_process(count_sites)
    taken, total = len(outcomes.pop("", ())), sum(1 for _ in written_sites())
    report("sites taken", f"{taken} of {total}, {taken / total:.1%}", "98%", taken >= 0.98 * total)
    for outcome, sites in outcomes.items():
        print(f"  {len(sites)} {outcome}: {', '.join(sites)}")
    if torch.cuda.is_available():
        with tempfile.TemporaryDirectory() as directory:
            compare(options.layers, directory, options.jobs)


if __name__ == "__main__":
    run(main, globals())
