"""Runs in a process of its own, since importing simmer hooks torch for good."""

import copy
import os
import threading
import time

import pytest
import torch
from torch import Tensor

import simmer

DEVICE = os.environ["SIMMER_DEVICES"]


def randn(*shape, dtype=torch.float32, grad=False):
    return torch.randn(shape, device=DEVICE, dtype=dtype, requires_grad=grad)


def outcomes(function, *arguments, **keywords):
    found = simmer.validate(function, *arguments, **keywords)
    return {each.implementation: each for each in found}


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.save_for_backward(x)
        ctx.slope = slope
        return (x.double() ** 3).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        assert grad.is_contiguous()
        return (ctx.slope * ctx.saved_tensors[0].double() ** 2 * grad).to(grad.dtype), None


def test_the_fastest_valid_implementation_serves():
    @simmer.op
    def slow_cube(x):
        time.sleep(0.25 if threading.current_thread() is not threading.main_thread() else 0)
        return x * x * x

    served = []

    @simmer.implementation(slow_cube)
    def right(x):
        served.append(threading.current_thread())
        return Cube.apply(x, 3)

    simmer.implementation(slow_cube, name="wrong")(lambda x: x * 1)
    x = randn(40, 33, grad=True)
    slow_cube(x)
    assert simmer.wait_until_idle(200)
    assert threading.main_thread() not in served
    slow_cube(x).sum().backward()  # a broadcast gradient, which the function refuses
    assert served[-1] is threading.main_thread()
    torch.testing.assert_close(x.grad, 3 * x.detach() ** 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_values_and_gradients_are_checked(dtype):
    cube = simmer.op(name="cube")(lambda x: x * x * x)
    candidates = {
        "right": lambda x: Cube.apply(x, 3),
        "wrong_gradient": lambda x: Cube.apply(x, 3.3),
        "no_gradient": lambda x: x.detach() ** 3,
        "overwrites": lambda x: Cube.apply(x, 3) + 0 * x.data.zero_(),
        "raises": lambda x: 1 / 0,
        "two_results": lambda x: (x**3, x),
    }
    for name, function in candidates.items():
        simmer.implementation(cube, name=name)(function)
    simmer.implementation(cube, name="forward", backward=False)(lambda x: x * x * x)
    found = outcomes(cube, randn(40, 33, dtype=dtype, grad=True))
    assert {name for name, each in found.items() if each.verdict != "failed"} == {
        "right",
        "forward",
    }
    assert found["right"].verdict == "passed"
    assert "result 1" in found["wrong_gradient"].reason
    assert "ZeroDivisionError" in found["raises"].reason
    assert "no backward pass" in found["forward"].reason
    assert outcomes(cube, randn(40, 33, dtype=dtype))["forward"].verdict == "passed"


def test_the_given_data_is_checked_too():
    double = simmer.op(name="double")(lambda x: 2 * x)
    simmer.implementation(double, name="clamps")(lambda x: 2 * x.clamp(-1e4, 1e4))
    assert outcomes(double, randn(2000))["clamps"].verdict == "passed"
    assert "given data" in outcomes(double, 1e5 * randn(2000))["clamps"].reason


def test_a_reference_that_widens_has_a_truth_in_fp64():
    @simmer.op
    def norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-5) -> tuple[Tensor, Tensor]:
        inverse = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
        y = (x.to(torch.float32) * inverse).to(x.dtype)
        return (y if weight is None else y * weight), inverse

    def in_double(x, weight, eps):
        inverse = torch.rsqrt(x.double().square().mean(-1, keepdim=True) + eps)
        return (x * inverse * (1 if weight is None else weight)).float(), inverse.float()

    simmer.implementation(norm)(in_double)
    simmer.implementation(norm, name="no_eps")(lambda x, weight, eps: in_double(x, weight, 0))
    for weight in None, randn(48, grad=True):
        found = outcomes(norm, randn(50, 48, grad=True), weight)
        assert found["in_double"].verdict == "passed", found["in_double"].reason
        assert found["no_eps"].verdict == "failed"
    assert found["no_eps"].case == "f32[50,48] f32[48] eps=1e-05 grad=3"


