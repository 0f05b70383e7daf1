"""Prints a digest of what each overload returns or raises. Small integers keep results exact."""

import hashlib

import torch
from common import DEVICE, report

torch.manual_seed(0)
torch.set_num_threads(2)  # eigen_tbb takes no case with fewer


def integers(*sizes, dtype):
    return torch.randint(-2, 3, sizes).to(DEVICE, dtype)


def calls(dtype):
    a, b, c = (integers(*sizes, dtype=dtype) for sizes in ((3, 9, 13), (3, 13, 7), (3, 9, 7)))
    nan = torch.full_like(c[0, 0], torch.nan)
    return [
        lambda: torch.mm(a[0], b[0]),
        lambda: torch.mm(a[0], b[0], out=torch.empty_like(c[0])),
        lambda: torch.mm(a[0], b[0], out=c.new_empty(0)),
        lambda: torch.mm(a[0], b[0], out=c.new_empty(7, 9).T),
        lambda: torch.mm(a[0, :, ::2], b[0, ::2]),
        lambda: torch.mm(torch._neg_view(a[0]), b[0]),
        lambda: torch.mm(a[0, :, :0], b[0, :0]),
        lambda: torch.addmm(c[0, 0], a[0], b[0]),
        lambda: torch.addmm(c[0], a[0], b[0], alpha=2, beta=0.5),
        lambda: torch.addmm(c[0], a[0], b[0], alpha=-1, beta=3),
        lambda: torch.addmm(c[0], a[0], b[0], alpha=0),
        lambda: torch.addmm(nan, a[0], b[0], beta=0),
        lambda: torch.addmm(c[0], a[0], b[0], out=torch.empty_like(c[0])),
        lambda: c[0].clone().addmm_(a[0], b[0]),
        lambda: torch.bmm(a, b),
        lambda: torch.bmm(a, b[:1].expand(3, -1, -1), out=torch.empty_like(c)),
        lambda: torch.baddbmm(c[0, 0], a, b),
        lambda: torch.baddbmm(c, a, b, beta=2, out=torch.empty_like(c)),
        lambda: c.clone().baddbmm_(a, b, alpha=2),
        lambda: torch.mm(a[0], a[0]),
        lambda: torch.mm(a[0], b[0].double()),
        lambda: torch.addmm(a[0], a[0], b[0]),
        lambda: c[0, :1].clone().addmm_(a[0], b[0]),
        lambda: torch.mm(a[0], b[0], out=c[0, :1].expand(9, 7).clone()),
        lambda: torch.bmm(a, b[:2]),
    ]


def outcome(call):
    try:
        result = call()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    values = hashlib.sha256(result.double().add(0).cpu().contiguous().numpy()).hexdigest()
    return f"{result.dtype} {result.shape} {result.stride()} {values}"


dtypes = torch.float32, torch.bfloat16, torch.float16
report(outcomes=[outcome(call) for dtype in dtypes for call in calls(dtype)])
