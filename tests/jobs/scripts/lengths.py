"""Attention on a new length each step, until Simmer has left cuDNN and its plans."""

import itertools

import torch
import torch.nn.functional as F
from common import DEVICE, repeat, report

lengths = itertools.count(300)
backends = []


def step():
    operand = torch.randn(4, 8, next(lengths), 64, device=DEVICE, dtype=torch.bfloat16)
    operand.requires_grad_()
    result = F.scaled_dot_product_attention(operand, operand, operand, is_causal=True)
    backends.append(result.grad_fn.name())
    result.float().square().sum().backward()


repeat(step, until=lambda _: "Cudnn" not in backends[-1])
report(first=backends[0], last=backends[-1])
