"""Trains until Simmer has measured its gain, alone or as one of the ranks.

usage: sampled.py DEVICE [thread]
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from planted import planted
from torch import nn
from torch.utils.checkpoint import checkpoint

import simmer

device = sys.argv[1]
has_ranks = "RANK" in os.environ
outputs = []
pool = ThreadPoolExecutor(1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)

    def region(self, x):
        y = planted(self.linear(x))
        outputs.append(y.detach())
        return y.square()

    def forward(self, x):
        return checkpoint(self.region, x, use_reentrant=False).mean()


torch.manual_seed(0)
model = Model().to(device)
if has_ranks:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
x = torch.randn(64, 64, device=device)


def train():
    outputs.clear()
    model(x).backward()
    optimizer.step()
    optimizer.zero_grad()
    first, recomputed = outputs
    assert torch.equal(first, recomputed)
    return first


def step():
    return pool.submit(train).result() if "thread" in sys.argv else train()


def of_all_ranks(value):
    values = [value]
    if has_ranks:
        values *= dist.get_world_size()
        dist.all_gather_object(values, value)
    return values


stocks = step()
for _ in range(3):
    step()
simmer.wait_until_idle()
on_stock = []
while min(of_all_ranks(simmer.stats()["measurements"])) == 0:
    on_stock.append(torch.equal(step(), stocks))
    time.sleep(0.01)
steps = of_all_ranks([index for index, same in enumerate(on_stock) if same])
if os.environ.get("RANK", "0") == "0":
    print(json.dumps({"steps_on_stock": steps, "steps": len(on_stock), "stats": simmer.stats()}))
if has_ranks:
    dist.destroy_process_group()
