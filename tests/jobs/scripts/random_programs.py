"""Seeded random programs, each run op by op and then with its chains fused.

Arguments: the device, the first seed, how many sequences of ops, and how many programs of each.
Those differ in their sizes, and in where frees, streams, threads and foreign kernels come between.
"""

import ctypes
import random
import sys
import threading
import time

import torch
import torch.nn.functional as F
from common import DEVICE, report

import simmer

FIRST, SEQUENCES, VARIATIONS = map(int, sys.argv[2:])
DTYPES = torch.float32, torch.float32, torch.bfloat16, torch.float16
DRIVER = ctypes.CDLL("libcuda.so.1")
SIDE = torch.cuda.Stream()

UNARY = [
    torch.tanh,
    torch.relu,
    F.silu,
    F.gelu,
    lambda a: a.abs().add(0.1).rsqrt(),
    lambda a: a.clamp(max=3).exp(),
    lambda a: a.clamp(-4, 4).pow(3),
    lambda a: 1 - a / 3.7,
    lambda a: a.float(),
    lambda a: a.bfloat16(),
    lambda a: a.view(-1).neg().view(a.shape) if a.is_contiguous() else a.contiguous(),
    lambda a: F.dropout(a, 0.3),
    lambda a: a * (a.float().square().mean(-1, keepdim=True) + 0.1).rsqrt(),
    lambda a: a - a.sum(-1, keepdim=True).div_(a.size(-1)),
    lambda a: F.layer_norm(a * 2, a.shape[-1:]).relu_(),
    lambda a: F.batch_norm(a, None, None, training=True) + a,
    lambda a: F.group_norm(a + 1, 1).tanh(),
    lambda a: (a / 3).softmax(-1).bfloat16(),
    lambda a: a * (a * a).sum(0).clamp(-2, 2),
    lambda a: a * F.cross_entropy(a.float().flatten(0, 1), a.argmax(-1).flatten()).clamp(max=2),
    lambda a: F.pad(a[..., 8:], (0, 8)) * a,
]
BINARY = [
    lambda a, b: a.add(b, alpha=0.3),
    lambda a, b: (a * b).clamp(-9, 9) + a,
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: torch.where(b > 0.1, a, -a),
    lambda a, b: a.masked_fill(a < b, 0.7),
    lambda a, b: torch.cat([(a - b)[..., 8:], -a[..., :8]], -1),
    lambda a, b: a * b + torch.cat([a[..., 8:], a[..., :8]], -1) * b,
    lambda a, b: (a * b, a[0].float(), a[..., :1].half())[0] + a,
]
WRITING = [
    lambda a, b: a.sub_(b, alpha=0.01),
    lambda a, b: a[1:3].mul_(0.9),
    lambda a, b: a[..., :8].fill_(0.2),
    lambda a, b: a.copy_(b),
    lambda a, b: torch.mul(b.expand_as(a), 0.5, out=a),
    lambda a, b: a.mul_(0.99).addcmul_(a.neg(), a.sign(), value=0.1),
]


def on_stream(function, *arguments):
    stream = torch.cuda.current_stream().cuda_stream
    assert function(*map(ctypes.c_void_p, [*arguments, stream])) == 0


class Program:
    def __init__(self, sequence, variation):
        self.ops, self.events = random.Random(sequence), random.Random(f"{sequence} {variation}")
        self.sizes = (
            self.events.randint(4, 9),
            self.events.randint(4, 5),
            self.events.choice([16, 64, 136, 136, 136, 8 * self.events.randint(2, 40)]),
        )
        torch.cuda.manual_seed(variation)
        self.generator = torch.Generator(DEVICE).manual_seed(variation)
        self.pool = [self.random(*self.sizes) for _ in range(4)]
        self.seen, self.layouts = [], []

    def random(self, *sizes):
        dtype = self.ops.choice(DTYPES)
        return torch.randn(sizes, device=DEVICE, dtype=dtype, generator=self.generator)

    def any(self):
        return self.ops.choice(self.pool)

    def other(self):
        views = [..., ..., ..., (0, 0), (..., slice(1)), (slice(None), slice(1)), (0, 0, 0)]
        return self.any()[self.ops.choice(views)]

    def keep(self, tensor):
        self.pool[self.ops.randrange(len(self.pool))] = tensor

    def write(self):
        a, b = self.any(), self.other()
        is_alias = (a._base is not None and a._base is b._base) or b._base is a
        self.ops.choice(WRITING)(a, b.clone() if is_alias else b)

    def differentiate(self):
        leaf = self.any().detach().requires_grad_()
        inner = self.ops.choice(UNARY)(leaf * 0.5)
        result = inner * leaf + inner
        result.backward(self.any().to(result.dtype))
        self.keep(leaf.grad)

    def rearrange(self):
        a, b, c = self.sizes
        wide, swapped = self.random(a, b, c + 16)[..., 8:-8], self.random(b, a, c).transpose(0, 1)
        self.keep(self.ops.choice([wide, swapped, self.any()]))

    def read_after_death(self):
        copy = torch.empty(self.sizes, device=DEVICE)
        temporary = self.any().float() * 2
        negative = -temporary
        address = temporary.data_ptr()
        del temporary
        on_stream(DRIVER.cuMemcpyDtoDAsync_v2, copy.data_ptr(), address, copy.nbytes)
        self.seen += [copy, negative]

    def interrupt(self):
        tensor = self.events.choice(self.pool)
        match self.events.randrange(7):
            case 0:
                self.seen.append(tensor.cpu().to(DEVICE))
            case 1:
                on_stream(DRIVER.cuMemsetD8Async, tensor.data_ptr(), 0, 16)
            case 2:
                thread = threading.Thread(target=lambda: self.seen.append(tensor.flip(0)))
                thread.start()
                thread.join()
            case 3:
                SIDE.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(SIDE):
                    tensor.mul_(1.5).sub_(0.1)
                torch.cuda.current_stream().wait_stream(SIDE)
            case 4:
                (tensor * 2).untyped_storage().resize_(0)
            case 5:
                torch.cuda.empty_cache() if self.events.random() < 0.05 else time.sleep(0.002)
            case _:
                self.seen.append(tensor @ tensor.mT)

    def run(self):
        steps = [lambda: self.keep(self.ops.choice(UNARY)(self.any()))] * 3
        steps += [lambda: self.keep(self.ops.choice(BINARY)(self.any(), self.other()))] * 3
        steps += [self.write, self.write, self.differentiate, self.rearrange, self.read_after_death]
        for _ in range(8):
            self.ops.choice(steps)()
            if self.events.random() < 0.15:
                self.interrupt()
        tensors = self.pool + self.seen
        layouts = [(each.dtype, each.shape, each.stride()) for each in tensors]
        layouts.append(torch.cuda.get_rng_state().tolist())
        return layouts, torch.cat([each.flatten().float() for each in tensors])


def are_same(ours, stocks):
    same = (ours.view(torch.int32) == stocks.view(torch.int32)) | (ours.isnan() & stocks.isnan())
    return same.all().item()


wrong, programs = [], 0
for sequence in range(FIRST, FIRST + SEQUENCES):
    for variation in range(VARIATIONS):
        with simmer.force(chain="stock"):
            layouts, expected = Program(sequence, variation).run()
        own_layouts, values = Program(sequence, variation).run()
        with simmer.force(chain="stock"):
            if own_layouts != layouts or not are_same(values, expected):
                wrong.append((sequence, variation))
        programs += 1
report(programs=programs, wrong=wrong)
