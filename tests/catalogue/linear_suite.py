"""The products, plain and quantised, against their formulas. test_catalogue.py runs this."""

import pytest
import torch
from comparing import DEVICE, arguments, assert_near, assert_same, torchs_backend, with_gradients
from torch.nn import functional

from simmer import ops


def silu(x):
    return x / (1 + (-x).exp())


def test_embedding_is_a_product_with_one_hot_rows():
    assert_same(ops.embedding, lambda w, i: functional.one_hot(i, len(w)).to(w) @ w)


@pytest.mark.parametrize("width", [1, 2, 128, 512])
def test_hadamard_signs_are_the_parities_of_common_bits(width):
    signs = [[(-1) ** (i & j).bit_count() for j in range(width)] for i in range(width)]
    assert_same(
        ops.hadamard_transform,
        lambda x, scale: scale * x @ x.new_tensor(signs),
        f"n={width} scale=0.3",
    )


def test_autocast_does_not_round_a_hadamard_transform():
    x, _ = arguments(ops.hadamard_transform, dtype="f32")
    with torch.autocast(DEVICE, torch.bfloat16):
        found = ops.hadamard_transform(x)
    assert torch.equal(found, ops.hadamard_transform(x))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("", lambda y: y),
        ("leaky_relu", lambda y: torch.maximum(y, y / 100)),
        ("relu", lambda y: y * (y > 0)),
        ("sigmoid", lambda y: 1 / (1 + (-y).exp())),
        ("tanh", lambda y: y.sinh() / y.cosh()),
    ],
)
def test_matmul(name, formula):
    assert_same(ops.matmul, lambda a, b, _: formula(a @ b), f"activation={name}")


@pytest.mark.parametrize("case", [0, 1])
def test_addmm(case):
    assert_same(ops.addmm, lambda x, a, b, alpha, beta: beta * x + alpha * (a @ b), case)


def test_the_gated_layers():
    assert_same(ops.swiglu_linear, lambda x, y, weight, bias: silu(x) * y @ weight.T + bias)
    assert_same(ops.swiglu_mlp, lambda x, g, u, d: silu(x @ g.T) * (x @ u.T) @ d.T)


@pytest.mark.parametrize("name", ["matmul", "addmm", "swiglu_linear", "swiglu_mlp", "bit_linear"])
def test_products_have_the_dtype_of_autocast(name):
    op = getattr(ops, name)
    with torch.autocast(DEVICE, torch.bfloat16):
        assert op(*arguments(op, dtype="f32")).dtype == torch.bfloat16


def token_by_token(x, gate, up, down, router_logits, top_k):
    outputs = []
    for token, logits in zip(x.flatten(0, -2), router_logits.flatten(0, -2), strict=True):
        experts = sorted(range(len(gate)), key=lambda e: -logits[e].item())[:top_k]
        shares = logits.softmax(0)[experts]
        results = [silu(token @ gate[e]) * (token @ up[e]) @ down[e] for e in experts]
        outputs.append(shares @ torch.stack(results) / shares.sum())
    return torch.stack(outputs).view_as(x)


@pytest.mark.parametrize("case", [0, 1, 2, "top_k=4", "experts=1 top_k=1", "experts=40"])
def test_momoe(case):
    assert_same(ops.momoe, token_by_token, case)


@pytest.mark.parametrize("favour", [[0, 0, 0, 0], [0, 0, 1, 2], [3, 0, 0, 1]])
def test_momoe_drops_no_token_when_all_choose_alike(favour):
    values = arguments(ops.momoe)
    values[4].detach().copy_(torch.tensor(favour))
    assert_near(with_gradients(ops.momoe, values), with_gradients(token_by_token, values), 1e-9)


def test_momoe_by_grouped_products():
    backend = torchs_backend(ops.momoe)
    values = arguments(ops.momoe, "experts=20", "f32")  # so that some are idle
    assert backend.supports(*values)
    assert_near(with_gradients(backend, values), with_gradients(token_by_token, values), 1e-5)


@pytest.mark.parametrize("depth", [7, (1 << 17) + 3])
def test_the_integer_product_is_exact(depth):
    a, b = arguments(ops.int8_int2_matmul, f"d={depth}")
    a[0], b[:, 0] = -128, 1
    a[0, 0] = -127  # an odd sum, which fp32 cannot hold beyond 2²⁴
    with torch.autocast(DEVICE, torch.bfloat16):
        found = ops.int8_int2_matmul(a, b)
    assert found.dtype == torch.int32
    assert torch.equal(found.cpu().long(), a.cpu().long() @ b.cpu().long())


def bitnet(normed, weight, bias):
    """Rounds to the nearest entry of a list of levels."""

    def snapped(x, levels):
        nearest = (x.unsqueeze(-1) - levels).abs().argmin(-1, keepdim=True)
        return x + (levels.expand(*x.shape, -1).gather(-1, nearest).squeeze(-1) - x).detach()

    peaks = normed.abs().amax(-1)[..., None, None]
    x = snapped(normed, peaks * torch.arange(-127, 128).to(normed) / 127)
    return functional.linear(
        x, snapped(weight, weight.abs().mean() * x.new_tensor([-1, 0, 1])), bias
    )


def test_the_quantised_layers():
    def rms(x, scale, shift, weight, bias, eps):
        return bitnet(functional.rms_norm(x, scale.shape, scale, eps) + shift, weight, bias)

    def layer(x, scale, shift, weight, bias, eps):
        return bitnet(functional.layer_norm(x, scale.shape, scale, shift, eps), weight, bias)

    assert_same(ops.rms_norm_linear_quant, rms, "eps=0.1")
    assert_same(ops.layer_norm_linear_quant, layer, "eps=0.1")
    assert_same(ops.bit_linear, lambda x, w, b, s, t, eps: rms(x, s, t, w, b, eps), "eps=0.1")


def test_zeros_are_quantised_to_zeros():
    x, weight = torch.zeros(2, 2, 8, device=DEVICE)
    assert not ops.bit_linear(x, weight).any()


@pytest.mark.skipif(DEVICE != "cpu", reason="on a GPU, the assertion ends the process")
@pytest.mark.parametrize(
    ("op", "name", "value"),
    [("embedding", "indices", 7), ("embedding", "indices", -1), ("int8_int2_matmul", "b", 2)],
)
def test_integers_out_of_range_are_named(op, name, value):
    values = arguments(getattr(ops, op))
    values[1][1, 1] = value
    with pytest.raises(RuntimeError, match=f"simmer::{op}: expected {name} to be in range"):
        getattr(ops, op)(*values)
