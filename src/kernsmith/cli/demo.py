"""`kernsmith demo`."""

from typing import Annotated

import typer

from kernsmith.backends import find_device, survey
from kernsmith.backends.contract import DeviceInfo
from kernsmith.errors import DeviceError, UsageError

_BACKENDS = ("cuda", "opencl")


def demo(
    backend: Annotated[str | None, typer.Option(help="cuda or opencl; by default the best present.")] = None,
    device: Annotated[str | None, typer.Option(help="Its number, or part of its name.")] = None,
    budget: Annotated[int | None, typer.Option(help="Configurations to try: 128 on a GPU, 20 on a CPU.")] = None,
) -> None:
    """Tune a 15×15 convolution on the best device, and compare the winner with the naive kernel."""
    import kernsmith as ks
    from kernsmith.demo import convolution
    from kernsmith.tuning.units import duration
    from kernsmith.values import show

    chosen = _choose(backend, device)
    on_cpu = chosen.kind == "cpu"
    size, space = (512, convolution.CPU_SPACE) if on_cpu else (4096, convolution.GPU_SPACE)
    problem = convolution.make(chosen.backend, size, space)
    expect = {"out": problem.expected}
    print(
        f"A {convolution.FILTER}×{convolution.FILTER} convolution of a {size}×{size} image, with {chosen.backend}",
        flush=True,
    )
    best = ks.tune(
        problem.kernel,
        problem.args,
        expect=expect,
        metrics=convolution.METRICS,
        budget=(20 if on_cpu else 128) if budget is None else budget,
        device=chosen.index,
    ).best
    plain = problem.kernel._over(ks.Space(convolution.NAIVE))
    naive = ks.tune(plain, problem.args, expect=expect, device=chosen.index, quiet=True).best
    assert best.time
    assert naive.time
    print(f"\nnaive  {duration(naive.time):>9}  {show(naive.config)}")
    print(f"tuned  {duration(best.time):>9}  {show(best.config)}")
    print(f"The tuned kernel is {naive.time / best.time:.1f}× as fast as the naive one; both are verified.")


def _choose(backend: str | None, device: str | None) -> DeviceInfo:
    if backend is None:
        found = survey()
        backend = next((name for name in _BACKENDS if isinstance(found[name], list)), None)
        if backend is None:
            raise DeviceError("the demo needs a device:" + "".join(f"\n  {name}: {found[name]}" for name in _BACKENDS))
    if backend not in _BACKENDS:
        raise UsageError(f"the demo runs on {' or '.join(_BACKENDS)}, not {backend}")
    return find_device(backend, device)
