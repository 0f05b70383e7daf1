"""Calls an op whose reference is slow in trials, and prints who served and where it first ran."""

import json
import sys
import threading
import time

import helpers
import torch

import simmer

threads = []


def is_job():
    return threading.current_thread() is threading.main_thread()


@simmer.op
def twice(x):
    time.sleep(0 if is_job() else 0.25)
    return x + x


@simmer.implementation(twice)
def quick(x):
    threads.append("job" if is_job() else "worker")
    return helpers.doubled(x)


x = torch.ones(2000, device=sys.argv[1])
twice(x)
simmer.wait_until_idle()
assert twice(x).equal(2 * x)
print(json.dumps(simmer.stats() | {"threads": threads}))
