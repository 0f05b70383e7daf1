"""profiled.py DEVICE SCENARIO: jobs that go on until `simmer profile` has written report.json."""

import ctypes
import os
import sys
import time
from pathlib import Path

import torch
from planted import planted
from torch import nn
from torch.profiler import profile
from torch.utils.checkpoint import checkpoint

import simmer

device, scenario = sys.argv[1:]
ROWS, WIDTH = (16384, 1024) if device == "cuda" else (64, 64)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.Hardtanh()).to(device)
optimizers = [torch.optim.SGD(layer.parameters(), lr=1e-3) for layer in model[:2]]
x = torch.randn(ROWS, WIDTH, device=device)
images = torch.randn(2, 4, 8, 8, 8, device=device)
filters = torch.randn(6, 4, 3, 3, 3, device=device)


def until_reported(step):
    deadline = time.monotonic() + 200
    while Path("report.json").stat().st_size == 0:
        assert time.monotonic() < deadline
        step()


def step():
    for _ in range(2):
        model(x).sum().backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def varied():
    def varied_step():
        step()
        planted(x[:8])
        torch.sort(x[:4])
        torch.flip(x, [0])
        torch.conv3d(images, filters)

    until_reported(varied_step)


def chained():
    heads = torch.randn(2, 8, 1024, 64, device=device, dtype=torch.bfloat16, requires_grad=True)
    attend = nn.functional.scaled_dot_product_attention
    lists = [torch.ones(1 << 16, device=device) for _ in range(200)]

    def chained_step():
        torch.flip((x * 2 + 1).tanh(), [0])
        torch._foreach_mul_(lists, 1.0)
        torch._foreach_add_(lists, 0.0)
        checkpoint(attend, heads, heads, heads, use_reentrant=False).sum().backward()

    until_reported(chained_step)


def inference():
    def forward():
        with torch.no_grad():
            for _ in range(3):
                model(x)
            torch.sort(x[:4])

    for _ in range(200):
        forward()
        time.sleep(0.001)
    until_reported(forward)


def graphed():
    def capture_and_replay():
        model(x).sum().backward()
        graph.replay()

    graph = torch.cuda.CUDAGraph()
    torch.flip(x, [0])
    with torch.cuda.graph(graph):
        torch.flip(x, [0])
    until_reported(capture_and_replay)


def own_profile(steps):
    with profile() as own:
        for _ in range(steps):
            step()
    names = [event.name for event in own.events()]
    assert (names.count("aten::addmm"), names.count("simmer")) == (2 * steps, 0)


def always_profiled():
    own_profile(20)


def sometimes_profiled():
    # Whatever the phase of Simmer's profile, one of these begins in it.
    for pause in range(8):
        own_profile(1)
        for _ in range(pause):
            step()
    until_reported(step)


def ends_while_recorded():
    for _ in range(8):
        step()


def ranks():
    global model
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
    is_done = torch.zeros(1)
    while not is_done:
        step()
        is_done = torch.tensor([float(Path("report.json").stat().st_size)])
        torch.distributed.all_reduce(is_done)
    torch.distributed.destroy_process_group()


def forks():
    def step_and_fork():
        step()
        if (child := os.fork()) == 0:
            ctypes.CDLL(None).exit(int(torch.ones(3).sum()))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3

    until_reported(step_and_fork)


globals()[scenario]()
assert simmer.stats()["troubles"] == 0
