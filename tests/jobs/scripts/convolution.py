"""Prints a digest of what convolutions return or raise. Small integers keep results exact."""

import hashlib

import torch
import torch.nn.functional as F
from common import DEVICE, report

torch.manual_seed(0)


def integers(*sizes, layout):
    values = torch.randint(-1, 2, sizes).to(DEVICE, torch.float16)
    return values.to(memory_format=layout) if len(sizes) == 4 else values


def digest(tensor):
    values = hashlib.sha256(tensor.detach().double().add(0).cpu().contiguous().numpy()).hexdigest()
    return f"{tensor.dtype} {tensor.shape} {tensor.stride()} {values}"


def outcome(layout, channels, weight_sizes, function=F.conv2d, **window):
    filters = weight_sizes[1 if "transpose" in function.__name__ else 0]
    sizes = (2, channels, *(12, 10, 6)[: len(weight_sizes) - 2]), weight_sizes, (filters,)
    leaves = [integers(*one, layout=layout).requires_grad_() for one in sizes]
    try:
        result = function(*leaves, **window).add_(1)
    except RuntimeError as error:
        return str(error).splitlines()[0]
    gradients = torch.autograd.grad(result, leaves, integers(*result.shape, layout=layout))
    return [digest(tensor) for tensor in (result, *gradients)]


def outcomes(layout):
    return [
        outcome(layout, 20, (12, 20, 1, 1)),
        outcome(layout, 3, (16, 3, 4, 2), stride=(4, 3)),
        outcome(layout, 5, (7, 5, 3, 2), padding=(1, 0), dilation=(1, 2)),
        outcome(layout, 16, (16, 1, 3, 3), padding=1, groups=16),
        outcome(layout, 16, (32, 1, 3, 3), groups=16),
        outcome(layout, 6, (6, 6, 2, 2), F.conv_transpose2d, stride=2),
        outcome(layout, 6, (6, 9, 3, 3), F.conv_transpose2d, stride=2, output_padding=(1, 0)),
        outcome(layout, 6, (6, 9, 3, 3), F.conv_transpose2d, output_padding=1),
        outcome(layout, 1, (8, 1, 3), F.conv1d, stride=3),
        outcome(layout, 16, (16, 1, 4), F.conv1d, padding=3, groups=16),
        outcome(layout, 8, (8, 5, 2), F.conv_transpose1d, stride=2),
        outcome(layout, 3, (8, 3, 2, 2, 3), F.conv3d, stride=(2, 3, 3)),
        outcome(layout, 6, (6, 5, 1, 1)),
        outcome(layout, 6, (6, 6, 13, 1)),
        outcome(layout, 6, (6, 6, 1, 1), stride=0),
    ]


report(outcomes=outcomes(torch.contiguous_format) + outcomes(torch.channels_last))
