"""Trains a small MLP in PyTorch through fused products, eager and compiled, beside PyTorch's own. Needs PyTorch.

On a GPU it trains in bfloat16. Without one it trains a much smaller model in float32, through OpenCL.
"""

import time
from collections.abc import Callable, Iterator

import torch
from torch.nn import functional

import kernsmith as ks

on_gpu = torch.cuda.is_available()
device, dtype = ("cuda", torch.bfloat16) if on_gpu else ("cpu", torch.float32)
rows, width, hidden = (16384, 2048, 8192) if on_gpu else (128, 64, 64)
STEPS, WARM_UP = 30, 5


def ours(x: torch.Tensor, up: torch.Tensor, bias: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    inner = ks.ops.matmul(x, up.T, epilogue=lambda acc, bias: ks.ops.silu(acc + bias), operands=[bias])
    return ks.ops.matmul(inner, down.T, epilogue=lambda acc, residual: acc + residual, operands=[x])


def pytorchs(x: torch.Tensor, up: torch.Tensor, bias: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    return functional.linear(functional.silu(functional.linear(x, up, bias)), down) + x


def steps(model: Callable[..., torch.Tensor]) -> Iterator[tuple[float, float]]:
    """Trains a model, and yields each step's loss and time."""
    torch.manual_seed(0)
    x = torch.randn(rows, width, device=device).to(dtype)
    target = torch.tanh(x.roll(1, 1))
    shapes = (hidden, width), (hidden,), (width, hidden)
    weights = [(torch.randn(shape, device=device) / shape[-1] ** 0.5).to(dtype).requires_grad_() for shape in shapes]
    optimizer = torch.optim.SGD(weights, lr=4 * width / hidden)
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = functional.mse_loss(model(x, *weights).float(), target.float())
        loss.backward()
        optimizer.step()
        yield loss.item(), time.perf_counter() - start  # `item` waits for the GPU


models = {
    "PyTorch, eager": pytorchs,
    "PyTorch, compiled": torch.compile(pytorchs, fullgraph=True),
    "kernsmith, eager": ours,
    "kernsmith, compiled": torch.compile(ours, fullgraph=True),
}
# The models take their steps in turn, since a GPU slows down as it warms up.
history = torch.tensor(list(zip(*map(steps, models.values()), strict=True)))
for name, (losses, times) in zip(models, history.permute(1, 2, 0), strict=True):
    torch.testing.assert_close(losses, history[:, 0, 0], rtol=0.02 if on_gpu else 1e-4, atol=0)
    print(f"{name:20} loss {losses[0]:.3f} to {losses[-1]:.3f}, {times[WARM_UP:].median() * 1e3:.2f} ms a step")
