"""Other packages' kernels under the tuner's validation. test_fused.py runs this."""

import os

import pytest
import torch

import simmer
from simmer import ops
from simmer._bench.tiles import skip_tritons_tuning

DEVICE = os.environ["SIMMER_DEVICES"]
DTYPE = torch.bfloat16

skip_tritons_tuning()  # or validating flash-linear-attention's kernels takes minutes


def failures(backend, function, *inputs):
    """By op, for each that the backend claimed."""

    def step():
        results = function(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        torch.autograd.backward(results, [torch.randn_like(x) for x in results])

    outcomes = simmer.validate(step)
    return {each.op: each.reason for each in outcomes if each.implementation == backend}


def data(*sizes):
    return torch.randn(sizes, device=DEVICE, dtype=DTYPE, requires_grad=True)


@pytest.mark.parametrize("op", ["swiglu", "geglu", "add_rms_norm", "rms_norm"])
def test_liger(op):
    x, other, row = data(5, 1000), data(5, 1000), data(1000)
    rest = {"swiglu": [other], "geglu": [other, "tanh"], "add_rms_norm": [other, row]}
    found = failures("liger", getattr(ops, op), x, *rest.get(op, [row]))
    assert found == {op: "", f"{op}_backward": ""}
