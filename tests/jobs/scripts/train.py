"""Trains until the tuner rests, checking every step's output against fp64."""

import torch
from common import DEVICE, loss_of, make_batch, make_model, repeat, report

model = make_model()
batch = make_batch()
truth = make_model().double()(batch.double()).detach()
random_state = (
    torch.get_device_module(DEVICE).get_rng_state if DEVICE == "cuda" else torch.get_rng_state
)
state_before = random_state()


def step():
    logits = model(batch)
    torch.testing.assert_close(logits.double(), truth, rtol=0.02, atol=0.02)
    loss_of(logits).backward()


repeat(step)
report(generator_untouched=torch.equal(state_before, random_state()))
