"""Takes nearly all of the GPU's memory again and again, while trials hold some of it."""

import torch
from common import make_batch, make_model, repeat, report

model = make_model().requires_grad_(False)
batch = make_batch(1 << 17)
model(batch)
stock_peak = torch.cuda.max_memory_allocated()


def products():
    model(batch)
    torch.cuda.synchronize()


torch.cuda.empty_cache()
room = torch.cuda.mem_get_info()[0] - (2 << 30)
repeat(products, until=lambda stats: stats["trials"] > 0)
peak_in_trial = torch.cuda.max_memory_allocated()
for _ in range(3):
    torch.empty(room, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    products()
repeat(products, until=lambda stats: stats["cases_tuned"] >= 2)
report(trials_raised_the_peak=peak_in_trial > stock_peak)
