"""Runs OpInfo entries on stock, then starts Simmer and runs them again.

usage: opinfo.py DEVICE exact|close|chained DTYPE,... ENTRY...

`chained` is exact, and puts a further op behind each, so that the two are a chain. It needs
`simmer run`, since the gate opens only before CUDA is in use.
"""

import collections
import json
import sys
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import import_module

import torch
from error_rule import ErrorRule
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, NUMERICS, DTYPES, *ENTRIES = sys.argv[1:]
ERRORS = RuntimeError, ValueError, IndexError, TypeError
PRODUCTS = "mm", "bmm", "addmm", "baddbmm"
NUDGE = 2**-30
IS_CHAINED = NUMERICS == "chained"

warnings.simplefilter("ignore")
torch.set_num_threads(2)  # eigen_tbb takes no case with fewer
with torch.backends.__allow_nonbracketed_mutation():
    torch.backends.cudnn.allow_tf32 = False  # or the size of the error is cuDNN's choice


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def copy_of(tensor):
    """With its strides and its offset."""
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def in_fp64(tensor):
    return tensor.to(torch.float64, copy=True) if tensor.is_floating_point() else tensor.clone()


def widened(dtype):
    return torch.float64 if dtype.is_floating_point else dtype


def nudged(tensor):
    """How far a result then moves tells the size of its terms, whatever the op."""
    if not tensor.is_floating_point():
        return tensor.clone()
    return tensor.double() * (1 + NUDGE * torch.randn_like(tensor, dtype=torch.float64))


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def converted(tree, convert):
    def of(tensor):
        return convert(tensor.detach()).requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, of, tree)


def enlarged(tensor):
    """With 67 times as many rows and columns, of new values. What broadcasts still does."""
    sides = [size * 67 if size > 1 else size for size in tensor.shape[-2:]]
    return tensor.new_empty([*tensor.shape[:-2], *sides]).uniform_(-9, 9)


def wider(tensor):
    return converted(tensor, lambda x: torch.cat([torch.atleast_1d(x)] * 8, -1))


def adapted(name, first, *rest, **named):
    """Further arguments, for implementations that claim none of the samples as they are."""
    if name.endswith("group_norm") and first.dim() > 2:
        yield "wide", (converted(first, lambda x: torch.cat([x] * 13, -1)), *rest), named
    elif name.endswith("conv2d"):
        weight = converted(rest[0], lambda w: w[..., :1, :1].contiguous())
        yield "1x1", (first, weight, *rest[1:]), named | {"padding": 0, "dilation": 1}
        if first.dim() == 4 and named.get("groups", 1) == 1:
            deep = converted((first, weight), lambda x: torch.cat([x] * 8, 1))
            yield "deep 1x1", (*deep, *rest[1:]), {}
    elif name.endswith("avg_pool2d"):
        yield "plain divisor", (first, *rest[:5]), named
    elif name in PRODUCTS and first.is_cuda and first.dtype == torch.float32:
        yield "large", converted((first, *rest), enlarged), named
    elif name == "index_add" and first.dim() == 2:
        yield "wide, unscaled", (wider(first), 0, rest[1], wider(rest[2])), {}
    elif name == "index_put":
        yield "wide", (wider(first), rest[0], wider(rest[1])), named
    elif name == "scatter_add" and first.dim() == 2 and rest[0] == 0:
        expanded = rest[1][:, :1].expand(-1, wider(rest[2]).size(1))
        yield "whole rows", (wider(first), 0, expanded, wider(rest[2])), named
    elif name in ("sum", "mean") and first.dim() == 2 and named.get("dim") == -1:
        yield "short rows", (converted(first, lambda x: x.repeat(8, 8)), *rest), named


@dataclass
class Call:
    entry: str
    title: str
    dtype: torch.dtype
    function: object
    arguments: tuple
    layout: object = None  # of the incoming gradient; None for no backward pass

    def run(self, convert=copy_of, count=lambda direction: None):
        """Return the error, or the outputs, the gradients and the arguments afterwards."""
        arguments = converted(self.arguments, convert)
        if convert is not copy_of:
            arguments = tree_map_only(torch.dtype, widened, arguments)
        positional, named = arguments
        leaves = [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]
        try:
            count(None)
            with torch.set_grad_enabled(self.layout is not None):
                results = tensors_in(self.function(*positional, **named))
                if IS_CHAINED:
                    results = [x * 3 if x.is_floating_point() else x for x in results]
            count("forward")
            if self.layout is not None and results[0].requires_grad:
                cotangent = self.cotangent(results[0], convert)
                count(None)
                gradients = torch.autograd.grad(results[0], leaves, cotangent, allow_unused=True)
                count("backward")
                results += tensors_in(gradients)
        except ERRORS as error:
            return summary(error)
        return [tensor.detach().to_dense() for tensor in results + tensors_in(arguments)]

    def cotangent(self, result, convert):
        values = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
        return convert(self.layout(values.to(self.dtype).to(result)))


def summary(error):
    return f"{type(error).__name__}: {str(error).splitlines()[0]}"


def overlaps_itself(tensor):
    """Threads race to write such a tensor, so stock does not repeat its own results."""
    if not isinstance(tensor, torch.Tensor) or 0 in tensor.stride():
        return False  # stock refuses a stride of 0
    places = torch.arange(tensor.untyped_storage().nbytes())
    return places.as_strided(tensor.shape, tensor.stride()).unique().numel() < tensor.numel()


