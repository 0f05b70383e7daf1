"""A winner that passes every trial, and kills the job from its Nth call of the job's on.

usage: crashing.py DEVICE N [raise], where 0 never kills, and with `raise` it only lacks memory
"""

import os
import signal
import sys
import threading

import torch
from common import DEVICE, report

import simmer

FATAL_CALL = int(sys.argv[2])


@simmer.op
def tripled(x: torch.Tensor) -> torch.Tensor:
    for _ in range(300):
        result = x * 3
    return result


def kill():
    if "raise" in sys.argv:
        raise torch.OutOfMemoryError("no room")
    if DEVICE == "cpu":
        os.kill(os.getpid(), signal.SIGKILL)
    nowhere = torch._C._construct_storage_from_data_pointer(256, torch.device("cuda", 0), 4096)
    torch.empty(0, device=DEVICE).set_(nowhere).add_(1)


def is_fatal():
    is_the_jobs = threading.current_thread() is threading.main_thread()
    return is_the_jobs and 0 < FATAL_CALL <= simmer.stats()["replaced_calls"] + 1


@simmer.implementation(tripled, name="killer")
def killer(x):
    result = x * 3
    if is_fatal():
        kill()
    return result


x = torch.ones(4096, device=DEVICE)
tripled(x)
simmer.wait_until_idle()
for _ in range(10):
    assert tripled(x).eq(3).all()
report()
