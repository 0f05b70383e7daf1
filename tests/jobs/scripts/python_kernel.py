"""Forks while a trial is in a kernel that needs the GIL. Each trial calls `full`."""

import os
import threading
import time

import torch
from common import DEVICE, make_batch, make_model, repeat, report

entered, forking, left = threading.Event(), threading.Event(), threading.Event()


def full(size, value, **options):
    if threading.get_ident() != threading.main_thread().ident and not entered.is_set():
        entered.set()
        forking.wait()
        time.sleep(0.05)  # so that the fork is the first to take the GIL
        left.set()
    return torch.empty(size, **options).fill_(value)


library = torch.library.Library("aten", "IMPL", DEVICE.upper())
library.impl("full", full)
os.register_at_fork(before=forking.set)

model, batch = make_model(), make_batch()
repeat(lambda: model(batch), until=lambda stats: entered.is_set() or stats["tuning_idle"])
assert entered.is_set()
if (child := os.fork()) == 0:
    os._exit(0 if left.is_set() else 1)
report(forked_inside_the_kernel=os.waitpid(child, 0)[1] != 0)
