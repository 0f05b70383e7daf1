"""Compares a module's forward pass with a swap's, on small stand-ins for its weights and children.

So a check costs the same for any size of model, runs none of the job's hooks, and works wherever
the real weights are: on a GPU, in shards, quantised, or not yet loaded. Random weights also show
what fresh ones hide, such as whether a norm adds one to its scale.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from simmer._fuse.fusion import ATTRIBUTE, original_forward, owner_of, swapped_forward
from simmer._fuse.swap import Extent, Forward, Swap, Unsuitable

Module = TypeVar("Module", bound=nn.Module)

WIDTH = 16
# Of a row's largest element. Modules round to fp32 inside; the two GELUs differ by far more.
TOLERANCE = 2e-6
UNKNOWN = "is built differently from the modules that Simmer knows"


def apart_from_the_job(checks: Callable[[], None]) -> None:
    """Runs them, and leaves the job's random numbers as they were.

    A new thread has none of the job's modes, such as autocast, a default device, or a checkpoint's
    hooks for saved tensors.
    """

    def run() -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            checks()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()


def random_rows(*sizes: int) -> Tensor:
    """Rows from tiny to huge, in which an epsilon shows as well as a clamp does."""
    scales = torch.logspace(-3, 2, sizes[-2], dtype=torch.float64).unsqueeze(1)
    return torch.randn(sizes, dtype=torch.float64) * scales


def unhooked(module: Module) -> Module:
    """Its calls go straight to its forward method, unseen by the job's global hooks."""
    vars(module)["_compiled_call_impl"] = module.forward
    return module


def random_linear(outputs: int = WIDTH) -> nn.Linear:
    return unhooked(nn.Linear(WIDTH, outputs, dtype=torch.float64))


def stand_in(module: nn.Module, /, **parts: Any) -> nn.Module:
    """The module's class and settings, in training mode, with `parts` as its only members."""
    copy: nn.Module = object.__new__(type_before_parametrizations(module))
    nn.Module.__init__(copy)
    vars(copy).update(vars(module) | vars(copy))
    vars(copy)[ATTRIBUTE] = None
    # These hold the module itself.
    for name in ("forward", "_old_forward", "_original_forward", "_hf_hook"):
        vars(copy).pop(name, None)
    for name, part in parts.items():
        setattr(copy, name, part)
    return unhooked(copy)


def forwards_of(
    module: nn.Module, swap: Swap, extent: Extent = Extent.WHOLE
) -> tuple[Forward, Forward]:
    """The module's own, and the swap's."""
    original = original_forward(owner_of(module))
    return original, swapped_forward(original, swap, extent)


def _results(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    outputs = function(*leaves)
    cotangents = [torch.arange(out.numel()).cos().view(out.shape).to(out) for out in outputs]
    return [*outputs, *torch.autograd.grad(outputs, leaves, cotangents)]


def compare(
    theirs: Callable[..., Sequence[Tensor]], ours: Callable[..., Sequence[Tensor]], *inputs: Tensor
) -> None:
    """Raise Unsuitable unless outputs and gradients agree."""
    try:
        pairs = list(zip(_results(theirs, inputs), _results(ours, inputs), strict=True))
    except Exception as error:
        raise Unsuitable(UNKNOWN) from error
    for expected, found in pairs:
        if (expected.shape, expected.dtype) != (found.shape, found.dtype):
            raise Unsuitable("returns another shape or dtype")
        if not ((found - expected).abs() <= TOLERANCE * expected.abs().amax(-1, True)).all():
            raise Unsuitable("computes other values")


def compare_modules(module: nn.Module, swap: Swap, x: Tensor, **parts: Any) -> None:
    """For a module that takes one tensor and returns one."""
    copy, (theirs, ours) = stand_in(module, **parts), forwards_of(module, swap)
    compare(lambda x: [theirs(copy, x)], lambda x: [ours(copy, x)], x)
