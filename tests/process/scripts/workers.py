"""Starts workers in several ways, and prints what each has found as one JSON list.

usage: workers.py DEVICE SCENARIO [ARGUMENT]
"""

import ctypes
import gc
import json
import multiprocessing
import os
import signal
import socket
import sys
import threading
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from planted import planted
from torch import nn
from torch.utils.data import DataLoader

import simmer

DEVICE = sys.argv[1]
HANG_SECONDS = 200
FORK = multiprocessing.get_context("fork")
warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # from Python 3.12 on


def tell(rank, **found):
    Path(f"found-{rank}").write_text(json.dumps(found))


def product(device=DEVICE):
    ones = torch.ones(64, 64, device=device)
    assert ones.mm(ones).sum() == 64**3


def leaves_stock(step):
    """Whether a step does, once all that can be tuned is."""
    for _ in range(3):
        step()
    assert simmer.wait_until_idle()
    before = simmer.stats()["replaced_calls"]
    for _ in range(2):
        step()
    return simmer.stats()["replaced_calls"] > before


def alike():
    """A call that every worker makes on the same data."""
    return planted(torch.linspace(0, 1, 4096, device=DEVICE))


def join_group(rank):
    dist.init_process_group("gloo", f"file://{Path('store').absolute()}", rank=rank, world_size=2)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(2048, device=DEVICE))

    def forward(self, x):
        return planted(x * self.scale).sum()


def train(rank):
    before_group = leaves_stock(alike)
    join_group(rank)
    model = nn.parallel.DistributedDataParallel(Model())
    own = leaves_stock(lambda: model(torch.full((2048,), rank + 1.0, device=DEVICE)).backward())
    tell(rank, alike=[before_group, leaves_stock(alike)], own=own, calls=simmer.stats()["calls"])
    dist.destroy_process_group()


def compute_alike(rank):
    tell(rank, alike=leaves_stock(alike), active=simmer.stats()["active"])


def compute_in_group(rank):
    join_group(rank)
    compute_alike(rank)
    dist.barrier()
    dist.destroy_process_group()


def run_processes(function, count):
    processes = [FORK.Process(target=function, args=(rank,)) for rank in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count


def data_parallel():
    with simmer.disabled():
        product("cpu")
    torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    Path("summary").write_text(simmer.summary())


def started(method, count):
    torch.multiprocessing.start_processes(compute_alike, nprocs=int(count), start_method=method)


def in_group():
    run_processes(compute_in_group, 2)


def independent():
    run_processes(compute_alike, 2)


def after_a_call():
    product()
    started("fork", 1)


def notebook():
    from accelerate import notebook_launcher

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    notebook_launcher(compute_by_variables, num_processes=2, use_port=str(port))


def compute_by_variables():
    compute_alike(int(os.environ["RANK"]))


def load(_):
    product("cpu")
    return dict(simmer.stats())


def loaded(method):
    loader = DataLoader([0], collate_fn=load, num_workers=1, multiprocessing_context=method)
    (stats,) = loader
    tell(0, active=stats["active"], calls=stats["calls"])


def fork_and_end(number):
    if (child := os.fork()) == 0:
        signal.alarm(HANG_SECONDS)
        product()
        assert simmer.wait_until_idle()
        with simmer.disabled():
            product()
        tell(number, active=simmer.stats()["active"], calls=simmer.stats()["calls"])
        (os._exit, sys.exit, ctypes.CDLL(None).exit)[number % 3](7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def busy(count):
    """Forks beside a thread that keeps taking Simmer's locks, and later beside the tuner too."""
    done = threading.Event()

    def take_locks():
        while not done.is_set():
            simmer.stats()
            simmer.implementations("mm")
            with simmer.disabled():
                pass

    thread = threading.Thread(target=take_locks, daemon=True)
    thread.start()
    gc.freeze()  # or each child would spend most of its time collecting torch's modules
    for number in range(2 * int(count)):
        if number >= int(count):
            torch.ones(16 + number, 64).mm(torch.ones(64, 64))
            simmer.wait_until_idle(0)
        fork_and_end(number)
    done.set()
    thread.join()


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:])
    files = sorted(Path().glob("found-*"), key=lambda file: int(file.name.partition("-")[2]))
    print(json.dumps([json.loads(file.read_text()) for file in files]))
