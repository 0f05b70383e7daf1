"""Checks real attention calls against fp64, and prints their layouts and errors."""

import torch
import torch.nn.functional as F
from common import DEVICE, report
from torch.nn.attention import SDPBackend, sdpa_kernel

import simmer

torch.manual_seed(0)
attend = F.scaled_dot_product_attention


def operand(heads=4, tokens=50, width=64, dtype=torch.bfloat16):
    return torch.randn(2, tokens, heads, width, device=DEVICE, dtype=dtype).transpose(1, 2)


def operands(**sizes):
    return [operand(**sizes) for _ in range(3)]


def assert_near(found, truth):
    assert (found - truth).norm() < 0.02 * truth.norm()


def results_of(function, tensors, **arguments):
    leaves = [tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in tensors]
    result = function(*leaves, **arguments)
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    return [result, *torch.autograd.grad(result.float().square().sum(), wanted)]


def layouts(tensors, function=attend, **arguments):
    found = results_of(function, tensors, **arguments)
    wide = [tensor.double() if tensor.is_floating_point() else tensor for tensor in tensors]
    for one, truth in zip(found, results_of(function, wide, **arguments), strict=True):
        assert_near(one, truth)
    return [result.stride() for result in found[:4]]


def changed_in_place(query, key, value):
    query = query.clone()
    result = attend(query, key, value, enable_gqa=True)
    query.add_(1)
    return result.mul_(2)


def penalty(query, key, value):
    result = attend(query, key, value, enable_gqa=True)
    return torch.autograd.grad(result.square().sum(), query, create_graph=True)[0]


def batched_gradients(query, key, value):
    result = attend(query, key, value, enable_gqa=True)
    incoming = torch.stack([result, result.flip(2)]).detach()
    both = torch.autograd.grad(result, query, incoming, retain_graph=True, is_grads_batched=True)
    assert_near(both[0][1], torch.autograd.grad(result, query, incoming[1], retain_graph=True)[0])
    return result


def is_replaced(context):
    before = simmer.stats()["replaced_calls"]
    with context:
        attend(*operands())
    return simmer.stats()["replaced_calls"] > before


def error_of(*tensors, **arguments):
    try:
        attend(*tensors, **arguments)
    except RuntimeError as error:
        return str(error).splitlines()[0]
    raise AssertionError("an invalid call was served")


mask = torch.rand(2, 1, 50, 50, device=DEVICE) > 0.3
mask[0, 0, -1] = False
bias = torch.randn(1, 4, 50, 50, device=DEVICE, dtype=torch.bfloat16)
# Rows that are not dense send stock to the math backend.
grouped = [operand(heads, dtype=torch.half).mT.contiguous().mT for heads in (4, 2, 2)]
query, key, value = operands()
outcomes = [
    layouts(operands(), is_causal=True, scale=0.2),
    layouts([tensor.contiguous() for tensor in operands()]),
    layouts([operand(8), operand(2, 61), operand(2, 61)], enable_gqa=True),
    layouts(operands(width=20)),
    layouts([*operands(), mask | mask.mT]),
    layouts([*operands(), bias]),
    layouts(grouped, changed_in_place),
    bool(attend(query, key, value, mask)[0, :, -1].any()),
    error_of(query, key, value.half()),
    error_of(query, key, value, mask.int()),
    error_of(query, operand(2), operand(2)),
    error_of(query, operand(3), operand(3), enable_gqa=True),
]
layouts(grouped, penalty)
layouts(grouped, batched_gradients)
order = [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
report(
    outcomes=outcomes,
    replaced_in_inference=is_replaced(torch.inference_mode()),
    replaced_against_the_flags=is_replaced(sdpa_kernel(SDPBackend.MATH))
    or is_replaced(sdpa_kernel(order, set_priority=True)),
)
