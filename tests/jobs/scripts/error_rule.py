"""The validation rule of docs/validation.md, for results that Python can see."""

import collections
import math

import torch

ALLOWED_FACTOR = 2
GROSS_FACTOR = 8
ENOUGH_ELEMENTS = 1000


def layout_of(tensor):
    strides = [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, tuple(tensor.shape), strides if tensor.numel() else []


def same_bits(ours, stock):
    if stock.is_complex():
        return same_bits(torch.view_as_real(ours), torch.view_as_real(stock))
    same = ours == stock
    if stock.is_floating_point():
        same = (same & (ours.signbit() == stock.signbit())) | (ours.isnan() & stock.isnan())
    return bool(same.all())


def non_finite_part(tensor):
    return tensor.where(~tensor.isfinite(), 0)


class ErrorRule:
    """A result fails alone if it is far beyond its limit; smaller errors are pooled."""

    def __init__(self):
        self._pools = collections.defaultdict(list)

    def judge(self, pool, ours, stock, truth=None, magnitude=None, epsilon=None):
        """Return the fault, if any. Without a truth, only stock's bits will do.

        `magnitude` is that of the terms behind each element, and `epsilon` that of the data.
        """
        if layout_of(ours) != layout_of(stock):
            return f"is {layout_of(ours)} where stock's is {layout_of(stock)}"
        if same_bits(ours, stock):
            return None
        if truth is None or not stock.is_floating_point():
            return "differs from stock's bits"
        if not same_bits(non_finite_part(ours), non_finite_part(stock)):
            return "has NaN or infinity elsewhere than stock"
        finite = stock.isfinite() & truth.isfinite() & magnitude.isfinite()
        if not finite.any():
            return None
        limits = torch.finfo(stock.dtype)
        size = (truth.abs() + magnitude)[finite].max()
        rounding = max(epsilon, limits.eps) * (size + limits.smallest_normal) / 2
        errors = torch.stack([(x.double() - truth)[finite].abs() / rounding for x in (ours, stock)])
        self._pools[pool].append(errors.cpu())
        error, stocks = errors.amax(1).tolist()
        if not error <= GROSS_FACTOR * max(ALLOWED_FACTOR * stocks, 1):
            return f"is off by {error:.3g} roundings, and stock by {stocks:.3g}"
        return None

    def pooled_faults(self):
        for pool, parts in self._pools.items():
            errors = torch.cat(parts, 1)
            if errors.shape[1] < ENOUGH_ELEMENTS:
                continue
            for name, (error, stocks), floor in (
                ("largest", errors.amax(1).tolist(), 1),
                ("RMS", (errors.norm(dim=1) / math.sqrt(errors.shape[1])).tolist(), 0.5),
            ):
                if not error <= max(ALLOWED_FACTOR * stocks, floor):
                    yield f"{pool}: the {name} error is {error:.3g} roundings, stock's {stocks:.3g}"
