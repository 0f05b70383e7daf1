"""Keeps three checkpointed passes in flight while choices change, and compares recomputations."""

import collections
import sys

import torch
from common import loss_of, make_batch, make_model, repeat, report
from planted import planted
from torch.utils.checkpoint import checkpoint

from simmer import stats

model = make_model()
in_flight = collections.deque()
recomputations = 0


def forward():
    runs = []

    def region(batch):
        global recomputations
        before = stats()["replaced_calls"]
        logits, factor = model(batch), planted(batch[:8].detach().float())
        runs.append((stats()["replaced_calls"] - before, logits.detach().clone()))
        assert runs[0][0] == runs[-1][0], "another implementation recomputed the pass"
        assert torch.equal(runs[0][1], runs[-1][1])
        recomputations += len(runs) - 1
        return loss_of(logits) + factor.mean()

    batch = make_batch().requires_grad_()
    in_flight.append(checkpoint(region, batch, use_reentrant=sys.argv[2] == "reentrant"))


def step():
    forward()
    in_flight.popleft().backward()


forward()
forward()
repeat(step)
report(recomputations=recomputations)
