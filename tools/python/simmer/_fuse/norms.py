"""RMS norms, and the decoder layers that add a residual before one."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from simmer import ops
from simmer._fuse.activations import GatedMlp
from simmer._fuse.check import WIDTH, compare, compare_modules, random_linear, random_rows, stand_in
from simmer._fuse.swap import (
    Forward,
    Swap,
    Unsuitable,
    are_plain,
    is_watched,
    original_class,
    swap_of,
)

NORM_NAMES = ("input_layernorm", "post_attention_layernorm")


def _random_scale() -> nn.Parameter:
    return nn.Parameter(torch.randn(WIDTH, dtype=torch.float64))


@dataclass(frozen=True)
class RmsNorm(Swap):
    eps_name: str
    adds_one: bool  # to its weight, as Gemma does
    promotes: bool  # to the weight's dtype, as Llama does

    @property
    def op(self) -> str:
        return "rms_norm"

    def arguments(self, norm: Any) -> tuple[Tensor, float]:
        weight = norm.weight.float() + 1 if self.adds_one else norm.weight
        return weight, getattr(norm, self.eps_name)

    def forward(self, original: Forward) -> Forward:
        def forward(norm: Any, *args: Any, **kwargs: Any) -> Any:
            if len(args) != 1 or kwargs or not are_plain(args[0], norm.weight):
                return original(norm, *args, **kwargs)
            x = args[0]
            dtype = torch.promote_types(x.dtype, norm.weight.dtype) if self.promotes else x.dtype
            return ops.rms_norm(x, *self.arguments(norm), dtype)

        return forward

    def check(self, module: nn.Module) -> None:
        if getattr(getattr(module, "weight", None), "ndim", None) != 1:
            raise Unsuitable("has no vector of weights")
        # The two dtypes differ, so that the result's shows which it follows.
        compare_modules(module, self, random_rows(2, 12, WIDTH).float(), weight=_random_scale())


def norm_swaps(module: nn.Module) -> list[Swap]:
    names = [name for name in ("variance_epsilon", "eps") if hasattr(module, name)]
    ways = (False, True), (False, False), (True, False)
    return [RmsNorm(name, *way) for name in names for way in ways]


class _Attention(nn.Module):
    """Notes the arguments that it gets."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = random_linear()
        self.calls: list[dict[str, Any]] = []

    def forward(self, hidden_states: Tensor, **kwargs: Any) -> tuple[Tensor, None]:
        self.calls.append(kwargs)
        return self.mix(hidden_states), None


@dataclass(frozen=True)
class DecoderLayer(Swap):
    """Only products read the norms' results here, so these come in autocast's dtype at once.

    Stock casts them again for each of the five projections, saves every copy, and adds up the
    five gradients in fp32.
    """

    norm: RmsNorm

    @property
    def op(self) -> str:
        return "add_rms_norm"

    def _covers(self, norm: Any, x: Tensor) -> bool:
        return (
            swap_of(norm) == self.norm
            and not is_watched(norm)
            and are_plain(x, norm.weight)
            and norm.weight.dtype == x.dtype
        )

    def forward(self, original: Forward) -> Forward:
        def forward(
            layer: Any,
            hidden_states: Tensor,
            attention_mask: Any = None,
            position_ids: Any = None,
            past_key_values: Any = None,
            use_cache: Any = False,
            position_embeddings: Any = None,
            **kwargs: Any,
        ) -> Any:
            kwargs.update(
                attention_mask=attention_mask,
                position_ids=position_ids,
                past_key_values=past_key_values,
                use_cache=use_cache,
                position_embeddings=position_embeddings,
            )
            first, second = layer.input_layernorm, layer.post_attention_layernorm
            if not (self._covers(first, hidden_states) and self._covers(second, hidden_states)):
                return original(layer, hidden_states, **kwargs)
            normed = ops.rms_norm(hidden_states, *self.norm.arguments(first))
            attended, _ = layer.self_attn(hidden_states=normed, **kwargs)
            normed, total = ops.add_rms_norm(attended, hidden_states, *self.norm.arguments(second))
            return total + layer.mlp(normed)

        return forward

    def check(self, module: nn.Module) -> None:
        if not isinstance(swap_of(module.get_submodule("mlp")), GatedMlp):
            raise Unsuitable("its MLP is not a fused gated one")
        original = original_class(module).forward
        names = list(inspect.signature(original).parameters)[1:]
        if names != list(inspect.signature(self.forward(original)).parameters)[1:]:
            raise Unsuitable("takes other arguments than Llama's layer")

        attention = _Attention()
        shared = {"self_attn": attention, "mlp": random_linear()}
        scales = {name: _random_scale() for name in NORM_NAMES}
        arguments = {name: object() for name in names[1:]}

        def layer_with(swap: Swap | None, norm_swap: Swap | None) -> Forward:
            norms = {
                name: stand_in(module.get_submodule(name), norm_swap, weight=scale)
                for name, scale in scales.items()
            }
            layer = stand_in(module, swap, **shared, **norms)
            return lambda x: [layer.forward(x, **arguments)]

        compare(layer_with(None, None), layer_with(self, self.norm), random_rows(2, 12, WIDTH))
        if attention.calls != [arguments, arguments]:
            raise Unsuitable("passes other arguments to its attention")


def layer_swaps(module: nn.Module) -> list[Swap]:
    """Its norms must have been swapped already."""
    children = dict(module.named_children())
    first, second = (swap_of(children[name]) if name in children else None for name in NORM_NAMES)
    if isinstance(first, RmsNorm) and first == second and "mlp" in children:
        return [DecoderLayer(first)]
    return []