HALF_CONSTANT = torch.ones((), device=DEVICE, dtype=torch.float16)


def under_autocast(x):
    with torch.autocast(DEVICE, torch.bfloat16):
        return x @ torch.eye(x.shape[1], device=DEVICE)


def through_a_buffer(x):
    buffer = torch.empty(x.shape, device=DEVICE, dtype=torch.bfloat16)
    buffer[:] = x
    return buffer


ROUNDINGS = {
    "bfloat16": lambda x: x.bfloat16(),
    "half": lambda x: x.half(),
    "to": lambda x: x.to(DEVICE, torch.bfloat16),
    "to_by_keyword": lambda x: x.to(dtype=torch.float16),
    "to_a_tensor": lambda x: x.to(HALF_CONSTANT),
    "type": lambda x: x.type(torch.bfloat16),
    "type_by_name": lambda x: x.type(x.type().replace("Double", "Float").replace("Float", "Half")),
    "type_as": lambda x: x.type_as(HALF_CONSTANT),
    "unbound": Tensor.bfloat16,
    "dtype_of_a_sum": lambda x: x[None].sum(0, dtype=torch.bfloat16),
    "autocast": under_autocast,
    "buffer": through_a_buffer,
}


@pytest.mark.parametrize("rounded", ROUNDINGS.values(), ids=ROUNDINGS)
def test_a_reference_that_narrows_has_a_truth_in_fp64(rounded):
    wave = simmer.op(name="wave")(lambda x: rounded(x).to(x.dtype).sin())
    simmer.implementation(wave, name="in_double")(lambda x: x.double().sin().float())
    simmer.implementation(wave, name="alike")(lambda x: rounded(x).float().sin())
    simmer.implementation(wave, name="wrong")(lambda x: 1.1 * x.sin())
    found = outcomes(wave, randn(50, 48, grad=True))
    verdicts = {name: each.verdict for name, each in found.items() if each.op == "wave"}
    assert verdicts == {"in_double": "passed", "alike": "passed", "wrong": "failed"}


@pytest.mark.parametrize(
    "angles",
    [
        lambda dtype: torch.linspace(0, 4700 / 3, 48, device=DEVICE, dtype=dtype),
        lambda dtype: torch.arange(0, 4800, 100, device=DEVICE, dtype=dtype) / 3,
    ],
    ids=["factory", "integers"],
)
def test_what_a_reference_makes_in_the_default_dtype_has_a_truth_in_fp64(angles):
    turn = simmer.op(name="turn")(lambda x: x * angles(None).to(x.dtype).sin())
    simmer.implementation(turn, name="in_double")(
        lambda x: (x * angles(torch.double).sin()).float()
    )
    assert outcomes(turn, randn(50, 48))["in_double"].verdict == "passed"


@pytest.mark.parametrize(
    ("floats", "integers"), [(torch.bfloat16, torch.int16), (torch.float32, torch.int32)]
)
def test_a_reference_that_reads_bits_keeps_its_dtypes(floats, integers):
    negate = simmer.op(name="flip")(
        lambda x: (x.to(floats).view(integers) ^ torch.iinfo(integers).min).view(floats).float()
    )
    simmer.implementation(negate, name="right")(lambda x: -x.to(floats).float())
    simmer.implementation(negate, name="wrong")(lambda x: x.to(floats).float() + 0)
    found = outcomes(negate, randn(50, 48))
    assert (found["right"].verdict, found["wrong"].verdict) == ("passed", "failed")


