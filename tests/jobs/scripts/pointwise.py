"""Copies and elementwise calls: those that Simmer serves, and those that it must leave to stock."""

import torch
import torch.nn.functional as F
from common import DEVICE
from exactness import report_calls

torch.manual_seed(0)
SIZES = (4, 8, 130, 64)
x = torch.randn(SIZES, device=DEVICE)
half = torch.randn(SIZES, device=DEVICE).bfloat16()
heads = torch.randn(4, 130, 8, 64, device=DEVICE).bfloat16().transpose(1, 2)
gate = torch.randn(4, 8, 130, 128, device=DEVICE).bfloat16()[..., :64]
angles = torch.randn(130, 64, device=DEVICE)
mask = angles > 0
bits = torch.randint(-(2**15), 2**15, SIZES, device=DEVICE, dtype=torch.int16)
ACTIVATIONS = (F.relu, F.gelu, F.silu, torch.tanh, torch.sigmoid)


def gradient(function):
    leaf = heads.detach().requires_grad_()
    return torch.autograd.grad(function(leaf), leaf, gate)[0]


def rotary(q):
    turned = torch.cat((-q[..., 32:], q[..., :32]), -1)
    return (q * angles.cos() + turned * angles.sin()).bfloat16()


def shifted(call):
    flat = x.flatten().clone()
    return call(flat[2::2], flat[1:-1:2])


def on_side_stream():
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        result = half.to(torch.float32, non_blocking=True)
    stream.synchronize()
    return result


def beside_lazy_clone():
    original = half.clone()
    changed = torch._lazy_clone(original).add_(angles)
    return torch.stack((original, changed))


SERVED = {
    "cast": half.float,
    "side stream": on_side_stream,
    "contiguous": heads.contiguous,
    "channels last": lambda: x.transpose(1, 3).clone(memory_format=torch.contiguous_format),
    "NaN payloads": lambda: bits.view(torch.bfloat16).mT.contiguous(),
    "broadcast copy": lambda: torch.empty_like(half).copy_(angles),
    "add": lambda: x + heads,
    "add alpha": lambda: torch.add(heads, x, alpha=0.3),
    "add number": lambda: gate + 3,
    "add in place": lambda: half.clone().add_(x, alpha=-2),
    "copy on write": beside_lazy_clone,
    "sub": lambda: torch.sub(gate, 0.1, alpha=7),
    "sub out": lambda: torch.sub(half, angles, out=torch.empty_like(heads)),
    "mul": lambda: heads * angles,
    "mul number": lambda: 0.1 * gate,
    "mul by 0-d": lambda: half * angles[0, 0],
    "mul in place": lambda: x.clone().mul_(mask),
    "div": lambda: heads / gate,
    "div number": lambda: x[:1].expand(SIZES) / 1.7,
    "div by zero": lambda: gate / 0,
    "where": lambda: torch.where(mask, heads, 0.1),
    "masked_fill": lambda: heads.masked_fill(mask, torch.finfo(torch.bfloat16).min),
    "masked_fill_": lambda: x.clone().masked_fill_(mask, -torch.inf),
    "stack": lambda: torch.stack((heads, gate, half), 2),
    "after an empty cache": lambda: torch.cat((heads.new_empty(0), heads), -2),
    "dense gelu": lambda: F.gelu(bits.view(torch.bfloat16)),
    "dense gelu gradient": lambda: torch.ops.aten.gelu_backward(half, bits.view(torch.bfloat16)),
    "roll": lambda: heads.roll((-3, 200), (1, -2)),
    "flat roll": lambda: x.roll(5),
    "rotary": lambda: rotary(heads),
    "rotary gradient": lambda: gradient(rotary),
    "gelu by tanh": lambda: F.gelu(gate, approximate="tanh"),
    **{f.__name__: lambda f=f: f(gate) for f in ACTIVATIONS},
    **{f"{f.__name__} gradient": lambda f=f: gradient(f) for f in ACTIVATIONS},
}
PASSED_ON = {
    "small": lambda: half[0, 0] + angles,
    "alike": lambda: heads * heads,
    "to the host": lambda: half.cpu(),
    "from the host": lambda: half.cpu().pin_memory().to(DEVICE, non_blocking=True),
    "negated": lambda: torch.empty_like(x).copy_(torch._neg_view(half)),
    "zero tensor": lambda: x.clone().copy_(
        torch._efficientzerotensor(SIZES, dtype=torch.half, device=DEVICE)
    ),
    "sparse": lambda: x + x.to_sparse(),
    "complex": lambda: gate * 1j,
    "double": lambda: angles.double() + x,
    "host tensor": lambda: gate * torch.tensor(0.1),
    "number first": lambda: 1 - gate,
    "resized out": lambda: torch.add(x, half, out=x.new_empty(0)),
    "interleaved": lambda: shifted(torch.Tensor.add_),
    "floor": lambda: torch.div(x, half, rounding_mode="floor"),
    "wider empty": lambda: torch.cat((half, x.new_empty(0)), 1),
    "empty beside channels last": lambda: torch.cat((x.permute(0, 3, 1, 2), x.new_empty(0)), 1),
    "bad sizes": lambda: x + half[..., :3],
    "bad device": lambda: x + angles.cpu(),
    "bad alpha": lambda: torch.add(x, half, alpha=1e300),
    "bad cast": lambda: bits.clone().mul_(x),
    "bad growth": lambda: angles.clone().add_(half),
    "bad expansion": lambda: x[:1].expand(SIZES).copy_(half),
    "bad sub": lambda: x - mask,
    "bad filling": lambda: half.masked_fill(mask, 3.4e38),
    "bad gelu": lambda: F.gelu(gate, approximate="other"),
    "bad cat": lambda: torch.cat((x, half), 4),
    "no cat": lambda: torch.cat(()),
    "bad roll": lambda: x.roll(1, 4),
}
report_calls(SERVED, PASSED_ON)
