"""Judges norms, softmax and sums in one dtype on data and settings that no probe has."""

import sys
from functools import partial

import torch
import torch.nn.functional as F
from common import DEVICE, report
from error_rule import ErrorRule

import simmer

DTYPE = getattr(torch, sys.argv[2])
SIZES = 32, 16, 1024
torch.manual_seed(0)
NORMAL, COTANGENT = torch.randn(2, *SIZES).to(DEVICE)
LOW, HIGH = (1e-6, 1e3) if torch.half == DTYPE else (1e-17, 1e15)
FIRST = torch.arange(SIZES[-1], device=DEVICE) == 0
DATA = {
    "zeros": 0 * NORMAL,
    "a constant": torch.full_like(NORMAL, 0.7),
    "low": LOW * NORMAL,
    "high": HIGH * NORMAL,
    "sparse": NORMAL * (NORMAL > 3),
    "a heavy first element": NORMAL.masked_fill(FIRST, 3e4),
    "masked": NORMAL.masked_fill(COTANGENT > 0, -1e4),
}


def batch_norm(x, eps, sizes):
    dtype = torch.promote_types(x.dtype, torch.float32)
    weight, bias = (x.new_full(sizes[1:2], one, dtype=dtype).requires_grad_() for one in (1, 0))
    return F.batch_norm(x.view(sizes), None, None, weight, bias, training=True, eps=eps)


def mean_of_rows(x, columns):
    return x.view(-1, columns).mean(-1)


def calls():
    """Each op with its implementation, and a call of it."""
    for eps in 1e-6 if torch.half == DTYPE else 1e-12, 1:
        layer_norm = partial(F.layer_norm, normalized_shape=SIZES[-1:], eps=eps)
        yield "layer_norm", "serial" if DEVICE == "cpu" else "rows", layer_norm
        if DEVICE == "cuda":
            yield "rms_norm", "rows", partial(F.rms_norm, normalized_shape=SIZES[-1:], eps=eps)
            yield "group_norm", "groups", partial(F.group_norm, num_groups=4, eps=eps)
            yield "batch_norm", "planes", partial(batch_norm, eps=eps, sizes=SIZES)
            yield "batch_norm", "columns", partial(batch_norm, eps=eps, sizes=(-1, SIZES[-1]))
    if DEVICE == "cuda":
        yield "softmax", "tiled", partial(torch.softmax, dim=-1)
        yield "log_softmax", "tiled", partial(torch.log_softmax, dim=-1)
        for dims in (1, 2), (0, 1), (0, 1, 2):
            yield "mean", "split", partial(torch.mean, dim=dims)
        if torch.__version__ >= "2.10":  # Simmer lacks the order in which 2.9 adds.
            yield "mean", "short_rows", partial(mean_of_rows, columns=256)


def results(call, data, op, implementation):
    x = data.clone().requires_grad_()
    passes = (op,) if op == "mean" else (op, f"{op}_backward")
    with simmer.force(**dict.fromkeys(passes, implementation)):
        y = call(x)
        y.backward(COTANGENT.to(DTYPE).flatten()[: y.numel()].view(y.shape).to(y.dtype))
    return y.detach(), x.grad


faults = []
rule = ErrorRule()
for op, implementation, call in calls():
    for name, values in DATA.items():
        data = values.to(DTYPE)
        runs = (data, implementation), (data, "stock"), (data.double(), "stock")
        found = (results(call, x, op, each) for x, each in runs)
        for index, (ours, stock, truth) in enumerate(zip(*found, strict=True)):
            title = f"{op} {call.keywords} by {implementation} on {name}, result {index}"
            terms = data.double().abs().mean() if op == "mean" and index == 0 else 0
            magnitude = torch.zeros_like(truth) + terms
            if fault := rule.judge(title, ours, stock, truth, magnitude, torch.finfo(DTYPE).eps):
                faults.append(f"{title} {fault}")
report(faults=faults)
