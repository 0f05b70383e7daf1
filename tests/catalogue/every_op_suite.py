"""What holds for every op of the catalogue, from its description. test_catalogue.py runs this."""

import copy
import os
import pickle

import pytest
import torch
from comparing import (
    DEVICE,
    arguments,
    as_tuple,
    assert_near,
    gradients_of,
    in_double,
    leaves_of,
    with_gradients,
)

import simmer
from simmer import _catalogue
from simmer._backends._passes import added

FAMILY = os.environ.get("CATALOGUE_FAMILY")
NAMES = [name for name, family in _catalogue.families().items() if FAMILY in (None, family)]
# The core's own ops are plain functions here, and tests/fused has their tests.
OPS = [op for op in map(_catalogue.load, NAMES) if isinstance(op, simmer.CustomOp)]
BACKENDS = [(op, backend) for op in OPS for backend in op.backends]

each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.title)
each_case = pytest.mark.parametrize(
    ("op", "case"),
    [pytest.param(op, n, id=f"{op.title}-{n}") for op in OPS for n in range(len(op.cases))],
)
each_backend = pytest.mark.parametrize(
    ("op", "backend"), BACKENDS, ids=[f"{op.title}-{backend.name}" for op, backend in BACKENDS]
)


def skip_without(backend):
    if why := backend.kernel.package.installed[1]:
        pytest.skip(why)


@each_op
def test_the_description(op):
    tensors = [each.name for each in op._interface.parameters if each.kind is torch.Tensor]
    assert set(op.contract.shapes) == set(tensors)
    assert op.__doc__
    assert pickle.loads(pickle.dumps(op)) is copy.deepcopy(op) is getattr(simmer.ops, op.title)
    point = simmer._grid.Point(op.contract.example(op.typical), {}, "bf16")
    op.contract.check(op.contract.named(point.arguments("meta")))


@each_case
def test_gradients_are_derivatives(op, case):
    values = arguments(op, case)
    before = copy.deepcopy(values)
    found = with_gradients(op, values)
    assert all(not each.isnan().any() for each in found)
    for one, other in zip(values, before, strict=True):
        assert not torch.is_tensor(one) or torch.equal(one, other)
    if op.is_smooth and leaves_of(values):
        assert torch.autograd.gradcheck(op, values, fast_mode=True, nondet_tol=1e-9)


@each_op
@pytest.mark.parametrize(
    ("dtype", "autocast", "tolerance"),
    [("f32", False, 1e-4), ("bf16", False, 0.04), ("f32", True, 0.04), ("bf16", True, 0.04)],
)
def test_narrow_dtypes_stay_near_the_truth(op, dtype, autocast, tolerance):
    values = arguments(op, 0, dtype)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
        results = as_tuple(op(*values))
    assert torch.float64 not in [each.dtype for each in results]
    found = [*results, *gradients_of(results, values)]
    assert_near(found, with_gradients(op._truth, in_double(values)), tolerance)


@each_op
def test_layouts_change_nothing(op):
    expected = with_gradients(op, arguments(op))
    assert_near(with_gradients(op, relaid(arguments(op))), expected, 1e-9)


def relaid(values):
    return [
        each.detach().mT.contiguous().mT.requires_grad_(each.requires_grad)
        if torch.is_tensor(each) and each.dim() > 1
        else each
        for each in values
    ]


@each_op
def test_it_compiles_to_one_graph(op):
    values = arguments(op, len(op.cases) - 1, "f32")
    torch.compiler.reset()
    compiled = torch.compile(lambda *values: op(*values), backend="eager", fullgraph=True)
    assert_near(with_gradients(compiled, values), with_gradients(op, values), 1e-5)


@each_op
def test_bad_arguments_are_named(op):
    good = op.contract.named(arguments(op, 0, "f32"))

    def refuses(error, name, value, blamed=None):
        with pytest.raises(error, match=rf"{op.title}: .*\b{blamed or name}\b"):
            op(**good | {name: value})

    tensors = [name for name in op.contract.shapes if good[name] is not None]
    for name in tensors:
        tensor = good[name].detach()
        refuses(TypeError, name, [1.0])
        refuses(TypeError, name, tensor.long() if tensor.is_floating_point() else tensor.float())
        if name != tensors[0]:
            refuses(ValueError, name, tensor.to("meta"))
        if all(shape.gap is None for shape in op.contract.shapes[name]):
            refuses(ValueError, name, tensor[(None,) * 5])
    for name, choices in op.contract.choices.items():
        refuses(ValueError, name, "other" if isinstance(choices[0], str) else 12345)


@each_backend
def test_the_signature_is_the_packages(op, backend):
    skip_without(backend)
    assert backend.kernel.change() == ""


@pytest.mark.parametrize("each", added, ids=lambda each: f"{each.op}-{each.kernel.package.name}")
def test_the_signature_of_a_single_pass_is_the_packages(each):
    skip_without(each)
    assert each.kernel.change() == ""


@each_backend
def test_the_backend_takes_some_case(op, backend):
    examples = [op.contract.example(case) for case in (*op.cases, op.typical)]
    points = [simmer._grid.Point(each, {}, dtype) for each in examples for dtype in ("f32", "bf16")]
    assert any(backend.supports(*point.arguments("meta")) for point in points)


@pytest.mark.parametrize(
    "op", [op for op in OPS if any(each.backward for each in op.backends)], ids=lambda op: op.title
)
def test_beside_a_kernel_the_reference_saves_its_inputs_too(op, monkeypatch):
    values = arguments(op, 0, "bf16")
    if not leaves_of(values):
        pytest.skip("integers have no gradient")
    monkeypatch.setattr(op, "_has_kernels_with_gradients", False)
    expected = with_gradients(op, values)
    monkeypatch.setattr(op, "_has_kernels_with_gradients", True)
    torch.testing.assert_close(with_gradients(op, values), expected)

    results = as_tuple(op(*values))
    leaves_of(values)[0].detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradients_of(results, values)


def test_saving_inputs_leaves_derivatives_of_every_kind(monkeypatch):
    op = simmer.ops.l2_norm
    monkeypatch.setattr(op, "_has_kernels_with_gradients", True)
    assert torch.autograd.gradcheck(op, arguments(op), check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(op, arguments(op), fast_mode=True)