def test_integers_need_a_constraint():
    def pick(table: Tensor, index: Tensor, *, mode: str = "none", limit: int | None = None):
        return table[index]

    arguments = randn(9, 64), torch.zeros(40, dtype=torch.long, device=DEVICE)
    for constrain in None, lambda table, index, mode, limit: index.remainder_(len(table)):
        op = simmer.op(constrain=constrain)(pick)
        simmer.implementation(op, name="selects")(lambda t, i, *rest: t.index_select(0, i))
        simmer.implementation(op, name="first")(lambda t, i, *rest: t[i * 0])
        found = outcomes(op, *arguments)
        if constrain is None:
            assert "constrain" in found["selects"].reason
    assert (found["selects"].verdict, found["first"].verdict) == ("passed", "failed")
    assert found["first"].case.endswith("mode='none' limit=None")


def test_autocast_is_part_of_the_case():
    project = simmer.op(name="project")(lambda x, w: (x @ w).relu())
    simmer.implementation(project, name="alike")(lambda x, w: torch.relu(x.mm(w)))
    simmer.implementation(project, name="wide")(
        lambda x, w: (x.double() @ w.double()).float().relu()
    )
    with torch.autocast(DEVICE, torch.bfloat16):
        found = outcomes(project, randn(40, 16, grad=True), randn(16, 40, grad=True))
    assert found["alike"].verdict == "passed"
    assert "autocast=bf16" in found["alike"].case
    assert "where stock's is bf16" in found["wide"].reason


def test_a_predicate_sees_layout_and_arguments():
    shift = simmer.op(name="shift")(lambda x, by=1: x + by)

    def fits(x, by):
        return x.is_meta and x.is_contiguous() and x.storage_offset() == 0 and 10 // by == 5

    simmer.implementation(shift, name="fussy", supports=fits)(lambda x, by: x + 2)
    x = randn(2001)
    assert outcomes(shift, x, 2)["fussy"].verdict == "passed"
    for arguments in (x, 1), (x[1:], 2), (x[::2], 2):
        assert "declines" in outcomes(shift, *arguments)["fussy"].reason
    assert "ZeroDivisionError" in outcomes(shift, x, 0)["fussy"].reason


def test_intercepted_ops_take_implementations():
    @simmer.implementation("addmm")
    def in_double(addend, a, b, beta, alpha):
        return (alpha * (a.double() @ b.double()) + (beta and beta * addend.double())).to(a.dtype)

    @simmer.implementation("addmm")
    def ignores_alpha(addend, a, b, beta, alpha):
        return in_double(addend, a, b, beta, 1)

    @simmer.implementation("layer_norm_backward", name="again")
    def norm_backward(*arguments):
        return torch.ops.aten.native_layer_norm_backward(*arguments)

    @simmer.implementation("cross_entropy_loss", name="again")
    def loss(*arguments):
        return torch.ops.aten.cross_entropy_loss(*arguments)

    found = outcomes(torch.addmm, randn(40), randn(50, 8), randn(8, 40), alpha=3, beta=0.25)
    assert (found["in_double"].verdict, found["ignores_alpha"].verdict) == ("passed", "failed")

    def step():
        x = torch.nn.functional.layer_norm(randn(512, 256, grad=True), [256])
        labels = torch.zeros(512, dtype=torch.long, device=DEVICE)
        torch.nn.functional.cross_entropy(x, labels).backward()

    again = {o.op: o.verdict for o in simmer.validate(step) if o.implementation == "again"}
    assert again == {"layer_norm_backward": "passed", "cross_entropy_loss": "passed"}


def test_an_implementation_that_fails_in_the_job_gives_way_to_the_reference():
    @simmer.op
    def negate(x):
        time.sleep(0.25 if threading.current_thread() is not threading.main_thread() else 0)
        return -x

    @simmer.implementation(negate)
    def moody(x):
        assert threading.current_thread() is not threading.main_thread()
        return x.neg()

    x = randn(2000)
    negate(x)
    simmer.wait_until_idle()
    troubles = simmer.stats()["troubles"]
    assert negate(x).equal(-x)
    assert simmer.stats()["troubles"] == troubles + 1


