"""Takes nearly all of the GPU's memory again and again, while trials hold some of it."""

import torch
from common import DTYPE, WIDTH, make_batch, repeat, report

# Aligned, or `padded` could serve, whose scratch memory is as large as a trial's.
layers = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, 8192)
model = torch.nn.Sequential(*layers).to("cuda", DTYPE).requires_grad_(False)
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
report(peak_growth=peak_in_trial - stock_peak)
