"""The chunked references against their recurrences, step by step. test_fused.py runs this."""

import os
import sys

import pytest
import torch
from torch.nn import functional

import simmer
from simmer import ops

DEVICE = os.environ["SIMMER_DEVICES"]


def arguments(op, steps, keys=6, values=5, dtype=torch.float64, decay=0.1):
    torch.manual_seed(0)
    q, k = torch.randn(2, 2, steps, 3, keys)
    tensors = [q, functional.normalize(k, dim=-1), torch.randn(2, steps, 3, values)]
    if op == "gla":
        tensors += [-decay * torch.rand_like(q)]
    else:
        tensors += [-decay * torch.rand(2, steps, 3), torch.rand(2, steps, 3)]
    return [x.to(DEVICE, dtype).requires_grad_() for x in tensors]


def step_by_step(q, k, v, g, beta=None, *, state, scale):
    outputs = []
    for t in range(q.shape[1]):
        key, value = k[:, t, :, :, None], v[:, t, :, None, :]
        if beta is None:
            state = g[:, t, :, :, None].exp() * state + key * value
        else:
            state = g[:, t, :, None, None].exp() * state
            state = state + beta[:, t, :, None, None] * key * (value - key.mT @ state)
        outputs.append(scale * (q[:, t, :, :, None] * state).sum(-2))
    return torch.stack(outputs, 1), state


def with_gradients(results, leaves):
    return [*results, *torch.autograd.grad(sum(x.sin().sum() for x in results), leaves)]


each_op = pytest.mark.parametrize("op", ["gla", "gated_delta_rule"])


@each_op
@pytest.mark.parametrize(("steps", "decay"), [(1, 0.1), (135, 0.1), (70, 200)])
def test_the_recurrence(op, steps, decay):
    inputs = arguments(op, steps, decay=decay)
    state = torch.randn(2, 3, 6, 5, dtype=torch.float64, device=DEVICE, requires_grad=True)
    found, expected = (
        with_gradients(function(*inputs, state=state, scale=0.7), [*inputs, state])
        for function in (getattr(ops, op), step_by_step)
    )
    torch.testing.assert_close(found, expected)


@each_op
def test_the_defaults_and_16_bit_data(op):
    inputs = arguments(op, 70, dtype=torch.bfloat16)
    output, state = getattr(ops, op)(*inputs)
    assert (output.dtype, state.dtype) == (torch.bfloat16, torch.float32)
    assert output.is_contiguous()
    zeros = torch.zeros_like(state, dtype=torch.float64)
    expected, _ = step_by_step(*(x.double() for x in inputs), state=zeros, scale=6**-0.5)
    assert (output - expected).norm() < 0.01 * expected.norm()


@each_op
def test_bad_arguments_are_named(op):
    q, k, v, g, *rest = arguments(op, 4)
    with pytest.raises(ValueError, match=rf"simmer::{op}: expected g to have the sizes \[2, 4, 3"):
        getattr(ops, op)(q, k, v, g[:1], *rest)
    with pytest.raises(ValueError, match=r"expected q to have the sizes \[b, t, h, dk\]"):
        getattr(ops, op)(q[0], k, v, g, *rest)


@pytest.mark.skipif(torch.version.cuda is None, reason="the backends need a torch with CUDA")
def test_backends_are_listed_without_being_imported():
    listed = {(each.op, each.name) for each in simmer.implementations()}
    assert {("gla", "fla"), ("gated_delta_rule", "fla"), ("swiglu", "liger")} <= listed
    assert not {"fla", "liger_kernel"} & set(sys.modules)
