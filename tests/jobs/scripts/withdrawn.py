"""A winner that runs out of memory once, while checkpointed passes that used it are in flight.

Each of eight ops fails at another call. The winner saves other tensors than its reference.
"""

import threading
import time

import torch
from common import DEVICE, report
from torch.utils.checkpoint import checkpoint

import simmer


def reference(x: torch.Tensor) -> torch.Tensor:
    time.sleep(0.03)  # so that it loses its trial on a busy host too
    return (x * x).sin()


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return (x * x).sin()

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return gradient * (x * x).cos() * x * 2


def run(failing_call):
    """Two passes of two regions, each of which calls the op twice."""
    op = simmer.op(name=f"op_{failing_call}")(reference)
    calls = []

    @simmer.implementation(op, name="fused")
    def fused(x):
        if threading.current_thread() is threading.main_thread():
            calls.append(True)
            if len(calls) == failing_call:
                raise torch.OutOfMemoryError("no room")
        return Fused.apply(x)

    def gradient_with(function):
        def region(x):
            return checkpoint(lambda x: function(function(x)).exp(), x, use_reentrant=False)

        x = torch.linspace(0, 1, 4096, device=DEVICE).requires_grad_()
        for loss in [region(region(x)).sum() for _ in range(2)]:
            loss.backward()
        return x.grad

    op(torch.ones(4096, device=DEVICE, requires_grad=True))
    simmer.wait_until_idle()
    torch.mm(*torch.ones(2, 8, 8, device=DEVICE))  # a call outside a checkpoint takes up the winner
    found = gradient_with(op)
    assert len(calls) >= failing_call
    torch.testing.assert_close(found, gradient_with(lambda x: (x * x).sin()), rtol=1e-4, atol=1e-3)


for call in range(1, 9):
    run(call)
report()
