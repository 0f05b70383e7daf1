"""Saves what normalisation layers return or raise, with their gradients and running statistics."""

import sys

import torch
from common import DEVICE, report
from torch import nn
from torch.nn import functional

torch.manual_seed(0)
SIXTEEN_BITS = (torch.bfloat16, torch.float16) if DEVICE == "cuda" else ()


def data(*sizes, dtype=torch.float32, layout=torch.contiguous_format):
    return (torch.randn(sizes) + 2).to(DEVICE, dtype, memory_format=layout)


def trained(layer, x, backward=lambda y: y.backward(torch.randn_like(y))):
    for parameter in layer.to(DEVICE).parameters():
        nn.init.normal_(parameter)
    y = layer(x.requires_grad_())
    backward(y)
    # Stock's batch norm rounds partial sums to the data's dtype, even for fp32 parameters.
    grads = [p.grad.to(x.dtype) for p in layer.parameters() if p.requires_grad]
    return [y, x.grad, *grads, *layer.buffers()]


def overflowing(y):
    grad = torch.ones_like(y)
    grad.view(-1)[-1] = torch.inf
    y.backward(grad)


def batch_norms():
    for dtype in (torch.float32, *SIXTEEN_BITS):
        for layout in (torch.contiguous_format, torch.channels_last):
            yield trained(nn.BatchNorm2d(24), data(40, 24, 28, 28, dtype=dtype, layout=layout))
    sizes = 40, 24, 28, 28
    yield trained(nn.BatchNorm2d(24, eps=0.5, momentum=None), data(*sizes))
    yield trained(nn.BatchNorm2d(24, affine=False, track_running_stats=False), data(*sizes))
    yield trained(nn.BatchNorm2d(24).eval(), data(*sizes))
    yield trained(nn.InstanceNorm2d(24, affine=True), data(*sizes))
    yield trained(nn.BatchNorm1d(24), data(1000, 24))
    yield [t.isfinite() for t in trained(nn.BatchNorm2d(24), data(*sizes), overflowing)]
    legit, running = torch.ops.aten._native_batch_norm_legit, [data(24), data(24)]
    yield [*legit(data(*sizes), data(24), None, *running, True, 0.3, 1e-5), *running]
    yield legit.no_stats(data(*sizes), None, data(24), True, 0.3, 1e-5)


def group_norms():
    for dtype in (torch.float32, *SIXTEEN_BITS):
        yield trained(nn.GroupNorm(4, 24, dtype=dtype), data(6, 24, 28, 28, dtype=dtype))
    yield trained(nn.GroupNorm(4, 24, eps=0.5, affine=False), data(6, 24, 99))
    yield trained(nn.GroupNorm(4, 24), data(6, 24, 28, 28, layout=torch.channels_last))


def row_norms():
    for dtype in (torch.float32, *SIXTEEN_BITS):
        yield trained(nn.LayerNorm(256, dtype=dtype), data(3, 50, 256, dtype=dtype))
        yield trained(nn.RMSNorm(256, dtype=dtype), data(3, 50, 256, dtype=dtype) / 1000)
    yield trained(nn.LayerNorm((4, 64), eps=0.5, bias=False), data(50, 4, 64))
    yield trained(nn.LayerNorm(256, elementwise_affine=False), data(50, 256))
    yield trained(nn.LayerNorm(256).requires_grad_(False), data(50, 256))
    yield trained(nn.LayerNorm(256), data(50, 512)[:, ::2])
    yield trained(nn.LayerNorm(256), data(2, 1024, 256), lambda y: y.sum().backward())
    yield [t.isfinite() for t in trained(nn.LayerNorm(256), data(50, 256), overflowing)]


def errors():
    x = data(40, 24, 256)
    for call in (
        lambda: functional.layer_norm(x, (255,)),
        lambda: functional.layer_norm(x, (1, 40, 24, 256)),
        lambda: functional.layer_norm(x, (256,), data(255)),
        lambda: functional.layer_norm(x, (256,), data(256, dtype=torch.float64)),
        lambda: functional.group_norm(x, 5),
        lambda: functional.batch_norm(x, data(23), data(23), training=True),
        lambda: functional.batch_norm(x, data(24), None, training=True),
    ):
        try:
            yield type(call()).__name__
        except (RuntimeError, ValueError) as error:
            yield str(error).splitlines()[0]


torch.save([*batch_norms(), *group_norms(), *row_norms()], sys.argv[2])
report(errors=list(errors()))