def test_transforms_and_compilers_see_the_reference():
    halve = simmer.op(name="halve")(lambda x, by=2.0: x / by)
    simmer.implementation(halve, name="never")(lambda x, by: 1 / 0)
    x = randn(4, 3)
    assert torch.vmap(halve)(x).equal(x / 2)
    assert torch.compile(lambda x: halve(x, by=4), backend="eager", fullgraph=True)(x).equal(x / 4)
    with pytest.raises(RuntimeError, match=r"ZeroDivisionError|reference alone"):
        torch.compile(lambda x: halve(x, implementation="never"), backend="eager")(x)
    assert halve(x[:0]).shape == (0, 3)
    assert copy.deepcopy(halve) is halve
    with pytest.raises(RuntimeError, match="transformed"):
        torch.vmap(lambda x: halve(x, implementation="never"))(x)


@pytest.mark.parametrize("autocast", [False, True])
def test_second_derivatives_are_the_references(autocast):
    cube = simmer.op(name="cube")(lambda x, w: (x @ w) ** 3)

    class Opaque(Cube):
        @staticmethod
        def backward(ctx, grad):
            served.append(True)
            with torch.no_grad():
                return Cube.backward(ctx, grad)

    def derivatives(implementation):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
            y = cube(x, 2 * x, implementation=implementation).add_(1)
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return first, torch.autograd.grad(first.square().sum() + x.sum(), x)

    # Small integers, so that no sum depends on its order.
    served, x = [], randn(8, 8).round().clamp(-1, 1).requires_grad_()
    simmer.implementation(cube, name="own")(lambda x, w: Opaque.apply(x @ w, 3))
    torch.testing.assert_close(derivatives("own"), derivatives("stock"))
    served.clear()
    cube(x, x, implementation="own").sum().backward()
    assert served


def test_an_unsupported_package_leaves_its_implementation_listed():
    same = simmer.op(name="same")(lambda x: x + 0)
    for name, requires in {
        "absent": "no-such-package",
        "old": "torch<2",
        "fit": "torch>=2.1,<99",
    }.items():
        simmer.implementation(same, name=name, requires=requires)(lambda x: x * 1)
    listed = {each.name: each.unavailable for each in simmer.implementations(same)}
    assert "not installed" in listed["absent"]
    assert "it needs torch<2, and 2." in listed["old"]
    assert listed["fit"] == ""
    with pytest.raises(RuntimeError, match="not installed"):
        same(randn(3), implementation="absent")


def listed(x: Tensor, sizes: list[int]):
    return x


def pair(x):
    return x, x


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda op: op([1.0]), "scale: argument 'x' is list; expected Tensor"),
        (lambda op: op(randn(2), "2"), "scale: argument 'by' is str; expected float"),
        (lambda op: op(randn(2), to=2), "scale: got an unexpected keyword argument 'to'"),
        (lambda op: op(randn(2), implementation="x"), "scale has no implementation 'x'.* stock"),
        (lambda op: simmer.op(listed), r"listed: parameter 'sizes' is list\[int\]; expected"),
        (lambda op: simmer.op(pair)(randn(2)), "pair: the reference returned tuple"),
        (lambda op: simmer.op(lambda x: x), "'<lambda>' cannot name an op"),
        (lambda op: simmer.op(name="bare")(lambda n=1: n), "bare: expected a tensor parameter"),
        (lambda op: simmer.implementation(op)(pair), r"'pair' for scale\(.*expected 2 arguments"),
        (lambda op: simmer.implementation("gemm")(pair), "no op 'gemm'.*addmm"),
        (lambda op: simmer.implementation(op, device="tpu")(listed), "'tpu'; expected cuda or cpu"),
        (lambda op: simmer.implementation(op, requires="a~=1"), "expected as in"),
        (lambda op: simmer.implementation("mm", name="eigen")(listed), "Simmer's own"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(simmer.op(name="scale")(lambda x, by=1.0: x * by))
