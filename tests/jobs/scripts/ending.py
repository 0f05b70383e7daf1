"""Ends while a trial is in flight, and leaves a file whose time says when.

usage: ending.py DEVICE WAY STEPS_INTO_THE_TRIAL FILE
"""

import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
from common import DEVICE, make_batch, make_model

import simmer

model = make_model()
batch = make_batch()
while simmer.stats()["trials"] == 0:
    model(batch)
    time.sleep(0.005)
for _ in range(int(sys.argv[3])):
    model(batch)
    time.sleep(0.001)
Path(sys.argv[4]).touch()

match sys.argv[2]:
    case "exit":
        sys.exit(7)
    case "exception":
        raise ValueError("the job's own")
    case "interrupt":
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background shells ignore it
        os.kill(os.getpid(), signal.SIGINT)
    case "thread":
        thread = threading.Thread(target=lambda: (model(batch), ctypes.CDLL(None).exit(9)))
        thread.start()
        thread.join()
    case "fork":
        if os.fork() == 0:
            right = torch.mm(torch.ones(8, 16), torch.ones(16, 4)).sum() == 512
            status = 0 if right and not simmer.stats()["active"] else 1
            # A child cannot run CUDA's exit handlers.
            (os._exit if DEVICE == "cuda" else sys.exit)(status)
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
