"""Runs real calls of one family of row-wise ops, and saves what each returns or raises."""

import sys
from functools import partial

import torch
import torch.nn.functional as F
from common import DEVICE, repeat, report
from torch.utils.checkpoint import checkpoint

import simmer

ROWS, CLASSES = 600, 1001
torch.manual_seed(0)
DATA = torch.randn(ROWS, CLASSES).to(DEVICE)
LABELS = torch.randint(CLASSES, (ROWS,)).to(DEVICE)
LABELS[::7] = -100
WEIGHT = torch.rand(CLASSES).to(DEVICE) + 0.5


def with_gradient(function, dtype=torch.float32):
    x = DATA.to(dtype, copy=True).requires_grad_()
    result = function(x)
    cotangent = DATA.flatten()[: result.numel()].view(result.shape).to(result.dtype)
    return result, *torch.autograd.grad(result, x, cotangent)


def loss(x, labels=LABELS, **options):
    return F.cross_entropy(x, labels, **options)


def under_autocast(function, dtype=torch.bfloat16):
    return lambda: with_gradient(torch.autocast(DEVICE, dtype)(function), dtype)


def gradient_penalty(x):
    value = loss(x, weight=WEIGHT, label_smoothing=0.1)
    return torch.autograd.grad(value, x, create_graph=True)[0].square().sum()


def checkpointed(reentrant):
    x = DATA.clone().requires_grad_()
    checkpoint(lambda y: loss(y.tanh()), x, use_reentrant=reentrant).backward()
    return (x.grad,)


def saved_transposed(x):
    with torch.autograd.graph.saved_tensors_hooks(lambda y: y.t().contiguous(), torch.t):
        return loss(x)


def backward_twice(retain):
    x = DATA.clone().requires_grad_()
    value = loss(x)
    value.backward(retain_graph=retain)
    value.backward()
    return (x.grad,)


def batched_cotangents():
    x = DATA.clone().requires_grad_()
    return torch.autograd.grad(loss(x), x, WEIGHT[:2], is_grads_batched=True)


def cross_entropy():
    """Pairs of a call and whether it must leave stock."""

    def of(function=loss, **options):
        return lambda: with_gradient(partial(function, **options))

    for reduction in "mean", "sum", "none":
        yield of(reduction=reduction), True
        yield of(reduction=reduction, weight=WEIGHT, label_smoothing=0.1), True
    yield of(lambda x: loss(x, reduction="none").sum()), True
    yield of(lambda x: loss(x, reduction="none").mul_(2)), True
    yield of(labels=torch.full_like(LABELS, -100)), True
    yield of(lambda x: loss(x[:, :-1], LABELS.clamp(max=CLASSES - 2))), True
    yield under_autocast(loss), True
    yield under_autocast(partial(loss, weight=WEIGHT, label_smoothing=0.1)), True
    yield of(gradient_penalty), True
    yield of(saved_transposed), True
    yield partial(checkpointed, reentrant=True), True
    yield partial(checkpointed, reentrant=False), True
    yield partial(backward_twice, retain=True), True
    yield partial(backward_twice, retain=False), True
    yield batched_cotangents, True
    yield lambda: [loss(DATA)], True
    yield lambda: [torch.inference_mode()(loss)(DATA)], False
    yield lambda: [torch.func.grad(loss)(DATA)], False
    yield lambda: torch.func.jvp(loss, (DATA,), (DATA,)), False
    yield of(labels=DATA.softmax(0)), False
    yield of(labels=LABELS[1:]), False
    yield of(weight=WEIGHT[1:]), False
    yield of(weight=WEIGHT.half()), False
    yield of(label_smoothing=2.0), False
    if DEVICE == "cpu":
        yield of(labels=LABELS + 1), False


def training():
    copies = 32 if DEVICE == "cuda" else 1
    x = DATA.repeat(copies, 1).bfloat16().requires_grad_()
    labels = LABELS.repeat(copies)

    def step():
        with torch.autocast(DEVICE, torch.bfloat16):
            value = checkpoint(loss, x, labels, label_smoothing=0.1, use_reentrant=False)
        return torch.autograd.grad(value, x)[0].cpu()

    def call():
        first = step()
        repeat(step, until=lambda stats: stats["cases_tuned"] > 0)
        return first, step()

    yield call, False


def bad_label():
    def call():
        value = loss(DATA, LABELS + 1)
        return [value.cpu()]

    yield call, False


def softmax():
    masked = torch.zeros_like(DATA)
    masked[::5] = masked[:, 500:] = -torch.inf
    for function in torch.softmax, torch.log_softmax:
        yield partial(with_gradient, partial(function, dim=1)), True
        yield lambda f=function: with_gradient(lambda x: f(x + masked, -1)), True
        yield under_autocast(partial(function, dim=-1), torch.half), True
        yield partial(with_gradient, partial(function, dim=0)), False
        yield partial(function, DATA, 2), False


def sums():
    cube = DATA.view(20, 30, CLASSES)
    for function in torch.sum, torch.mean:
        yield partial(with_gradient, function), True
        for dims in 0, -1, (0, 1), (2, 0), 1:
            yield lambda f=function, d=dims: [f(cube, d), f(cube, d, keepdim=True)], True
        yield lambda f=function: [f(DATA.bfloat16(), 0, dtype=torch.float32)], True
        yield lambda f=function: [f(DATA.T, 1)], True
        yield lambda f=function: [f(DATA, 0, dtype=torch.half), f(DATA.double(), 0)], False
        yield partial(function, DATA, (0, -2)), False
        yield partial(function, DATA, 2), False


def embedding():
    tokens = LABELS.clamp(min=0, max=ROWS - 1).repeat(4, 1)

    def call(indices=tokens, **options):
        table = DATA[:, :200].clone().requires_grad_()
        vectors = F.embedding(indices, table, **options)
        return torch.autograd.grad(vectors, table, DATA[:, :800].reshape(vectors.shape))

    yield call, True
    yield partial(call, padding_idx=0), True
    yield partial(call, tokens[:1].int().expand(4, -1), padding_idx=-1), True
    yield partial(call, scale_grad_by_freq=True), False


def optimizers():
    def step(kind, **options):
        parameter = torch.nn.Parameter(DATA.clone())
        parameter.grad = DATA.clone()
        torch.nn.utils.clip_grad_norm_([parameter], 1, foreach=options.get("foreach"))
        kind([parameter], **options).step()
        return [parameter]

    for kind in torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW:
        for options in {"foreach": False}, {"foreach": True}, {"fused": True}:
            yield partial(step, kind, **options), False


def outcome(call, must_leave_stock):
    before = simmer.stats()["replaced_calls"]
    try:
        result = [tensor.detach().cpu() for tensor in call()]
    except (RuntimeError, ValueError, IndexError) as error:
        result = f"{type(error).__name__}: {str(error).splitlines()[0]}"
    return result, must_leave_stock, simmer.stats()["replaced_calls"] > before


family, path = sys.argv[2:]
torch.save([outcome(*pair) for pair in globals()[family]()], path)
report()
