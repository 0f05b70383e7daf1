"""What belongs to the job, while trials run beside it. usage: untouched.py DEVICE CHECK"""

import ctypes
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
from common import DEVICE, ROWS, loss_of, make_batch, make_model, repeat, report

import simmer

model = make_model()


def step(rows=ROWS):
    loss_of(model(make_batch(rows))).backward()


def signals():
    # Where there is a GPU, a first backward pass starts threads of autograd's and the driver's.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    torch.ones((), requires_grad=True).backward()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGUSR1})

    repeat(step, until=lambda stats: stats["cases_tuned"] > 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    os.kill(os.getpid(), signal.SIGUSR1)
    repeat(step, until=lambda stats: stats["cases_tuned"] > 1)
    return {"polled": signal.sigtimedwait({signal.SIGUSR1}, 0).si_signo == signal.SIGUSR1}


def profiles():
    launches_of_trials = []

    @simmer.implementation("mm")
    def noted(a, b):
        if threading.current_thread() is not threading.main_thread() and DEVICE == "cpu":
            launches_of_trials.append(True)
        return torch.mm(a, b)

    streams, launches = set(), 0
    for index in range(16 if DEVICE == "cuda" else 2):
        # Each profile begins with a trial in flight, and with more cases waiting.
        rows, before = ROWS + 8 * index, simmer.stats()["trials"]
        repeat(lambda rows=rows: step(rows), until=lambda stats, n=before: stats["trials"] > n)
        activities = torch.profiler.supported_activities()
        only_gpu = DEVICE == "cuda" and index % 2 == 1
        wanted = [torch.profiler.ProfilerActivity.CUDA] if only_gpu else activities
        with torch.profiler.profile(activities=wanted) as profile:
            launches_of_trials.clear()
            for _ in range(10):
                step(rows)
                time.sleep(0.01)  # room for a trial that would run
            launches += len(launches_of_trials)
        profile.export_chrome_trace("trace.json")
        events = json.loads(Path("trace.json").read_text())["traceEvents"]
        streams |= {
            event["args"]["stream"] for event in events if "stream" in event.get("args", ())
        }
    repeat(step)
    return {"streams": len(streams), "launches_of_trials": launches}


def callbacks():
    repeat(step)
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
    has_global_callbacks = ctypes.CFUNCTYPE(ctypes.c_bool)(
        ("_ZN2at18hasGlobalCallbacksEv", library)
    )
    return {"has_global_callbacks": has_global_callbacks()}


def sync_debug():
    from language_model import make_batch, make_model

    language_model, batch = make_model(), make_batch()
    images = torch.randn(32, 64, 56, 56, device=DEVICE, requires_grad=True)
    layers = torch.nn.Conv2d(64, 64, 3), torch.nn.BatchNorm2d(64), torch.nn.MaxPool2d(2)
    network = torch.nn.Sequential(*layers).to(DEVICE)
    embedding = torch.nn.Embedding(8192, 512, device=DEVICE)

    def every_family():
        with torch.autocast(DEVICE, torch.bfloat16):
            hidden = batch[0] + embedding(batch[1].clamp(min=0))
            loss = language_model(hidden, batch[1]) + network(images).softmax(-1).mean()
        loss.backward()

    torch.cuda.set_sync_debug_mode("error")
    every_family()
    simmer.wait_until_idle()
    repeat(step)
    return {}


report(**globals()[sys.argv[2]]())
