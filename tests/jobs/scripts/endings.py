"""Runs ending.py many times, in forks that are spared the import of torch.

usage: endings.py DEVICE FOLDER WAY...
"""

import gc
import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

import torch  # noqa: F401

DEVICE, FOLDER, *WAYS = sys.argv[1:]
AT_ONCE = min(len(os.sched_getaffinity(0)), 8)
HANG_SECONDS = 120

running = {}
endings = []


def reap():
    child, status = os.wait()
    way, stamp = running.pop(child)
    seconds = time.time() - stamp.stat().st_mtime if stamp.exists() else None
    endings.append({"way": way, "status": os.waitstatus_to_exitcode(status), "seconds": seconds})


gc.freeze()  # or each child would spend most of its time collecting torch's modules
for run, way in enumerate(WAYS):
    if len(running) == AT_ONCE:
        reap()
    stamp = Path(FOLDER, f"ending-{run}")
    if (child := os.fork()) == 0:
        signal.alarm(HANG_SECONDS)
        os.environ["SIMMER_CACHE_DIR"] = f"{FOLDER}/cache-{run}"
        sys.argv[2:] = way, str(run % 11), str(stamp)
        runpy.run_path(str(Path(__file__).with_name("ending.py")))
        sys.exit()
    running[child] = way, stamp
while running:
    reap()
print(json.dumps(endings))
