"""Grouped products through autograd, with sizes that change in every call, and FP8 products."""

import torch
from common import DEVICE, report

import simmer

GROUPS, ROWS, TERMS, COLUMNS = 6, 1500, 136, 264


def passes(x, weights, ends, cotangent):
    x, weights = (tensor.detach().requires_grad_() for tensor in (x, weights))
    out = torch._grouped_mm(x, weights.mT, offs=ends)
    return out, *torch.autograd.grad(out, (x, weights), cotangent)


def truths(x, weights, ends, cotangent):
    x, weights = (tensor.double().requires_grad_() for tensor in (x, weights))
    parts = x.tensor_split(ends.tolist())
    out = torch.cat([part @ matrix.T for part, matrix in zip(parts, weights, strict=False)])
    return out, *torch.autograd.grad(out, (x, weights), cotangent[: len(out)].double())


def error_of(results, operands):
    used = operands[2][-1].item()
    worst = 0
    for result, truth in zip(results, truths(*operands), strict=True):
        rows = slice(used if result.dim() == 2 else None)
        error = (result[rows] - truth[rows]).norm() / truth[rows].norm()
        worst = max(worst, error.nan_to_num(1).item() / torch.finfo(result.dtype).eps)
    return worst


def errors_in(dtype, implementation):
    shapes = (ROWS, TERMS), (GROUPS, COLUMNS, TERMS), (ROWS, COLUMNS)
    x, weights, cotangent = (torch.randn(shape, device=DEVICE, dtype=dtype) for shape in shapes)
    ends = torch.full([GROUPS], ROWS, device=DEVICE, dtype=torch.int32)
    operands = x, weights, ends, cotangent
    with simmer.force(grouped_mm=implementation), torch.autograd.set_multithreading_enabled(False):
        passes(*operands)
        # A wait for the GPU would end the capture.
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            replayed = passes(*operands)
        for _ in range(4):
            ends.copy_(torch.randint(1, ROWS, [GROUPS]).sort().values)
            ends[2] = ends[1]
            graph.replay()
            yield from (error_of(replayed, operands), error_of(passes(*operands), operands))


def scaled_products():
    """Pairs of ours and stock's."""
    a = torch.randn(ROWS, 256, device=DEVICE).to(torch.float8_e5m2)
    b = torch.randn(512, 256, device=DEVICE).to(torch.float8_e4m3fn).T
    bias = torch.randn(512, device=DEVICE, dtype=torch.bfloat16)
    for shapes, addend in (((), ()), None), (((ROWS, 1), (1, 512)), bias):
        scales = [torch.rand(shape, device=DEVICE) for shape in shapes]
        pair = []
        for name in "cublaslt", "stock":
            with simmer.force(scaled_mm=name):
                pair.append(torch._scaled_mm(a, b, *scales, addend, out_dtype=torch.bfloat16))
        yield pair


def cases_while_stock_serves():
    x, weights = torch.randn(ROWS, 64, device=DEVICE), torch.randn(GROUPS, 64, 64, device=DEVICE)
    all_ends = torch.randint(1, ROWS, [5, GROUPS]).sort().values.to(DEVICE, torch.int32)
    before = simmer.stats()["cases_seen"]
    for ends in all_ends:
        torch._grouped_mm(x, weights, offs=ends.clone())
    return simmer.stats()["cases_seen"] - before


torch.manual_seed(0)
for ours, stock in scaled_products():
    torch.testing.assert_close(ours, stock, rtol=2e-2, atol=2e-2)
served = {torch.float32: "sliced", torch.bfloat16: "persistent", torch.float16: "persistent"}
epsilons = {str(dtype): max(errors_in(dtype, name)) for dtype, name in served.items()}
report(epsilons=epsilons, cases_on_stock=cases_while_stock_serves())
