"""A new op with a Triton kernel. Without a GPU, Triton's interpreter runs the kernel, slowly.

tools/dev exec python examples/triton_op.py
tools/dev exec simmer try gated_square examples/triton_op.py
"""

# Triton has no type annotations, and its kernels take none.
# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator"

import os
from typing import Any

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it is imported

import triton
import triton.language as tl

import simmer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BLOCK = 2048 if DEVICE == "cuda" else 32768


@simmer.op(example="[m,n] [m,n]")
def gated_square(x: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    return torch.relu(x).square() * gate


@triton.jit
def forward_kernel(x, gate, out, count, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    inside = at < count
    positive = tl.maximum(tl.load(x + at, inside).to(tl.float32), 0, tl.PropagateNan.ALL)
    tl.store(out + at, positive * positive * tl.load(gate + at, inside).to(tl.float32), inside)


@triton.jit
def backward_kernel(grad, x, gate, dx, dgate, count, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    inside = at < count
    positive = tl.maximum(tl.load(x + at, inside).to(tl.float32), 0, tl.PropagateNan.ALL)
    scaled = positive * tl.load(grad + at, inside).to(tl.float32)
    tl.store(dx + at, 2 * scaled * tl.load(gate + at, inside).to(tl.float32), inside)
    tl.store(dgate + at, scaled * positive, inside)


def launch(kernel: Any, *tensors: torch.Tensor) -> None:
    count = tensors[0].numel()
    kernel[(triton.cdiv(count, BLOCK),)](*tensors, count, BLOCK)


class GatedSquare(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x, gate)
        out = torch.empty_like(x)
        launch(forward_kernel, x, gate, out)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, gate = ctx.saved_tensors
        dx, dgate = torch.empty_like(x), torch.empty_like(gate)
        launch(backward_kernel, grads[0], x, gate, dx, dgate)
        return dx, dgate


def fits(x: torch.Tensor, gate: torch.Tensor) -> bool:
    alike = x.shape == gate.shape and x.dtype == gate.dtype
    # The interpreter truncates to bf16 where a GPU rounds.
    rounds = DEVICE == "cuda" or x.dtype != torch.bfloat16
    return (
        alike
        and rounds
        and x.is_contiguous()
        and gate.is_contiguous()
        and x.numel() < 2**31 - BLOCK
    )


@simmer.implementation(gated_square, name="triton", device=DEVICE, supports=fits)
def with_triton(x: torch.Tensor, gate: torch.Tensor) -> Any:
    return GatedSquare.apply(x, gate)


def main() -> None:
    shape = (8192, 4096) if DEVICE == "cuda" else (64, 500)
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
    x, gate = (torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True) for _ in range(2))
    for outcome in simmer.benchmark(gated_square, x, gate):
        print(
            f"{outcome.implementation}: {outcome.verdict}, {outcome.device_us:.0f} us",
            outcome.reason,
        )

    # A job just calls the op. Simmer tunes it in the background, or here at once.
    gated_square(x, gate).sum().backward()
    simmer.wait_until_idle()
    print("cases tuned:", simmer.stats()["cases_tuned"])


if __name__ == "__main__":
    main()
