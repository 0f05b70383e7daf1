"""Attention in a checkpoint under DDP. Rank 0 prints, for each step, whether it left stock."""

import json

import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import DEVICE
from language_model import assert_near, gradients
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import simmer

HEADS, HEAD = 4, 64
runs = []


class Attention(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        torch.manual_seed(0)
        self.projection, self.dtype = nn.Linear(HEADS * HEAD, 3 * HEADS * HEAD, bias=False), dtype

    def region(self, x):
        heads = self.projection(x).unflatten(-1, (3, HEADS, HEAD)).permute(2, 0, 3, 1, 4)
        operands = [part.to(self.dtype).contiguous() for part in heads]
        before = simmer.stats()["replaced_calls"]
        result = F.scaled_dot_product_attention(*operands)
        runs.append((simmer.stats()["replaced_calls"] - before, result.detach().clone()))
        return result.to(x.dtype).square()  # saves a tensor, so the recomputation comes this far

    def forward(self, x):
        return checkpoint(self.region, x, use_reentrant=False).sum()


def make_batch(rank):
    generator = torch.Generator().manual_seed(rank)
    return torch.randn(2, 128, HEADS * HEAD, generator=generator).to(DEVICE)


dist.init_process_group("gloo")
wide = Attention(torch.float64).to(DEVICE, torch.float64)
truths = gradients(wide, sum(wide(make_batch(rank).double()) for rank in range(2)) / 2)
model = DistributedDataParallel(Attention(torch.bfloat16).to(DEVICE))
replaced = []
for _ in range(4):
    runs.clear()
    model(make_batch(dist.get_rank())).backward()
    (first_count, first), (second_count, second) = runs
    assert first_count == second_count, "another backend recomputed the pass"
    assert torch.equal(first, second)
    assert_near([weight.grad for weight in model.parameters()], truths, 0.05)
    model.zero_grad()
    replaced.append(first_count)
if dist.get_rank() == 0:
    print(json.dumps(replaced))
dist.destroy_process_group()
