"""Trains until the tuner rests, and prints the counters. It never imports simmer."""

import json
import sys
import time

import torch

stats = sys.modules["simmer"].stats
torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 255))
model.half()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batch, labels = torch.randn(96, 64).half(), torch.randint(255, (96,))

losses = []
deadline = time.monotonic() + 200
while len(losses) < 20 or not stats()["tuning_idle"]:
    assert time.monotonic() < deadline, stats()
    optimizer.zero_grad()
    loss = torch.nn.functional.nll_loss(model(batch).float().log_softmax(1), labels)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0]
print(json.dumps(stats()))
