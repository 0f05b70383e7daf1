"""Two ranks that compute much alike. Rank 0 prints what stayed alike, and what left stock where.

usage: replicas.py DEVICE torchrun|spawn SCENARIO...

Each rank reads the bundle `bundle-RANK` if there is one.
"""

import os
import sys
from pathlib import Path

if "RANK" in os.environ and Path(f"bundle-{os.environ['RANK']}").exists():
    os.environ["SIMMER_CACHE_PATH"] = f"bundle-{os.environ['RANK']}"

import collections
import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

if sys.argv[2] == "spawn" and "RANK" not in os.environ:
    # Nothing tells these ranks how many they are until they make their group.
    children = [
        subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"RANK": rank})
        for rank in "01"
    ]
    sys.exit(max(abs(child.wait()) for child in children))

import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import DEVICE
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import parallel
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import simmer

RANK = int(os.environ["RANK"])
ROWS, WIDTH, INNER = (256, 192, 1023) if DEVICE == "cuda" else (48, 32, 600)
STEPS = 3
replaced = collections.Counter()


@contextlib.contextmanager
def counting(phase):
    before = simmer.stats()["replaced_calls"]
    yield
    replaced[phase] += simmer.stats()["replaced_calls"] - before


def is_alike(tensors):
    own = torch.cat([tensor.detach().flatten() for tensor in tensors]).cpu().view(torch.int32)
    both = [torch.empty_like(own), torch.empty_like(own)]
    dist.all_gather(both, own)
    return torch.equal(*both)


def make_block():
    layers = nn.Linear(WIDTH, INNER, bias=False), nn.Tanh(), nn.Linear(INNER, WIDTH, bias=False)
    return nn.Sequential(*layers).to(DEVICE)


def make_batch(seed):
    return torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def train(model, update, seed=RANK):
    for _ in range(STEPS):
        with counting("forward"):
            loss = model(make_batch(seed).requires_grad_()).square().mean()
        with counting("backward"):
            loss.backward()
        with counting("update"):
            update()
        model.zero_grad()


def descend(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, foreach=False).step


def with_optimizer(optimizer):
    model = DistributedDataParallel(make_block())
    average = torch.optim.swa_utils.AveragedModel(
        model.module, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn()
    )
    step = optimizer(model.parameters()).step
    train(model, lambda: (step(), average.update_parameters(model.module)))
    return [*model.parameters(), *average.module.parameters()]


def muon():
    return with_optimizer(torch.optim.Muon)


def adafactor():
    return with_optimizer(torch.optim.Adafactor)


def adafactor_of_transformers():
    from transformers.optimization import Adafactor

    return with_optimizer(Adafactor)


def hand_written_muon():
    """Without torch.optim, and even without no_grad."""
    model = DistributedDataParallel(make_block())

    def update():
        for weight in model.parameters():
            x = weight.grad + 1e-3 * weight
            x = x / x.square().sum().sqrt()
            weight.data -= 0.1 * (1.5 * x - 0.5 * (x @ x.T) @ x).detach()

    train(model, update)
    return list(model.parameters())


def compressed_gradients():
    model = DistributedDataParallel(make_block())
    state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=8, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    train(model, descend(model))
    return list(model.parameters())


def evaluation():
    model = DistributedDataParallel(make_block())
    train(model, descend(model))
    with torch.no_grad(), counting("update"):
        return [model(make_batch(seed=7))]


def second_model():
    """Trained on the same data by each rank, in the middle of the first one's pass."""
    model, second = DistributedDataParallel(make_block()), make_block()
    for _ in range(STEPS):
        with counting("forward"):
            loss = model(make_batch(RANK)).square().mean()
        with counting("update"):
            second(make_batch(seed=7)).square().mean().backward()
        with counting("backward"):
            loss.backward()
    return [weight.grad for weight in second.parameters()]


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.block, self.reentrant = make_block(), reentrant

    def forward(self, x):
        runs = []

        def region(x):
            runs.append(self.block(x).detach())
            assert torch.equal(runs[0], runs[-1]), "another implementation recomputed the pass"
            return self.block(x).tanh()

        return checkpoint(region, x, use_reentrant=self.reentrant)