def into_out(op):
    def call(*positional, **named):
        result = op(*converted(positional, copy_of), **named)
        return op(*positional, **named, out=tree_map_only(torch.Tensor, torch.empty_like, result))

    return call


def samples_of(op, dtype):
    yield from op.sample_inputs(DEVICE, dtype, requires_grad=True)
    if IS_CHAINED:
        return  # each further layout would compile a kernel
    # These add special values and layouts. Not all of their makers can give them a gradient.
    for sample in op.reference_inputs(DEVICE, dtype) if op.reference_inputs_func else ():
        if isinstance(sample.input, torch.Tensor) and sample.input.is_floating_point():
            sample.input = sample.input.detach().requires_grad_()
        yield sample


def calls_of(op, dtype):
    if dtype not in op.supported_dtypes(DEVICE):
        return
    for index, sample in enumerate(samples_of(op, dtype)):
        positional, named = (sample.input, *sample.args), sample.kwargs
        if named.get("dropout_p"):
            continue  # backends draw different masks; the same sample also comes without
        forms = [("as it is", positional, named), *adapted(op.name, *positional, **named)]
        for form, *arguments in forms:
            layouts = {"": torch.detach, ", strided": noncontiguous_like}
            if any(tensor.dim() == 4 for tensor in tensors_in(arguments)):
                layouts[", channels last"] = channels_last
            for suffix, layout in layouts.items():
                title = f"{op.full_name}, {dtype}, sample {index} {form}{suffix}"
                laid_out = converted(arguments, layout)
                yield Call(op.full_name, title, dtype, op, laid_out, layout)
                others = {"without a graph": op}
                if op.inplace_variant and not overlaps_itself(laid_out[0][0]):
                    others["in place"] = op.inplace_variant
                # Stock's out= form of batch norm, which has no hook, does not repeat its results.
                if op.supports_out and "batch_norm" not in op.name:
                    others["out="] = into_out(op)
                for way, function in others.items():
                    yield Call(op.full_name, f"{title}, {way}", dtype, function, laid_out)


def errors_of(op):
    for error_input in op.error_inputs(DEVICE) if op.error_inputs_func else ():
        sample = error_input.sample_input
        try:
            op(sample.input, *sample.args, **sample.kwargs)
            yield "no error"
        except error_input.error_type as error:
            yield summary(error)


def truths_of(call, count):
    """For each of the results: its value in fp64, the magnitude of its terms, and epsilon."""
    truths = call.run(in_fp64) if NUMERICS == "close" else None
    if not isinstance(truths, list):
        return [()] * count
    moved = zip(*(call.run(nudged) for _ in range(3)), strict=True)
    return [
        (truth.double(), (torch.stack(near).double() - truth.double()).abs().amax(0) / NUDGE, eps)
        for truth, near in zip(truths, moved, strict=True)
        for eps in [torch.finfo(call.dtype).eps]
    ]


def faults_of(call, ours, stock, rule):
    if isinstance(ours, str) or isinstance(stock, str) or len(ours) != len(stock):
        if not (isinstance(ours, str) and ours == stock):
            found, expected = (x if isinstance(x, str) else len(x) for x in (ours, stock))
            yield f"{call.title}: gives {found}, and stock {expected}"
        return
    results = zip(ours, stock, truths_of(call, len(stock)), strict=True)
    for index, (found, expected, truth) in enumerate(results):
        if fault := rule.judge(f"{call.entry}, {call.dtype}", found, expected, *truth):
            yield f"{call.title}: result {index} {fault}"


def report_chains():
    """A chain is counted once it has been launched and another op has come."""
    torch.cuda.synchronize()
    torch.empty(1, dtype=torch.long, device=DEVICE).abs_()


def main():
    by_name = {op.full_name: op for op in op_db}
    ops = [by_name[name] for name in ENTRIES]
    dtypes = [getattr(torch, name) for name in DTYPES.split(",")]
    calls = [call for op in ops for dtype in dtypes for call in calls_of(op, dtype)]
    with import_module("simmer").force(chain="stock") if IS_CHAINED else nullcontext():
        expected = [call.run() for call in calls]
        expected_errors = [list(errors_of(op)) for op in ops]

    simmer = import_module("simmer")
    served = collections.Counter()
    counter = "fused_calls" if IS_CHAINED else "replaced_calls"
    replaced = 0
    rule = ErrorRule()
    faults = []
    for call, stock in zip(calls, expected, strict=True):

        def count(direction, entry=call.entry):
            nonlocal replaced
            if IS_CHAINED:
                report_chains()
            before, replaced = replaced, simmer.stats()[counter]
            if direction:
                served[f"{entry} {direction}"] += replaced - before

        for _ in range(3 if IS_CHAINED else 1):  # a chain is served once it has come twice
            faults += faults_of(call, call.run(count=count), stock, rule)
    faults += rule.pooled_faults()
    for op, stock in zip(ops, expected_errors, strict=True):
        pairs = zip(errors_of(op), stock, strict=True)
        faults += [f"{op.full_name}: gives {a}, and stock {b}" for a, b in pairs if a != b]
    troubles = simmer.stats()["troubles"]
    print(
        json.dumps({"runs": len(calls), "served": served, "faults": faults, "troubles": troubles})
    )


main()
