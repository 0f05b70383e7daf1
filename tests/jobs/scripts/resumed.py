"""Trains steps FIRST to LAST from `state.pt` if FIRST is not 0, and prints the weights' digest.

usage: resumed.py DEVICE ordinary|deterministic FIRST LAST
"""

import hashlib
import sys

import torch
import torch.nn.functional as F
from common import CLASSES, DEVICE, ROWS, make_batch, make_model, report

import simmer

torch.use_deterministic_algorithms(sys.argv[2] == "deterministic")
first, last = map(int, sys.argv[3:])
model = make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
if first > 0:
    for part, state in zip((model, optimizer), torch.load("state.pt"), strict=True):
        part.load_state_dict(state)

for step in range(first, last):
    torch.manual_seed(step)
    labels = torch.randint(CLASSES, (ROWS,), device=DEVICE)
    F.cross_entropy(model(make_batch()).float(), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == first:
        simmer.wait_until_idle()  # whatever the cache can change, it has changed by now

torch.save((model.state_dict(), optimizer.state_dict()), "state.pt")
weights = torch.cat([weight.detach().flatten() for weight in model.parameters()])
report(digest=hashlib.sha256(weights.cpu().view(torch.int16).numpy()).hexdigest())
