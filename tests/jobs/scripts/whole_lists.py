"""Fused optimizers' steps and lists' norms, and calls of theirs that Simmer must leave to stock."""

import torch
from common import DEVICE
from exactness import report_calls

torch.manual_seed(0)
SIZES = [(2048, 1024), (0,), (33,), (), (513, 257), (8, 4, 3, 3), *[(5, n) for n in range(200)]]


def tensors(dtype=torch.float32):
    made = [torch.randn(sizes, device=DEVICE, dtype=dtype) for sizes in SIZES]
    made[4] = torch.cat([made[2], made[4].flatten()])[33:].view_as(made[4])  # misaligned
    made[5] = made[5].contiguous(memory_format=torch.channels_last)
    return made


def summary(results):
    """All their bits, and how often autograd saw each change."""
    versions = torch.tensor([tensor._version for tensor in results], device=DEVICE)
    return torch.cat([*(tensor.detach().float().flatten() for tensor in results), versions.float()])


def steps(optimizer_type, dtype=torch.float32, scales=False, captures=False, **options):
    def call():
        weights = [tensor.requires_grad_() for tensor in tensors(dtype)]
        for weight, gradient in zip(weights, tensors(dtype), strict=True):
            weight.grad = gradient
        optimizer = optimizer_type(weights, fused=True, capturable=captures, **options)
        for step in range(3):
            if scales:  # as GradScaler does
                optimizer.grad_scale = torch.tensor(3.0, device=DEVICE)
                optimizer.found_inf = torch.tensor(float(step == 1), device=DEVICE)
            optimizer.step()
        if captures:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                optimizer.step()
            graph.replay()
            graph.replay()
        states = [each for state in optimizer.state.values() for each in state.values()]
        return summary(weights + [weight.grad for weight in weights] + states)

    return call


def one_step(change):
    def call():
        lists = [[tensor.abs() for tensor in tensors()] for _ in range(4)]
        counts = [torch.ones((), device=DEVICE) for _ in SIZES]
        change(lists)
        numbers = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.1, "eps": 1e-8}
        torch._fused_adamw_(*lists, [], counts, amsgrad=False, maximize=False, **numbers)
        return summary(lists[0])

    return call


def norms(dtype=torch.float32, change=lambda tensors: tensors, *arguments):
    return lambda: torch.stack(torch._foreach_norm(change(tensors(dtype)), *arguments))


SERVED = {
    "AdamW": steps(torch.optim.AdamW),
    "AdamW in bf16": steps(torch.optim.AdamW, torch.bfloat16, lr=0.1, betas=(0.0, 0.95)),
    "Adam in fp16": steps(torch.optim.Adam, torch.float16, lr=0.1, maximize=True),
    "scaled gradients": steps(torch.optim.AdamW, scales=True),
    "a rate on the CPU": steps(torch.optim.AdamW, lr=torch.tensor(0.3)),
    "a graph": steps(torch.optim.AdamW, captures=True, lr=torch.tensor(0.3, device=DEVICE)),
    "a call by hand": one_step(lambda lists: None),
    "norms": norms(),
    "norms in bf16": norms(torch.bfloat16),
}
PASSED_ON = {
    "AMSGrad": steps(torch.optim.AdamW, amsgrad=True),
    "Adam's decay": steps(torch.optim.Adam, weight_decay=0.1),
    "fp64": steps(torch.optim.AdamW, torch.float64),
    "mixed dtypes": one_step(lambda lists: lists[1].__setitem__(2, lists[1][2].half())),
    "a tensor in two lists": one_step(lambda lists: lists[1].__setitem__(3, lists[0][3])),
    "norms of order 1": norms(torch.float32, list, 1),
    "norms in another dtype": norms(torch.bfloat16, list, 2, torch.float32),
    "the norm of a slice": norms(change=lambda tensors: [tensors[0][:, ::2]]),
    "no norms": norms(change=lambda _: []),
}
report_calls(SERVED, PASSED_ON)
