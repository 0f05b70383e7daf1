"""Indexing as routers, relative positions and graph networks do it, forward and backward.

The data are small integers, whose sums have the same bits in any order.
"""

import torch
from common import DEVICE
from exactness import report_calls

torch.manual_seed(0)


def data(*sizes, dtype=torch.bfloat16):
    return torch.randint(-2, 3, sizes, device=DEVICE).to(dtype)


def indices(rows, *sizes, lowest=0):
    return torch.randint(lowest, rows, sizes, device=DEVICE)


def with_gradient(function, *sizes):
    def call():
        table = data(*sizes).requires_grad_()
        result = function(table)
        (gradient,) = torch.autograd.grad(result, table, data(*result.shape))
        return torch.cat([result.detach().flatten(), gradient.flatten()])

    return call


def put(rows, accumulate):
    table = data(4096, 128)
    table.index_put_((rows,), data(len(rows), 128), accumulate)
    return table.add_(table._version)


def relative_positions(scores):
    return scores.gather(-1, indices(64, 96, 96).expand(40, 96, 96))


def messages():
    targets = indices(500, 9000, 1).expand(9000, 64)
    return data(500, 64).scatter_add(0, targets, data(9000, 64))


def add_rows(**options):
    return data(500, 64).index_add_(0, indices(500, 9000), data(9000, 64), **options)


SERVED = {
    "a router": with_gradient(lambda x: x[indices(999, 4000, lowest=-999)], 999, 256),
    "a small table": with_gradient(lambda x: x[indices(169, 49, 49)], 169, 3),
    "columns": lambda: data(700, 90)[:, indices(90, 20, 20, lowest=-90)],
    "a middle dimension": lambda: data(9, 70, 64)[:, indices(70, 500).int()],
    "neighbours": with_gradient(lambda x: x.index_select(-2, indices(500, 9000)), 500, 64),
    "relative positions": with_gradient(relative_positions, 40, 96, 64),
    "transposed positions": with_gradient(lambda x: relative_positions(x).mT, 40, 96, 64),
    "messages": messages,
    "added rows": add_rows,
    "written rows": lambda: put(torch.randperm(4096, device=DEVICE) - 4096, accumulate=False),
    "accumulated rows": lambda: put(indices(99, 3000, lowest=-99), accumulate=True),
}
PASSED_ON = {
    "two subscripts": lambda: data(70, 70, 64)[indices(70, 9000), indices(70, 9000)],
    "a mask": lambda: data(9000, 64)[data(9000) > 0],
    "indices on the CPU": lambda: data(500, 64)[indices(500, 9000).cpu()],
    "a transposed table": lambda: data(64, 500).t()[indices(500, 9000)],
    "too many subscripts": lambda: torch.ops.aten.index(data(9), [indices(9, 1 << 18), None]),
    "a dimension out of range": lambda: data(500, 64).index_select(2, indices(500, 9000)),
    "floating indices": lambda: data(500, 64).index_select(0, data(9000)),
    "scaled rows": lambda: add_rows(alpha=2),
    "rows that do not fit": lambda: data(500, 64).index_add(0, indices(500, 9000), data(9000, 65)),
}
report_calls(SERVED, PASSED_ON)
