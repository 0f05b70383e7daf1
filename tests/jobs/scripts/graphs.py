"""Captures graphs in global mode while trials run, and checks their replays."""

import torch
from common import make_batch, make_model, repeat, report

model = make_model().requires_grad_(False)
batch = make_batch()
stream = torch.cuda.Stream()
stream.wait_stream(torch.cuda.current_stream())
captures = 0


def step():
    global captures
    with torch.cuda.stream(stream):
        for _ in range(20):
            expected = model(batch)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="global")
        logits = model(batch)
        graph.capture_end()
        graph.replay()
        torch.testing.assert_close(logits, expected, rtol=0.02, atol=0.02)
    captures += 1


repeat(step)
report(captures=captures)
