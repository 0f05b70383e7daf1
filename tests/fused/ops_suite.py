"""The fused ops against their definitions in fp64. test_fused.py runs this under each setting."""

import functools
import os
import re

import pytest
import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import simmer
from simmer import ops

DEVICE = os.environ["SIMMER_DEVICES"]
# A few roundings, against the largest value of a result.
TOLERANCES = {torch.float32: 2e-6, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def normed(x, weight=1, eps=1e-6):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


def loss_of(logits, target, **options):
    loss = functional.cross_entropy(
        logits.reshape(-1, logits.shape[-1]), target.flatten(), **options
    )
    return loss.view(target.shape) if options.get("reduction") == "none" else loss


DEFINITIONS = {
    "rms_norm": normed,
    "add_rms_norm": lambda x, residual, *rest: (normed(x + residual, *rest), x + residual),
    "swiglu": lambda gate, up: gate * gate.sigmoid() * up,
    "geglu": lambda gate, up, **options: functional.gelu(gate, **options) * up,
    "bias_gelu": lambda x, bias=0, **options: functional.gelu(x + bias, **options),
    "rope": rotated,
    "cross_entropy": loss_of,
    "linear_cross_entropy": lambda x, weight, target, bias=None, **options: loss_of(
        functional.linear(x, weight, bias), target, **options
    ),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def data(*sizes, dtype=torch.float32, grad=True):
    return torch.randn(sizes).to(DEVICE, dtype).requires_grad_(grad)


def labels(*sizes, classes=21, ignored=-100):
    target = torch.randint(classes, sizes)
    target.view(-1)[1::5] = ignored
    target.view(-1)[:1] = classes - 1
    return target.to(DEVICE)


def arguments(op, dtype=torch.float32, rows=(3, 7), width=12):
    x, other = data(*rows, width, dtype=dtype), data(*rows, width, dtype=dtype)
    row = data(width, dtype=dtype)
    tables = data(2, *rows[-1:], width, dtype=dtype, grad=False)
    return {
        "rms_norm": (x, row),
        "add_rms_norm": (x, other, row),
        "swiglu": (x, other),
        "geglu": (x, other),
        "bias_gelu": (x, row),
        "rope": (x, *tables),
        "cross_entropy": (x, labels(*rows, classes=width)),
        "linear_cross_entropy": (
            x,
            data(21, width, dtype=dtype),
            labels(*rows),
            data(21, dtype=dtype),
        ),
    }[op]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def with_gradients(function, inputs, options):
    outputs = [out for out in as_tuple(function(*inputs, **options)) if out.requires_grad]
    # Exact in every dtype, and not contiguous.
    cotangents = [
        (torch.arange(2 * out.numel()) % 7 - 2.5).view(*out.shape, 2).to(out)[..., 1]
        for out in outputs
    ]
    leaves = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
    gradients = torch.autograd.grad(outputs, leaves, cotangents)
    assert [g.dtype for g in gradients] == [x.dtype for x in leaves]
    return [*outputs, *gradients]


def expect_definition(op, *inputs, function=None, precision=None, **options):
    found = with_gradients(function or getattr(ops, op), inputs, options)
    wide = [
        x.detach().double().requires_grad_(x.requires_grad)
        if isinstance(x, torch.Tensor) and x.is_floating_point()
        else x
        for x in inputs
    ]
    with torch.autocast(DEVICE, enabled=False):
        expected = with_gradients(DEFINITIONS[op], wide, options)
    for ours, truth in zip(found, expected, strict=True):
        scale = truth.nan_to_num().abs().max().item() if truth.numel() else 0
        tolerance = TOLERANCES[precision or inputs[0].dtype] * scale
        torch.testing.assert_close(ours.double(), truth, rtol=0, atol=tolerance, equal_nan=True)
    return found


each_op = pytest.mark.parametrize("op", DEFINITIONS)


@each_op
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_values_and_gradients(op, dtype):
    output = expect_definition(op, *arguments(op, dtype, width=40))[0]
    assert output.dtype == (torch.float32 if "entropy" in op else dtype)


@each_op
@pytest.mark.parametrize("rows", [(), (1,), (0,), (2, 0), (2, 3, 2)])
def test_other_ranks_and_no_rows(op, rows):
    expect_definition(op, *arguments(op, rows=rows, width=6))


@pytest.mark.parametrize("op", ["rms_norm", "add_rms_norm", "swiglu", "bias_gelu", "rope"])
def test_rows_without_elements(op):
    inputs = [torch.empty((*x.shape[:-1], 0), device=DEVICE) for x in arguments(op)]
    expect_definition(op, inputs[0].requires_grad_(), *inputs[1:])


@each_op
@pytest.mark.parametrize(
    "view",
    [
        lambda x: torch.cat((x, x, x), -1)[..., 1 : 1 + x.shape[-1]],
        lambda x: torch.stack((x, x), -1)[..., 0],
        lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
        lambda x: x[:1].expand_as(x) if x.dim() == 3 else x,
    ],
    ids=["misaligned", "strided", "permuted", "broadcast"],
)
def test_layouts(op, view):
    inputs = [view(x.detach()).requires_grad_(x.requires_grad) for x in arguments(op)]
    expect_definition(op, *inputs)


@each_op
def test_only_some_gradients(op):
    inputs = arguments(op)
    for wanted in (x for x in inputs if x.is_floating_point()):
        expect_definition(op, *(x.detach().requires_grad_(x is wanted) for x in inputs))


def test_options():
    x, other, row = arguments("add_rms_norm")
    expect_definition("rms_norm", x)
    expect_definition("rms_norm", x, row, 0.5)
    expect_definition("add_rms_norm", x, other)
    expect_definition("add_rms_norm", x, other, row, 0.5)
    expect_definition("geglu", x, other, approximate="tanh")
    expect_definition("bias_gelu", x, approximate="tanh")


@pytest.mark.parametrize("used", [0, 1])
def test_add_rms_norm_with_one_result_unused(used):
    x, residual, weight = arguments("add_rms_norm")
    gradients = [
        torch.autograd.grad(function(x, residual, weight)[used].sum(), (x, residual))
        for function in (ops.add_rms_norm, DEFINITIONS["add_rms_norm"])
    ]
    torch.testing.assert_close(*gradients)


def test_rope_keeps_the_layout_of_transposed_heads():
    x = data(2, 5, 3, 8).transpose(1, 2)
    assert expect_definition("rope", x, *data(2, 2, 1, 5, 8, grad=False))[0].stride() == x.stride()


@pytest.mark.parametrize("op", ["cross_entropy", "linear_cross_entropy"])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_losses(op, reduction, smoothing):
    options = {"reduction": reduction, "label_smoothing": smoothing}
    # Seven chunks, the last one ragged.
    inputs = list(arguments(op, rows=(111,)))
    expect_definition(op, *inputs, **options)
    target = inputs[1 if op == "cross_entropy" else 2]
    for ignored in (3, 30):  # a class, and one that padding adds
        target[1::5] = ignored
        expect_definition(op, *inputs, ignore_index=ignored, **options)
    target.fill_(-100)
    expect_definition(op, *inputs, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_linear_cross_entropy_by_backward_as_by_grad(dtype):
    x, weight, _, bias = inputs = arguments("linear_cross_entropy", dtype, rows=(50,))
    cotangent = data(50, grad=False)
    losses = ops.linear_cross_entropy(*inputs, reduction="none")
    expected = torch.autograd.grad(losses, (x, weight, bias), cotangent, retain_graph=True)
    losses.backward(cotangent)
    torch.testing.assert_close((x.grad, weight.grad, bias.grad), expected)


def test_linear_cross_entropy_sums_many_chunks_in_16_bits():
    inputs = arguments("linear_cross_entropy", torch.bfloat16, rows=(127,))
    expect_definition("linear_cross_entropy", *inputs)


def test_linear_cross_entropy_lets_a_loss_scale_keep_fp16_gradients_in_range():
    # Under a cotangent of one, the weight's gradient would overflow.
    x = torch.full((256, 8), 512, dtype=torch.float16, device=DEVICE)
    weight = torch.zeros((16, 8), dtype=torch.float16, device=DEVICE, requires_grad=True)
    ops.linear_cross_entropy(x, weight, x.new_zeros(256, dtype=torch.long)).backward()
    assert weight.grad[:, 0].tolist() == [-480] + [32] * 15


def test_linear_cross_entropy_never_holds_all_the_logits():
    rows, classes = 512, 1001
    x, weight, target = data(rows, 8), data(classes, 8), labels(rows, classes=classes)
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profiler:
        ops.linear_cross_entropy(x, weight, target).backward()
    usage = "self_device_memory_usage" if DEVICE == "cuda" else "self_cpu_memory_usage"
    largest = max(getattr(event, usage) for event in profiler.events())
    assert 0 < largest <= 4 * rows * 1024 / 4


@pytest.mark.parametrize(
    ("op", "trained", "changed", "autocast"),
    [
        ("swiglu", [1], [0, 1], False),
        ("geglu", [1], [0, 1], False),
        ("linear_cross_entropy", [0], [0, 3], False),
        ("linear_cross_entropy", [1, 3], [1, 3], False),
        ("linear_cross_entropy", [0, 1, 3], [0, 1, 3], True),
    ],
)
def test_operands_that_stock_does_not_save_may_change(op, trained, changed, autocast):
    inputs = [x.detach().requires_grad_(i in trained) for i, x in enumerate(arguments(op))]
    with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
        totals = [getattr(ops, op)(*inputs).sum() for _ in range(2)]
    leaves = [inputs[i] for i in trained]
    expected = torch.autograd.grad(totals[0], leaves)
    for i in changed:
        inputs[i].detach().zero_()
    torch.testing.assert_close(torch.autograd.grad(totals[1], leaves), expected, rtol=0, atol=0)


@pytest.mark.parametrize("op", ["geglu", "bias_gelu"])
def test_gelu_is_flat_far_into_its_tails(op):
    x, other = arguments(op)
    far = (x.detach().sign() * 1e15).requires_grad_()
    expect_definition(op, far, other, approximate="tanh")


def test_autocast_with_fp32_parameters():
    narrow = torch.bfloat16
    x, stream, row = data(3, 7, 16, dtype=narrow), data(3, 7, 16), data(16)

    def dtypes(op, *inputs):
        with torch.autocast(DEVICE, narrow):
            results = expect_definition(op, *inputs, precision=narrow)
        return [result.dtype for result in results]

    assert dtypes("rms_norm", stream, row)[0] == narrow
    assert dtypes("add_rms_norm", x, stream, row)[:2] == [narrow, torch.float32]
    assert dtypes("add_rms_norm", stream, x, row)[:2] == [narrow, torch.float32]
    assert dtypes("swiglu", x, stream)[0] == torch.float32
    assert dtypes("bias_gelu", x, row)[0] == narrow
    assert dtypes("rope", x, *data(2, 7, 16, grad=False))[0] == narrow
    assert dtypes("cross_entropy", x, labels(3, 7, classes=16))[0] == torch.float32
    head = data(21, 16), labels(3, 7), data(21)
    assert dtypes("linear_cross_entropy", stream, *head)[0] == torch.float32
    with torch.autocast(DEVICE, narrow):
        assert ops.rms_norm(stream, row, dtype=torch.float32).dtype == torch.float32


@each_op
def test_second_derivatives(op):
    inputs = arguments(op, torch.float64, rows=(3,), width=4)
    assert torch.autograd.gradgradcheck(getattr(ops, op), inputs, fast_mode=True)
    assert torch.autograd.gradcheck(
        getattr(ops, op), inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=True
    )


def test_second_derivative_through_a_tied_weight():
    weight, target = data(5, 4, dtype=torch.float64), labels(5, classes=5)
    gradients = [
        torch.autograd.grad(function(weight.sin(), weight, target), weight, create_graph=True)
        for function in (ops.linear_cross_entropy, DEFINITIONS["linear_cross_entropy"])
    ]
    torch.testing.assert_close(*gradients)


@each_op
def test_per_sample_gradients(op):
    x, *rest = (tensor.detach() for tensor in arguments(op))

    def per_sample(function):
        gradient = torch.func.grad(lambda x: as_tuple(function(x, *rest))[0].sin().sum())
        return torch.vmap(gradient)(torch.stack((x, 2 * x)))

    torch.testing.assert_close(per_sample(getattr(ops, op)), per_sample(DEFINITIONS[op]))


@each_op
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_and_a_second_backward_pass(op, reentrant):
    inputs = arguments(op)
    as_tuple(getattr(ops, op)(*inputs))[0].sum().backward()
    once = inputs[0].grad.clone()
    total = as_tuple(checkpoint(getattr(ops, op), *inputs, use_reentrant=reentrant))[0].sum()
    total.backward(retain_graph=True)
    total.backward()
    torch.testing.assert_close(inputs[0].grad, 3 * once)


@each_op
def test_inference_mode_and_the_meta_device(op):
    expected = getattr(ops, op)(*(inputs := arguments(op)))
    with torch.inference_mode():
        torch.testing.assert_close(getattr(ops, op)(*(x.clone() for x in inputs)), expected)
    on_meta = getattr(ops, op)(*(x.to("meta") for x in inputs))
    assert as_tuple(on_meta)[0].shape == as_tuple(expected)[0].shape


@each_op
def test_compile_opcheck(op):
    torch.library.opcheck(getattr(torch.ops.simmer, op).default, arguments(op))


@each_op
def test_compile_with_changing_lengths(op):
    compiled = torch.compile(getattr(ops, op), backend="aot_eager", fullgraph=True, dynamic=True)
    with (
        torch._dynamo.config.patch(error_on_recompile=True),
        torch.autocast(DEVICE, torch.bfloat16),
    ):
        for rows in ((3, 7), (5, 30)):
            expect_definition(
                op, *arguments(op, rows=rows), function=compiled, precision=torch.bfloat16
            )


def test_compile_by_inductor_reaches_the_tuner():
    def block(x, scale, cos, sin, head, target):
        normed, total = ops.add_rms_norm(ops.rope(x, cos, sin), x, scale)
        hidden = ops.swiglu(normed, ops.bias_gelu(total, scale))
        return ops.linear_cross_entropy(hidden, head, target)

    inputs = data(3, 7, 12), data(12), *data(2, 7, 12, grad=False), data(21, 12), labels(3, 7)
    compiled = torch.compile(block, fullgraph=True)
    torch.testing.assert_close(
        with_gradients(compiled, inputs, {}), with_gradients(block, inputs, {})
    )
    before = simmer.stats()["replaced_calls"]
    compiled(*inputs)
    assert simmer.stats()["replaced_calls"] > before


@pytest.mark.parametrize("op", ["add_rms_norm", "swiglu", "geglu", "bias_gelu", "rope"])
def test_each_pass_is_one_call_of_the_tuner(op):
    inputs = [x.detach() for x in arguments(op)]
    leaf = inputs[0].requires_grad_()
    cotangent = torch.ones_like(leaf)
    before = simmer.stats()
    torch.autograd.grad(as_tuple(getattr(ops, op)(*inputs))[0], leaf, cotangent)
    after = simmer.stats()
    assert after["calls"] - before["calls"] == 2
    assert after["replaced_calls"] - before["replaced_calls"] == (2 if DEVICE == "cuda" else 0)


@each_op
def test_a_call_can_name_its_implementation(op):
    function, inputs = getattr(ops, op), arguments(op)
    before = simmer.stats()["replaced_calls"]
    expect_definition(op, *inputs, function=functools.partial(function, implementation="stock"))
    assert simmer.stats()["replaced_calls"] == before
    with pytest.raises(ValueError, match="nonesuch"):
        function(*inputs, implementation="nonesuch")


def test_the_tuner_takes_added_implementations_of_both_passes():
    seen = []

    @simmer.implementation("add_rms_norm", name="added")
    def forward(x, weight, addend, dtype, eps):
        seen.append((dtype, eps))
        total = x + addend
        rstd = (total.square().mean(1, keepdim=True) + eps).rsqrt()
        return (total * rstd * weight).to(getattr(torch, dtype)), total, rstd

    @simmer.implementation("add_rms_norm_backward", name="added")
    def backward(x, weight, addend, grad, rstd, dtype, weight_grad):
        seen.append((dtype, weight_grad))
        return torch.ones_like(x), torch.ones_like(weight), None

    x, residual, weight = inputs = arguments("add_rms_norm", rows=(100,))
    ops.add_rms_norm(*inputs, 0.5, implementation="added")[0].sum().backward()
    assert seen == [("float32", 0.5), (None, True)]
    assert all((tensor.grad == 1).all() for tensor in (x, residual, weight))
    outcomes = simmer.validate(lambda: ops.add_rms_norm(*inputs)[0].sum().backward())
    verdicts = {each.op: each.verdict for each in outcomes if each.implementation == "added"}
    assert verdicts == {"add_rms_norm": "passed", "add_rms_norm_backward": "failed"}


def bad_calls():
    x, row, target = data(4, 6), data(6), labels(4, classes=6)
    yield TypeError, "rms_norm: expected x to be float32", lambda: ops.rms_norm(target)
    yield ValueError, "rms_norm: expected x to have at least one", lambda: ops.rms_norm(x[0, 0])
    yield ValueError, "rms_norm: expected x to be dense", lambda: ops.rms_norm(x.to_sparse())
    yield ValueError, "expected weight to have the sizes [6]", lambda: ops.rms_norm(x, row[:5])
    yield ValueError, f"expected weight to be on {DEVICE}", lambda: ops.rms_norm(x, row.to("meta"))
    yield ValueError, "expected eps to be zero or more", lambda: ops.rms_norm(x, eps=float("nan"))
    yield TypeError, "expected dtype to be a floating", lambda: ops.rms_norm(x, dtype=torch.int8)
    yield ValueError, "add_rms_norm: expected residual to", lambda: ops.add_rms_norm(x, row)
    yield ValueError, "swiglu: expected up to have the sizes [4, 6]", lambda: ops.swiglu(x, x.T)
    yield ValueError, 'geglu: expected approximate to be "none"', lambda: ops.geglu(x, x, "erf")
    yield ValueError, "bias_gelu: expected bias to have", lambda: ops.bias_gelu(x, x)
    yield ValueError, "the last of even size", lambda: ops.rope(x[:, :5], row[:5], row[:5])
    yield ValueError, "rope: expected sin to end in the last", lambda: ops.rope(x, row, x[:3])
    loss = ops.cross_entropy
    yield TypeError, "cross_entropy: expected target to be int64", lambda: loss(x, target.int())
    yield ValueError, "expected target to have the sizes [4]", lambda: loss(x, target[:3])
    yield ValueError, "expected reduction to be", lambda: loss(x, target, reduction="avg")
    yield ValueError, "expected label_smoothing to be", lambda: loss(x, target, label_smoothing=2)
    linear = ops.linear_cross_entropy
    yield ValueError, "weight to have the sizes [classes, 6]", lambda: linear(x, x.T, target)
    yield TypeError, "weight to be of the dtype of x", lambda: linear(x, x.half(), target)
    yield ValueError, "bias to have an element for each", lambda: linear(x, x, target, row)
    if DEVICE == "cpu":
        yield IndexError, "classes from 0 to 5 or ignore_index 0", lambda: loss(x, target, 0)
        yield IndexError, "classes from 0 to 3 or ignore_index -100", lambda: linear(x, x, target)


def test_bad_arguments_are_named():
    for kind, words, call in bad_calls():
        with pytest.raises(kind, match=f"^simmer::.*{re.escape(words)}"):
            call()


@pytest.fixture(scope="module")
def mesh():
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    yield init_device_mesh(DEVICE, (1,))
    distributed.destroy_process_group()


@pytest.mark.parametrize("op", DEFINITIONS)
def test_distributed_tensors(op, mesh):
    def through_dtensors(*inputs):
        results = as_tuple(getattr(ops, op)(*(DTensor.from_local(x, mesh) for x in inputs)))
        return tuple(result.to_local() for result in results)

    expect_definition(op, *arguments(op), function=through_dtensors)
    with torch.autocast(DEVICE, torch.bfloat16):
        inputs = arguments(op)
        expected, found = as_tuple(getattr(ops, op)(*inputs)), through_dtensors(*inputs)
    assert [x.dtype for x in found] == [x.dtype for x in expected]
