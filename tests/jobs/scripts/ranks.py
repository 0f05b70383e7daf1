"""Data-parallel training under torchrun, in which each rank has its own cache and choices.

usage: ranks.py DEVICE BACKEND FOLDER FORCING_OF_RANK_0
"""

# ruff: noqa: E402
import os
import sys

BACKEND, FOLDER, FORCING = sys.argv[2:]
RANK = int(os.environ["RANK"])
# Simmer reads these as torch is imported.
os.environ["SIMMER_CACHE_DIR"] = f"{FOLDER}/cache-{RANK}"
os.environ["SIMMER_FORCE"] = FORCING if RANK == 0 else "layer_norm=stock"

import json
import time
from pathlib import Path

import torch
import torch.distributed as dist
from common import DEVICE
from language_model import assert_near, gradients, make_batch, make_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import simmer

if DEVICE == "cuda":
    torch.cuda.set_device(0)  # for every rank, which only gloo allows
dist.init_process_group(BACKEND)
RANKS = dist.get_world_size()
batch = make_batch(seed=RANK)


def is_alike_on_all_ranks(tensors):
    own = torch.cat([tensor.detach().flatten() for tensor in tensors]).view(torch.int32)
    first = own.clone()
    dist.broadcast(first, 0)
    return holds_on_all_ranks(torch.equal(own, first))


def holds_on_all_ranks(condition):
    vote = torch.tensor(int(condition), device=DEVICE)
    dist.all_reduce(vote, dist.ReduceOp.MIN)
    return bool(vote)


def mean_gradients_in_fp64():
    model = make_model().double()
    batches = [make_batch(seed=rank) for rank in range(RANKS)]
    return gradients(model, sum(model(x.double(), labels) for x, labels in batches) / RANKS)


def train_replicas():
    """Until every rank's tuner rests, comparing the replicas after each step."""
    model = DistributedDataParallel(make_model())
    parameters = list(model.parameters())
    optimizers = (
        torch.optim.AdamW(parameters[:2], foreach=True),
        torch.optim.Adam(parameters[2:4], foreach=False),
        torch.optim.SGD(parameters[4:], momentum=0.9, foreach=False),
    )
    deadline = time.monotonic() + 200
    steps = 0
    while not holds_on_all_ranks(steps > 3 and simmer.stats()["tuning_idle"]):
        assert time.monotonic() < deadline, simmer.stats()
        model(*batch).backward()
        if steps == 0:
            assert_near([p.grad for p in parameters], mean_gradients_in_fp64(), 1e-4)
        torch.nn.utils.clip_grad_norm_(parameters, 0.1)
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()
        steps += 1
        assert is_alike_on_all_ranks(parameters), f"the replicas differ after step {steps}"


def check_shards():
    model = make_model()
    mesh = init_device_mesh(DEVICE, (RANKS,))
    for module in model.projection, model.head, model:
        fully_shard(module, mesh=mesh)
    truths = [truth.chunk(RANKS)[RANK] for truth in mean_gradients_in_fp64()]
    before = simmer.stats()["replaced_calls"]
    for _ in range(3):
        model(*batch).backward()
        assert_near([p.grad.to_local() for p in model.parameters()], truths, 1e-4)
        model.zero_grad()
    assert RANK > 0 or simmer.stats()["replaced_calls"] > before


train_replicas()
stats = simmer.stats()
model = make_model()
choices_differ = not is_alike_on_all_ranks(gradients(model, model(*make_batch())))
check_shards()
Path(FOLDER, f"rank-{RANK}.json").write_text(json.dumps(stats | {"choices_differ": choices_differ}))
dist.destroy_process_group()
if RANK == 0:
    print("{}")  # the last line must be JSON, and the Gloo of torch 2.9 prints too
