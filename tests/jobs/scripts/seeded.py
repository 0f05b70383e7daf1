"""Trains from one seed, and prints a digest of ten steps' results. It can train on until idle."""

import hashlib
import sys

import torch
from common import loss_of, make_batch, make_model, repeat, report

torch.use_deterministic_algorithms(sys.argv[2] == "deterministic")
model = make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def step():
    logits = model(make_batch())
    loss_of(logits).backward()
    optimizer.step()
    optimizer.zero_grad()
    return logits.detach().cpu()


digest = hashlib.sha256()
for _ in range(10):
    digest.update(step().view(torch.int16).numpy())
if "until-idle" in sys.argv:
    repeat(step)
report(digest=digest.hexdigest())
