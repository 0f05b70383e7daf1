"""Gated MLPs, and the GELU of a plain one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from simmer import ops
from simmer._fuse.check import (
    WIDTH,
    compare,
    compare_modules,
    random_linear,
    random_rows,
    stand_in,
)
from simmer._fuse.decorators import undecorated
from simmer._fuse.fusion import CalledAs, Overlay, note, original_forward, owner_of
from simmer._fuse.placement import is_intercepted
from simmer._fuse.skipped import paths_from_self
from simmer._fuse.swap import NOT_PLAIN, Extent, Forward, Plan, Swap, Unsuitable, are_plain

# The names of gate and up, or of the one projection that makes both, and then of the activation.
LAYOUTS = (("gate_proj", "up_proj", "act_fn"), ("gate_up_proj", "activation_fn"))


@dataclass(frozen=True)
class GatedMlp(Swap):
    """The projections stay calls of their modules, so adapters and quantised layers still work."""

    layout: tuple[str, ...]
    gelu: ops.Approximation | None  # none: SiLU

    @property
    def op(self) -> str:
        return "geglu" if self.gelu else "swiglu"

    def skipped_modules(self) -> Sequence[str]:
        return "", self.layout[-1]

    def forward(self, original: Forward, extent: Extent) -> Forward:
        projections, activation_name, gelu = self.layout[:-1], self.layout[-1], self.gelu

        def forward(mlp: Any, /, *args: Any, **kwargs: Any) -> Any:
            if len(args) != 1 or kwargs:
                note(mlp, Extent.NONE, NOT_PLAIN)
                return original(mlp, *args, **kwargs)
            projected = [getattr(mlp, name)(args[0]) for name in projections]
            gate, up = projected if len(projected) == 2 else projected[0].chunk(2, -1)
            if not are_plain(gate, up):
                note(mlp, Extent.NONE, NOT_PLAIN)
                return mlp.down_proj(getattr(mlp, activation_name)(gate) * up)
            return mlp.down_proj(ops.geglu(gate, up, gelu) if gelu else ops.swiglu(gate, up))

        return forward

    def check(self, module: nn.Module) -> None:
        *projections, activation_name = self.layout
        activation = getattr(module, activation_name)
        parts: dict[str, nn.Module] = {
            name: random_linear(outputs=2 * WIDTH // len(projections)) for name in projections
        }
        parts |= {activation_name: stand_in(activation), "down_proj": random_linear()}
        compare_modules(module, self, random_rows(2, 12, WIDTH), **parts)


def gated_swaps(module: nn.Module) -> list[Swap]:
    gelus: tuple[ops.Approximation | None, ...] = (None, "tanh", "none")
    layouts = (names for names in LAYOUTS if all(hasattr(module, name) for name in names))
    return [GatedMlp(layout, gelu) for layout in layouts for gelu in gelus]


@dataclass(frozen=True)
class Gelu(Swap):
    """For one child of an MLP.

    The bias stays with the product before it, whose kernel adds it for nothing.
    """

    child: str
    approximate: ops.Approximation

    @property
    def op(self) -> str:
        return "bias_gelu"

    def skipped_modules(self) -> Sequence[str]:
        return (self.child,)

    def plan(self, module: Any, kwargs: dict[str, Any] | None) -> Plan:
        """A GPU's autocast widens a GELU that is written out, which the next child could see."""
        if torch.is_autocast_enabled("cuda") and any(map(is_intercepted, module.children())):
            return Extent.NONE, "a hook in its MLP would see another dtype"
        return Extent.WHOLE, ""

    def forward(self, original: Forward, extent: Extent) -> Forward:
        name, approximate = self.child, self.approximate

        def forward(mlp: Any, /, *args: Any, **kwargs: Any) -> Any:
            activation = getattr(mlp, name)

            def gelu(*args: Any, **kwargs: Any) -> Any:
                if len(args) != 1 or kwargs or not are_plain(args[0]):
                    note(mlp, Extent.NONE, NOT_PLAIN)
                    return activation(*args, **kwargs)
                return ops.bias_gelu(args[0], None, approximate)

            return original(Overlay(mlp, {name: CalledAs(activation, gelu)}), *args, **kwargs)

        return forward

    def check(self, module: nn.Module) -> None:
        original = undecorated(original_forward(owner_of(module)))
        paths = paths_from_self(original)
        if () in paths or (self.child,) not in paths or "super" in original.__code__.co_names:
            raise Unsuitable("is not called directly by its MLP")
        # Rows are kept from being all in the flat tail, where only rounding is left to compare.
        x = random_rows(2, 12, WIDTH)
        x[..., 0] = 1
        theirs = stand_in(module.get_submodule(self.child)).forward
        compare(lambda x: [theirs(x)], lambda x: [ops.bias_gelu(x, None, self.approximate)], x)


def gelu_swaps(child: str) -> list[Swap]:
    return [Gelu(child, "tanh"), Gelu(child, "none")]
