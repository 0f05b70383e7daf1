"""Gated MLPs, and the GELU of a plain one."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from simmer import ops
from simmer._fuse.check import WIDTH, compare_modules, random_linear, random_rows, stand_in
from simmer._fuse.swap import Forward, Swap, Unsuitable, are_plain, is_watched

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

    def forward(self, original: Forward) -> Forward:
        projections, activation_name, gelu = self.layout[:-1], self.layout[-1], self.gelu

        def forward(mlp: Any, *args: Any, **kwargs: Any) -> Any:
            activation = getattr(mlp, activation_name)
            if len(args) != 1 or kwargs or is_watched(activation):
                return original(mlp, *args, **kwargs)
            projected = [getattr(mlp, name)(args[0]) for name in projections]
            gate, up = projected if len(projected) == 2 else projected[0].chunk(2, -1)
            if not are_plain(gate, up):
                return mlp.down_proj(activation(gate) * up)
            return mlp.down_proj(ops.geglu(gate, up, gelu) if gelu else ops.swiglu(gate, up))

        return forward

    def check(self, module: nn.Module) -> None:
        *projections, activation_name = self.layout
        activation = getattr(module, activation_name)
        if not isinstance(activation, nn.Module):
            raise Unsuitable("its activation is not a module")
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
    """The bias stays with the product before it, whose kernel adds it for nothing."""

    approximate: ops.Approximation

    @property
    def op(self) -> str:
        return "bias_gelu"

    def forward(self, original: Forward) -> Forward:
        approximate = self.approximate

        def forward(module: nn.Module, input: Tensor) -> Any:
            if not are_plain(input):
                return original(module, input)
            return ops.bias_gelu(input, None, approximate)

        return forward

    def check(self, module: nn.Module) -> None:
        # Rows are kept from being all in the flat tail, where only rounding is left to compare.
        x = random_rows(2, 12, WIDTH)
        x[..., 0] = 1
        compare_modules(module, self, x)


GELU_SWAPS = (Gelu("tanh"), Gelu("none"))
