"""Replaces the kernel of a product that Simmer has served, and takes the replacement back."""

import torch
from common import DEVICE, report

import simmer

ones = torch.ones(64, 64, device=DEVICE, dtype=torch.half)


def product():
    before = simmer.stats()["replaced_calls"]
    return float(ones.mm(ones)[0, 0]), simmer.stats()["replaced_calls"] > before


outcomes = [product()]
library = torch.library.Library("aten", "IMPL", DEVICE.upper())
library.impl("mm", lambda a, b: a.new_full((a.size(0), b.size(1)), 7))
outcomes.append(product())
del library
outcomes.append(product())
report(outcomes=outcomes)
