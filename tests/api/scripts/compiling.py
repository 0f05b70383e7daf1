"""Trains, forks and exits while an implementation is in its first run, which never ends."""

import os
import sys
import threading
import time
import warnings

import torch

import simmer

has_begun = threading.Event()
interval = sys.getswitchinterval()


@simmer.op
def twice(x):
    return x + x


@simmer.implementation(twice)
def endless(x):
    assert threading.current_thread() is not threading.main_thread()
    has_begun.set()
    while True:
        try:
            time.sleep(1000) if sys.argv[2] == "blocked" else torch.ones(8).sum()
        except Exception:
            continue


x = torch.ones(1 << 20, device=sys.argv[1])
while not has_begun.is_set():
    twice(x)
    time.sleep(0.01)
assert sys.getswitchinterval() < interval
for _ in range(20):
    assert twice(x)[0] == 2
warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # from Python 3.12 on
if (child := os.fork()) == 0:
    os._exit(int(twice(torch.ones(1))))
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
sys.exit(7)
