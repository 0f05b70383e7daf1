"""Loads Simmer, and forks before the first op, as launchers and data pipelines do."""

import json
import os
import sys
from importlib import import_module
from pathlib import Path

import torch


def threads():
    return len(list(Path("/proc/self/task").iterdir()))


before = threads()
import_module("simmer")
started = threads() - before
if os.fork() == 0:
    ones = torch.ones(16, 16, device=sys.argv[1])
    os._exit(0 if ones.mm(ones).sum() == 16**3 else 1)
print(json.dumps({"threads": started, "child": os.waitstatus_to_exitcode(os.wait()[1])}))
