"""Keeps checkpointed passes in flight while an operator gives orders, and is then killed.

usage: overseen.py DEVICE SIMMER_COMMAND BAN
"""

import collections
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from common import repeat, report
from language_model import SEQUENCES, make_batch, make_model
from torch.utils.checkpoint import checkpoint

import simmer

COMMAND, BAN = sys.argv[2:]
model = make_model()
batch = make_batch()
in_flight = collections.deque()
replaced = [0]


def step():
    # Stock's loss and ours save different tensors, so a recomputation by the other one would raise.
    before = simmer.stats()["replaced_calls"]
    in_flight.append(checkpoint(model, *batch, use_reentrant=False))
    replaced.append(simmer.stats()["replaced_calls"] - before)
    if len(in_flight) > 2:
        in_flight.popleft().backward()
    time.sleep(0.01)


def order(*words, until):
    subprocess.run([COMMAND, *words], check=True, capture_output=True)
    repeat(step, until=lambda _: until(replaced[-1]))


def logged(text):
    files = Path(os.environ["SIMMER_CACHE_DIR"]).glob("choices/*")
    return sum(file.read_text().count(text) for file in files)


step()
both = replaced[-1]
order("ban", BAN, until=lambda count: count == both - 1)
order("off", until=lambda count: count == 0)

trials = simmer.stats()["trials"]
batch = make_batch(sequences=SEQUENCES + 1)
repeat(step)
trials_while_off = simmer.stats()["trials"] - trials

order("ban", "--lift", BAN, until=lambda _: logged('"orders":"off"'))
order("on", until=lambda count: count >= both and logged('"orders":"on"'))
repeat(step, until=lambda stats: stats["trials"] > trials)
report(first_replaced=both, trials_while_off=trials_while_off)
sys.stdout.flush()
os.kill(os.getpid(), signal.SIGKILL)
