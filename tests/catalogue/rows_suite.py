"""The norms and activations against their formulas, and against C++'s."""

import math
import shutil
from pathlib import Path

import pytest
import torch
from comparing import DEVICE, arguments, assert_same, with_gradients

from simmer import ops


def scaled(x, weight, bias):
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def rms(x, eps):
    return x / ((x * x).mean(-1, keepdim=True) + eps).sqrt()


def standardised(x, eps):
    return rms(x - x.mean(-1, keepdim=True), eps)


def logistic(x):
    return 1 / (1 + (-x).exp())


def gated(norm):
    return lambda x, g, weight, bias, activation, eps: (
        scaled(norm(x, eps), weight, bias) * logistic(g) * (g if activation == "swish" else 1)
    )


def linear(norm):
    return lambda x, weight, bias, matrix, offset, eps: scaled(
        scaled(norm(x, eps), weight, bias) @ matrix.T, None, offset
    )


def swish_linear(norm):
    return lambda x, g, weight, bias, matrix, offset, eps: scaled(
        gated(norm)(x, g, weight, bias, "swish", eps) @ matrix.T, None, offset
    )


def group_norm(x, weight, bias, groups, eps):
    normed = standardised(x.reshape(len(x), groups, -1), eps).view(x.shape)
    return scaled(normed.movedim(1, -1), weight, bias).movedim(-1, 1)


def group_norm_linear(x, weight, bias, matrix, offset, groups, eps):
    def norm(x, eps):
        return standardised(x.unflatten(-1, (groups, -1)), eps).flatten(-2)

    return linear(norm)(x, weight, bias, matrix, offset, eps)


def sparsemax(x, dim):
    """Michelot's projection: drop what falls below zero, until nothing does."""
    kept = torch.ones_like(x)
    for _ in range(x.shape[dim]):
        threshold = ((x * kept).sum(dim, keepdim=True) - 1) / kept.sum(dim, keepdim=True)
        kept = kept * (x > threshold)
    return (x - threshold) * kept


def gelu(x, approximate):
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    return x * (1 + (inner.tanh() if approximate == "tanh" else (x / math.sqrt(2)).erf())) / 2


IN_BOTH_LANGUAGES = {
    "layer_norm": lambda x, weight, bias, eps: scaled(standardised(x, eps), weight, bias),
    "group_norm": group_norm,
    "layer_norm_gated": gated(standardised),
    "rms_norm_gated": gated(rms),
    "dyt": lambda x, alpha, gamma, beta: scaled((alpha * x).tanh(), gamma, beta),
    "poly_norm": lambda x, w, b, eps: sum(w[n] * rms(x ** (3 - n), eps) for n in range(3)) + b,
    "l2_norm": lambda x, eps: x / (x.norm(dim=-1, keepdim=True) ** 2 + eps).sqrt(),
    "softmax": lambda x, dim: x.exp() / x.exp().sum(dim, keepdim=True),
    "sparsemax": sparsemax,
    "gelu": gelu,
    "sigmoid": logistic,
    "swish": lambda x: x * logistic(x),
    "log_sigmoid": lambda x, temperature: logistic(x).log() / temperature,
    "sqrelu": lambda x: x * x * (x > 0),
}
FORMULAS = IN_BOTH_LANGUAGES | {
    "layer_norm_linear": linear(standardised),
    "rms_norm_linear": linear(rms),
    "group_norm_linear": group_norm_linear,
    "layer_norm_swish_linear": swish_linear(standardised),
    "rms_norm_swish_linear": swish_linear(rms),
}


@pytest.fixture(scope="module")
def cpp_ops():
    torch.ops.load_library(Path(shutil.which("simmer")).resolve().parents[1] / "lib/libcpp_ops.so")
    return torch.ops.cpp_ops


@pytest.mark.parametrize("name", FORMULAS)
def test_the_formula(name):
    op = getattr(ops, name)
    for case in range(len(op.cases)):
        assert_same(op, FORMULAS[name], case)


@pytest.mark.parametrize("name", IN_BOTH_LANGUAGES)
def test_cpp_gives_the_same_bits(cpp_ops, name):
    op = getattr(ops, name)
    for case in range(len(op.cases)):
        for dtype, other in [("f32", "f32"), ("bf16", "bf16"), ("bf16", "f32")]:
            values = arguments(op, case, dtype)[:1] + arguments(op, case, other)[1:]
            found, expected = (with_gradients(f, values) for f in (getattr(cpp_ops, name), op))
            torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", IN_BOTH_LANGUAGES)
def test_cpp_names_bad_arguments(cpp_ops, name):
    op = getattr(ops, name)
    good = op.contract.named(arguments(op, 0, "f32"))
    bad = {"eps": -1.0, "dim": 9, "num_groups": 3, "temperature": 0.0, "x": good["x"].long()}
    for key, value in good.items():
        wrong = bad.get(key, value[None] if torch.is_tensor(value) else "other")
        with pytest.raises((TypeError, ValueError), match=f"simmer::{name}: expected {key} to "):
            getattr(cpp_ops, name)(*map((good | {key: wrong}).get, op.contract.names))


@pytest.mark.parametrize("temperature", [1, 16])
def test_log_sigmoid_at_zero_and_far_from_it(temperature):
    x = torch.tensor([-math.inf, -200, 0, 200, math.inf], device=DEVICE, requires_grad=True)
    result = ops.log_sigmoid(x, temperature) * temperature
    assert result.tolist() == pytest.approx([-math.inf, -200, -math.log(2), 0, 0])
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == pytest.approx([1, 1, 0.5, 0, 0])


def test_sparsemax_with_masks_offsets_and_nan():
    rows = [[0.5, -math.inf, 0], [1e9, 1e9, 0], [math.nan, 0, 1]]
    result = ops.sparsemax(torch.tensor(rows, device=DEVICE))
    assert result[:2].tolist() == [[0.75, 0, 0.25], [0.5, 0.5, 0]]
    assert result[2].isnan().all()


@pytest.mark.parametrize("name", ["l2_norm", "poly_norm", "rms_norm_gated", "layer_norm_gated"])
def test_large_values_do_not_overflow_in_fp16(name):
    op = getattr(ops, name)
    x, *rest = arguments(op, "n=512", "f16")
    assert op(x * 1000, *rest).isfinite().all()


def test_a_call_that_has_passed_does_not_vouch_for_another():
    x, g = torch.ones(2, 2, 8, device=DEVICE)
    ops.rms_norm_gated(x, g)
    message = r"simmer::rms_norm_gated: expected g to have the sizes \[2, 8\], but got \[1, 8\]"
    with pytest.raises(ValueError, match=message):
        ops.rms_norm_gated(x, g[:1])
    with pytest.raises(ValueError, match="expected eps to be at least zero, but got eps=nan"):
        ops.rms_norm_gated(x, g, eps=math.nan)
    with pytest.raises(ValueError, match="num_groups"):
        ops.group_norm(x, num_groups=3)


def test_torchs_ops_keep_their_names():
    assert (ops.softmax.name, ops.sigmoid.name, ops.swish.name) == (
        "softmax",
        "ops_sigmoid",
        "swish",
    )
