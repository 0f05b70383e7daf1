"""Trains convolutions under cudnn.benchmark, and reports what later searches would have shown."""

import torch
from common import DEVICE, repeat, report

torch.backends.cudnn.benchmark = True
torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 64, 3, padding=1),
    torch.nn.Conv2d(64, 64, 5, padding=2, groups=64),
    torch.nn.ConvTranspose2d(64, 32, 2, stride=2),
).to(DEVICE, torch.bfloat16)
images = torch.randn(32, 3, 64, 64, device=DEVICE, dtype=torch.bfloat16)


def step():
    model.zero_grad()
    model(images).float().square().mean().backward()
    torch.cuda.current_stream().synchronize()


def frees():
    """Each search empties the allocator."""
    return torch.cuda.memory_stats()["num_device_free"]


step()
at_first_step = frees()
repeat(step, until=lambda stats: stats["cases_tuned"] >= 6 and stats["tuning_idle"])
report(frees_at_first_step=at_first_step, later_frees=frees() - at_first_step)
