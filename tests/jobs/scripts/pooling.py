"""Gradients of pooling: those that Simmer serves, and those that it must leave to stock."""

import torch
import torch.nn.functional as F
from common import DEVICE
from exactness import report_calls

torch.manual_seed(0)
x = torch.randn(4, 16, 30, 32, device=DEVICE).bfloat16()
last = x.contiguous(memory_format=torch.channels_last)


def gradient(pool, images, *arguments, **keywords):
    def call():
        leaf = images.detach().requires_grad_()
        pooled = pool(leaf, *arguments, **keywords)
        return torch.autograd.grad(pooled, leaf, torch.randn_like(pooled))[0]

    return call


SERVED = {
    "max": gradient(F.max_pool2d, x, 3, 2, 1),
    "max, channels last": gradient(F.max_pool2d, last, 2),
    "max, oblong": gradient(F.max_pool2d, x.float(), (3, 2), (2, 1), ceil_mode=True),
    "average": gradient(F.avg_pool2d, x, 3, 1, 1, count_include_pad=False),
    "average, channels last": gradient(F.avg_pool2d, last, 2),
}
PASSED_ON = {
    "dilated": gradient(F.max_pool2d, x, 3, dilation=2),
    "one image": gradient(F.max_pool2d, x[0], 2),
    "padded average, channels last": gradient(F.avg_pool2d, last, 3, 1, 1),
    "divisor": gradient(F.avg_pool2d, x, 2, divisor_override=3),
    "large window": gradient(F.avg_pool2d, x, 15),
    "bad sizes": lambda: torch.ops.aten.avg_pool2d_backward(x, x, [2], [], [0], False, True, None),
}
report_calls(SERVED, PASSED_ON)
