"""Keeps 97% of the GPU's memory in use, around a batched product with unusual strides."""

import torch
from common import repeat, report

BATCH, ROWS, DEPTH, COLUMNS = 1920, 256, 512, 255
a = torch.ones(ROWS, BATCH, DEPTH, device="cuda", dtype=torch.half).transpose(0, 1)
b = torch.ones(BATCH, DEPTH, COLUMNS, device="cuda", dtype=torch.half)
addend = torch.ones(COLUMNS, device="cuda", dtype=torch.half)


def step():
    least, most = torch.baddbmm(addend, a, b).aminmax()
    assert least.item() == most.item() == DEPTH + 1


step()
free, total = torch.cuda.mem_get_info()
# What the step needs is in torch's cache by now, and a block this large cannot come from there.
ballast = torch.empty(free - int(0.03 * total), dtype=torch.uint8, device="cuda")
repeat(step, until=lambda stats: stats["cases_tuned"] > 0)
report()
