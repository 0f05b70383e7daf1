"""Products of ever new shapes, and what memory the process holds along the way.

usage: soak.py DEVICE SHAPES SECONDS
"""

import ctypes
import math
import os
import subprocess
import sys
import time

import torch
from common import DEVICE, DTYPE, report

SHAPES, SECONDS = map(int, sys.argv[2:])
STAGES = 5
PRIME = 7919
SIDE = math.ceil(SHAPES ** (1 / 3))
# Large enough on a GPU to be worth tuning.
SMALLEST = 1024 if DEVICE == "cuda" else 1
memory = torch.randn((SMALLEST + SIDE) ** 2, device=DEVICE, dtype=DTYPE)


def multiply(shape):
    mixed = shape * PRIME % SIDE**3  # so that every stage has sizes of all kinds
    m, n, k = (SMALLEST + mixed // SIDE**digit % SIDE for digit in range(3))
    torch.mm(memory[: m * k].view(m, k), memory[: k * n].view(k, n))


class HeapInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def host_bytes():
    """What malloc has handed out, since the resident size also moves with fragmentation."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = HeapInfo
    _, _, _, _, mapped, _, _, in_arenas, _, _ = mallinfo2().counts
    return mapped + in_arenas


def device_bytes():
    if DEVICE != "cuda":
        return 0
    query = "nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"
    for line in subprocess.check_output(query, text=True).splitlines():
        process, mebibytes = line.split(", ")
        if int(process) == os.getpid():
            return int(mebibytes) << 20
    # In a container the ids are the host's, and the whole GPU must do.
    free, total = torch.cuda.mem_get_info()
    return total - free


stages = []
for stage in range(STAGES):
    shapes = range(stage * SHAPES // STAGES, (stage + 1) * SHAPES // STAGES)
    start, start_cpu = time.monotonic(), time.thread_time()
    for shape in shapes:
        multiply(shape)
    call_us = (time.thread_time() - start_cpu) * 1e6 / len(shapes)
    # A trial in flight holds memory that it will give back, so the least reading counts.
    readings = [device_bytes()]
    while time.monotonic() - start < SECONDS / STAGES:
        for shape in list(shapes[::97]) * 50:  # these recur, and so are tuned
            multiply(shape)
        readings.append(device_bytes())
    device = {"device": min(readings), "device_peak": max(readings)}
    stages.append({"host": host_bytes(), **device, "call_us": call_us})
report(stages=stages)
