"""A small model whose products have candidates on either device. Any of them may win."""

import json
import sys
import time

import torch

import simmer

DEVICE = sys.argv[1]
ROWS, WIDTH, CLASSES = (4096, 512, 8191) if DEVICE == "cuda" else (96, 64, 255)
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16

if DEVICE == "cpu":
    torch.set_num_threads(1)


def make_model():
    torch.manual_seed(0)
    layers = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, CLASSES)
    return torch.nn.Sequential(*layers).to(DEVICE, DTYPE)


def make_batch(rows=ROWS):
    return torch.randn(rows, WIDTH, device=DEVICE, dtype=DTYPE)


def loss_of(logits):
    return logits.float().square().mean()


def repeat(step, until=lambda stats: stats["tuning_idle"]):
    deadline = time.monotonic() + 120
    step()
    while not until(simmer.stats()):
        assert time.monotonic() < deadline, simmer.stats()
        step()
    for _ in range(3):
        step()


def report(**results):
    print(json.dumps(simmer.stats() | results))
    # On a busy host, autograd's GPU thread may still hold the results of the last `autograd.grad`.
    # Releasing them while Python finalises aborts the process.
    time.sleep(0.5 if DEVICE == "cuda" else 0)
