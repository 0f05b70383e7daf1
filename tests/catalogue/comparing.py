"""Compares two functions of an op's arguments, with their gradients."""

import os

import pytest
import torch

DEVICE = os.environ.get("SIMMER_DEVICES", "cpu")


def arguments(op, case=0, dtype="f64", **options):
    """Seeded. `case` is the number of one of the op's, or words that change the first."""
    torch.manual_seed(0)
    text = op.cases[case] if isinstance(case, int) else f"{op.cases[0]} {case}"
    return op.arguments(text, dtype, DEVICE, **options)


def torchs_backend(op):
    (backend,) = [each for each in op.backends if each.name == "torch"]
    if too_old := backend.kernel.package.installed[1]:
        pytest.skip(too_old)
    return backend


def in_double(values):
    return [
        each.detach().double().requires_grad_(each.requires_grad)
        if torch.is_tensor(each) and each.is_floating_point()
        else each
        for each in values
    ]


def as_tuple(result):
    return (result,) if torch.is_tensor(result) else tuple(result)


def leaves_of(values):
    return [each for each in values if torch.is_tensor(each) and each.requires_grad]


def cotangent_for(result):
    """The same in every dtype."""
    values = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    return values.bfloat16().to(result)


def gradients_of(results, values, cotangents=None):
    outputs, leaves = leaves_of(results), leaves_of(values)
    if not outputs:
        return []
    cotangents = cotangents or [cotangent_for(each) for each in outputs]
    return torch.autograd.grad(
        outputs, leaves, cotangents, retain_graph=True, materialize_grads=True
    )


def with_gradients(function, values):
    results = as_tuple(function(*values))
    return [*results, *gradients_of(results, values)]


def assert_near(found, expected, tolerance):
    """By each tensor's norm, of which a tiny one counts as a hundredth of the largest."""
    floor = max(each.detach().double().nan_to_num(0, 0, 0).norm() for each in expected) / 100
    for place, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert one.shape == other.shape, f"tensor {place}"
        one, other = one.detach().double(), other.detach().double()
        error = (one - other).where(one != other, 0).norm()
        size = max(other.nan_to_num(0, 0, 0).norm(), floor)
        assert error <= tolerance * size, f"tensor {place} errs by {error / size:.2g} of its norm"


def assert_same(op, other, case=0, dtype="f64", tolerance=1e-9):
    """`other` takes all of the op's arguments, and is a formula or a package's own reference."""
    values = arguments(op, case, dtype)
    assert_near(with_gradients(op, values), with_gradients(other, values), tolerance)
