"""Nearest upsampling: the calls that Simmer serves, and those that it must leave to stock."""

import torch
import torch.nn.functional as F
from common import DEVICE
from exactness import report_calls

torch.manual_seed(0)
x = torch.randn(4, 16, 30, 32, device=DEVICE).bfloat16()
last = x.contiguous(memory_format=torch.channels_last)
aten = torch.ops.aten


def gradient(images, **size):
    def call():
        leaf = images.detach().requires_grad_()
        resized = F.interpolate(leaf, **size)
        joined = torch.cat([resized, resized.detach()], 1)
        return torch.autograd.grad(joined, leaf, torch.randn_like(joined))[0]

    return call


SERVED = {
    "doubled": lambda: F.interpolate(x, scale_factor=2),
    "channels last": lambda: F.interpolate(last, scale_factor=(1.7, 0.4)),
    "strided": lambda: F.interpolate(x[:, :, ::2], size=(41, 32)),
    "gradient": gradient(x, scale_factor=2.3),
    "gradient, channels last": gradient(last.float(), size=(77, 13)),
}
PASSED_ON = {
    "same size": lambda: F.interpolate(x, scale_factor=1),
    "integers": lambda: F.interpolate(x.to(torch.uint8), scale_factor=2),
    "no pixels": lambda: aten.upsample_nearest2d(x, [0, 8]),
    "bad sizes": lambda: aten.upsample_nearest2d_backward(x, [30, 32], [4, 8, 15, 16]),
}
report_calls(SERVED, PASSED_ON)
