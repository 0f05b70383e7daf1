"""Serves an op on valid indices, and then gives it one that is out of range.

usage: bad_index.py DEVICE OP INDEX
"""

import os
import sys

import torch
from common import DEVICE, report

import simmer

table, values = torch.zeros(512, 512, device=DEVICE), torch.ones(2048, 512, device=DEVICE)
indices = torch.zeros(2048, dtype=torch.long, device=DEVICE)
call = {
    "index_select": lambda: table.index_select(0, indices),
    "index": lambda: table[indices],
    "index_add": lambda: table.index_add_(0, indices, values),
    "index_put": lambda: table.index_put_((indices,), values, accumulate=True),
    "scatter_add": lambda: table.scatter_add_(1, indices.expand(512, -1), values.t()),
}[sys.argv[2]]
call()
served = simmer.stats()["replaced_calls"]
indices[1000] = int(sys.argv[3])
try:
    call()
    torch.cuda.synchronize()
    report(served=served, error="")
except RuntimeError as error:
    report(served=served, error=str(error))
sys.stdout.flush()
os._exit(0)  # the context is lost
