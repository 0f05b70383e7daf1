"""Trains from one seed, and prints a digest of every step's results."""

import hashlib
import sys

import torch
from common import loss_of, make_batch, make_model, report

torch.use_deterministic_algorithms(sys.argv[2] == "deterministic")
model = make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
digest = hashlib.sha256()
for _ in range(10):
    logits = model(make_batch())
    loss_of(logits).backward()
    optimizer.step()
    optimizer.zero_grad()
    digest.update(logits.detach().cpu().view(torch.int16).numpy())
report(digest=digest.hexdigest())
