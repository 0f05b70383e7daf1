"""Optimizers' steps on large tensors, and calls on lists that Simmer must leave to stock."""

import torch
from common import DEVICE
from exactness import report_calls

torch.manual_seed(0)
SIZES = [(4096, 4096), (33,), (4096, 4096), (), (4096, 4096), (5000, 4104), (0,)]


def tensors(dtype=torch.float32):
    return [torch.randn(sizes, device=DEVICE, dtype=dtype) for sizes in SIZES]


def summary(results):
    """A sample of each tensor, a sum of all its bits, and how often autograd saw it change."""
    parts = []
    for tensor in results:
        bits = tensor.detach().float().flatten().view(torch.int32).long()
        parts += [bits[::1009], bits.sum()[None], bits.new_tensor([tensor._version])]
    return torch.cat(parts)


def steps(optimizer_type, dtype=torch.float32, **options):
    def call():
        weights = [tensor.requires_grad_() for tensor in tensors(dtype)]
        optimizer = optimizer_type(weights, foreach=True, **options)
        for _ in range(3):
            for weight, gradient in zip(weights, tensors(dtype), strict=True):
                weight.grad = gradient
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
        return summary(weights + [weight.grad for weight in weights])

    return call


def on_lists(function, change=lambda first, second: None):
    def call():
        first, second = tensors(), tensors()
        change(first, second)
        return summary(function(first, second) or first)

    return call


def lerp(first, second):
    torch._foreach_lerp_(first, second, 0.7)


def replace_second(make):
    return lambda first, second: second.__setitem__(1, make(first[1]))


SERVED = {
    "AdamW": steps(torch.optim.AdamW),
    "Adam in bf16": steps(torch.optim.Adam, torch.bfloat16, weight_decay=0.1),
    "SGD": steps(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True),
    "roots": on_lists(lambda first, _: torch._foreach_sqrt(first)),
    "lerp": on_lists(lerp),
}
PASSED_ON = {
    "mixed dtypes": on_lists(torch._foreach_add_, replace_second(torch.Tensor.half)),
    "a size that does not fit": on_lists(lerp, replace_second(lambda tensor: tensor[1:].clone())),
    "a list that is too short": on_lists(lerp, lambda _, second: second.pop()),
    "a tensor in both lists": on_lists(lerp, replace_second(lambda tensor: tensor)),
    "too few scalars": on_lists(lambda first, _: torch._foreach_div_(first, [2.0, 3.0])),
    "a scalar out of range": on_lists(lambda first, _: torch._foreach_mul_(first, 1e300)),
    "a factor on the CPU": on_lists(lambda first, _: torch._foreach_mul_(first, torch.tensor(2.0))),
}
report_calls(SERVED, PASSED_ON)