def checkpoints():
    model = DistributedDataParallel(nn.Sequential(Checkpointed(True), Checkpointed(False)))
    train(model, descend(model))
    return list(model.parameters())


def compiled():
    model = DistributedDataParallel(make_block())
    train(torch.compile(model, backend="aot_eager"), descend(model))
    return list(model.parameters())


def fsdp():
    model = FullyShardedDataParallel(make_block(), device_id=0)
    train(model, descend(model))
    return [torch.zeros(1)]


def fsdp2():
    model = nn.Sequential(make_block(), Checkpointed(False))
    mesh = init_device_mesh(DEVICE, (2,))
    for module in *model, model:
        fully_shard(module, mesh=mesh)
    train(model, descend(model))
    with torch.no_grad():  # an evaluation, and the gathering of weights for a checkpoint
        model(make_batch(seed=7))
        if DEVICE == "cpu":  # gloo cannot do this on a GPU
            model[0][0].weight.full_tensor()
    replaced.clear()
    train(model, descend(model))
    return [torch.zeros(1)]


class Summed(torch.autograd.Function):
    """Adds over the ranks in one pass, and does nothing in the other."""

    @staticmethod
    def forward(context, x, in_forward):
        context.in_forward = in_forward
        return Summed.perhaps(x, in_forward)

    @staticmethod
    def backward(context, gradient):
        return Summed.perhaps(gradient, not context.in_forward), None

    @staticmethod
    def perhaps(x, adds):
        x = x.clone()
        if adds:
            dist.all_reduce(x)
        return x


class Split(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = make_block()
        with torch.no_grad():
            self.block[0].weight.mul_(1 + RANK)

    def forward(self, x):
        return Summed.apply(self.block(Summed.apply(x, False)), True)


def with_replicated_ends(middle, wrap_first=lambda first: first, wrap=lambda model: model):
    first, last = make_block(), make_block()
    model = wrap(nn.Sequential(wrap_first(first), middle, last))
    train(model, descend(model), seed=7)
    return [*first.parameters(), *last.parameters()]


def hand_written_split():
    return with_replicated_ends(Split())


def split_within_ddp():
    group, _ = dist.new_subgroups(group_size=1)
    return with_replicated_ends(
        Split(), wrap=lambda model: DistributedDataParallel(model, process_group=group)
    )


def split_after_ddp():
    dist.new_group()
    return with_replicated_ends(Split(), wrap_first=DistributedDataParallel)


def dtensor():
    block = nn.Sequential(nn.Linear(WIDTH, 64), nn.Tanh(), nn.Linear(64, WIDTH)).to(DEVICE)
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    mesh = init_device_mesh(DEVICE, (2,))
    return with_replicated_ends(parallel.parallelize_module(block, mesh, plan, src_data_rank=None))


def in_new_thread(model):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(train, model, descend(model)).result()
    return list(model.parameters())


def thread():
    return in_new_thread(DistributedDataParallel(make_block()))


def exchange_in_thread():
    dist.new_group()
    block = make_block()
    block.register_forward_hook(lambda _module, _inputs, output: Summed.apply(output, True))
    return in_new_thread(DistributedDataParallel(block))


# From here on the cache is loaded, so that a stored winner serves its case's first call.
F.linear(make_batch(0), make_batch(0))
simmer.wait_until_idle()
if sys.argv[2] == "spawn":
    store = Path("store").absolute().as_uri()
    dist.init_process_group("gloo", init_method=store, rank=RANK, world_size=2)
else:
    dist.init_process_group("gloo")
if DEVICE == "cuda":
    torch.cuda.set_device(0)

outcomes = {}
for name in sys.argv[3:]:
    print(name, file=sys.stderr)  # to place a crash
    torch.manual_seed(0)
    replaced.clear()
    outcomes[name] = {"alike": is_alike(globals()[name]()), **replaced}
simmer.wait_until_idle(timeout=0)  # gives the worker its turn to store the cases
dist.destroy_process_group()
if RANK == 0:
    print(json.dumps(outcomes))
