"""Implementations of ATen's ops. Runs in a process of its own, like check_ops.py."""

import os

import pytest
import torch

import simmer

DEVICE = os.environ["SIMMER_DEVICES"]


def randn(*shape, grad=False):
    return torch.randn(shape, device=DEVICE, requires_grad=grad)


def outcomes(op, function, *arguments):
    return {
        each.implementation: each for each in simmer.validate(function, *arguments) if each.op == op
    }


def verdicts(op, function, *arguments):
    return {name: each.verdict for name, each in outcomes(op, function, *arguments).items()}


def test_an_op_that_simmer_does_not_declare_is_validated_and_served():
    calls = []

    @simmer.implementation("cumsum")
    def widened(x, dim, dtype):
        calls.append((dim, dtype))
        return x.double().cumsum(dim).to(dtype or x.dtype)

    simmer.implementation(torch.ops.aten.cumsum.default, name="reversed")(
        lambda x, dim, dtype: x.flip(dim).cumsum(dim, dtype=dtype)
    )
    x = randn(33, 65, grad=True)
    assert verdicts("cumsum", torch.cumsum, x, 1) == {"widened": "passed", "reversed": "failed"}
    calls.clear()
    with simmer.force(cumsum="widened"):
        result = x.cumsum(0, dtype=torch.float64)
    assert calls == [(0, torch.float64)]
    result.sum().backward()
    assert torch.equal(x.grad[:, 0], torch.arange(33, 0, -1, device=DEVICE).float())


def test_the_tuner_times_it_and_stores_the_verdict():
    simmer.implementation("erf", name="through_erfc")(lambda x: 1 - x.erfc())
    before = simmer.stats()["cases_tuned"]
    randn(64, 64).erf()
    assert simmer.wait_until_idle()
    assert simmer.stats()["cases_tuned"] > before
    assert simmer.stats()["troubles"] == 0


def test_a_composite_is_served_above_autograd_and_its_gradient_is_checked():
    class Halved(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * x)
        backward = staticmethod(lambda ctx, grad: grad / 2)

    simmer.implementation("square", name="product")(lambda x: x * x)
    simmer.implementation("square", name="bad_gradient")(lambda x: Halved.apply(x))
    x = randn(9, 31, grad=True)
    assert verdicts("square", torch.square, x) == {"product": "passed", "bad_gradient": "failed"}
    with simmer.force(square="bad_gradient"):
        x.square().sum().backward()
    assert torch.equal(x.grad, torch.full_like(x, 0.5))


def test_numbers_lists_and_several_results_arrive_as_they_are():
    seen = []

    @simmer.implementation("aten::max.dim")
    def by_sorting(x, dim, keepdim):
        values, indices = x.sort(dim=dim, descending=True, stable=True)
        return tuple(each.select(dim, 0).contiguous() for each in (values, indices))

    @simmer.implementation("constant_pad_nd")
    def spying(x, pad, value):
        seen.append((pad, value, type(value)))
        return torch.ops.aten.constant_pad_nd(x, pad, value)

    @simmer.implementation("stack")
    def joined(tensors, dim):
        return torch.cat([each.unsqueeze(dim) for each in tensors], dim)

    x = randn(7, 5)
    assert verdicts("max_dim", torch.max, x, 1) == {"by_sorting": "passed"}
    assert verdicts("stack", torch.stack, [x, x + 1, x + 2], 1) == {"joined": "passed"}
    with simmer.force(constant_pad_nd="spying"):
        for value in 2, 2.0, -0.5:
            torch.constant_pad_nd(x, [1, -2], value)
    assert seen == [([1, -2], 2, int), ([1, -2], 2.0, float), ([1, -2], -0.5, float)]
    case = outcomes("constant_pad_nd", torch.constant_pad_nd, x, [1, -2], 2.0)["spying"].case
    assert case == "f32[7,5] pad=(1,-2) value=2."


def test_indices_need_a_constraint():
    def by_indexing(x, index):
        return x.flatten()[index]

    x, index = randn(40, 8), torch.tensor([3, 0, 39, 3], device=DEVICE)
    simmer.implementation("take")(by_indexing)
    outcome = outcomes("take", torch.take, x, index)["by_indexing"]
    assert outcome.verdict == "unsupported"
    assert "`constrain`" in outcome.reason

    def in_range(x, index):
        index.remainder_(x.numel())

    simmer.implementation("take", constrain=in_range)(by_indexing)
    assert verdicts("take", torch.take, x, index) == {"by_indexing": "passed"}


def test_an_op_that_asserts_on_its_values_is_not_given_generated_ones():
    simmer.implementation("binary_cross_entropy", name="any")(lambda x, y, w, how: x.sum())
    x = torch.rand(8, device=DEVICE)
    found = outcomes("binary_cross_entropy", torch.nn.functional.binary_cross_entropy, x, x)
    assert found["any"].verdict == "unsupported"


def test_an_elementwise_op_of_simmers_takes_one_on_dense_tensors_under_autocast():
    @simmer.implementation("aten::sigmoid")
    def through_a_product(x):
        assert not torch.is_autocast_enabled(DEVICE)
        return (1 / (1 + (-x.double()).exp())).to(x.dtype)

    x = randn(512, 512)
    assert verdicts("sigmoid", torch.sigmoid, x)["through_a_product"] == "passed"
    before = simmer.stats()["replaced_calls"]
    with simmer.force(sigmoid="through_a_product"), torch.autocast(DEVICE):
        x.sigmoid()
    assert simmer.stats()["replaced_calls"] == before + 1


def test_a_result_that_is_a_view_in_stock_stays_one():
    simmer.implementation("type_as", name="copying")(lambda x, other: x.to(other.dtype, copy=True))
    x = randn(64, 64)
    assert x.type_as(x) is x
    with pytest.raises(RuntimeError, match="returns a view of an argument"):
        simmer.validate(torch.Tensor.type_as, x, x)


@pytest.mark.parametrize(
    ("op", "why"),
    [
        ("add_.Tensor", "writes to an argument"),
        ("copy", "writes to an argument"),
        ("transpose.int", "returns a view"),
        ("bernoulli", "draws random numbers"),
        ("equal", "something else than tensors"),
        ("zeros", "makes a tensor from sizes"),
        ("pow", "several overloads; expected one of aten::pow.Scalar, "),
        ("cumsun", "there is no op 'cumsun'"),
    ],
)
def test_an_op_that_can_have_none_says_why(op, why):
    with pytest.raises(ValueError, match=why):
        simmer.implementation(op, name="any")(lambda *arguments: None)
