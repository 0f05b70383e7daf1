"""RMS norms, and the decoder layers that add a residual before one."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from simmer import ops
from simmer._fuse.activations import GatedMlp
from simmer._fuse.check import (
    WIDTH,
    compare,
    compare_modules,
    forwards_of,
    random_linear,
    random_rows,
    stand_in,
)
from simmer._fuse.fusion import fusion_of, swap_in_effect
from simmer._fuse.rotary import Rotary
from simmer._fuse.swap import Extent, Forward, Swap, Unsuitable, are_plain, is_watched

NORM_NAMES = ("input_layernorm", "post_attention_layernorm")


def _random_scale() -> nn.Parameter:
    return nn.Parameter(torch.randn(WIDTH, dtype=torch.float64))


def _fits(weight: Any, x: Tensor) -> bool:
    return are_plain(weight) and weight.shape == x.shape[-1:]


def _to_save(x: Tensor) -> Tensor:
    """Transformers' norms save an fp32 copy of a 16-bit input, so the job may change the input."""
    return x.clone() if x.element_size() == 2 and torch.is_grad_enabled() else x


@dataclass(frozen=True)
class RmsNorm(Swap):
    eps_name: str
    adds_one: bool  # to its weight, as Gemma does
    promotes: bool  # to the weight's dtype, as Llama does

    @property
    def op(self) -> str:
        return "rms_norm"

    def skipped_modules(self) -> Sequence[str]:
        return ("",)

    def arguments(self, norm: Any, weight: Tensor) -> tuple[Tensor, float]:
        return weight.float() + 1 if self.adds_one else weight, getattr(norm, self.eps_name)

    def forward(self, original: Forward, extent: Extent) -> Forward:
        def forward(norm: Any, /, *args: Any, **kwargs: Any) -> Any:
            if len(args) != 1 or kwargs or not are_plain(args[0]):
                return original(norm, *args, **kwargs)
            x, weight = args[0], norm.weight  # once, since a parametrization computes it
            if not _fits(weight, x):
                return original(norm, x)
            dtype = torch.promote_types(x.dtype, weight.dtype) if self.promotes else x.dtype
            return ops.rms_norm(_to_save(x), *self.arguments(norm, weight), dtype)

        return forward

    def check(self, module: nn.Module) -> None:
        if not is_parametrized(module, "weight") and (
            getattr(getattr(module, "weight", None), "ndim", None) != 1
        ):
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


def _only_multiplies(module: Any, kind: type[Swap]) -> bool:
    """Whether its input goes to linear layers, or peft's adapters of them, and to no hook."""
    if is_watched(module) or not isinstance(swap_in_effect(module), kind):
        return False
    for name, child in module._modules.items():
        if name.endswith("_proj") and child is not None:
            linear = child._modules.get("base_layer", child)
            if type(linear) is not nn.Linear or is_watched(child):
                return False
            if linear is not child and is_watched(linear):
                return False
    return True


@dataclass(frozen=True)
class DecoderLayer(Swap):
    """Where only products read the norms' results, these come in autocast's dtype at once.

    Stock casts them again for each of the five projections, saves every copy, and adds up the
    five gradients in fp32.
    """

    norm: RmsNorm

    @property
    def op(self) -> str:
        return "add_rms_norm"

    def skipped_modules(self) -> Sequence[str]:
        return ("",)

    def extent(self, module: Any, kwargs: dict[str, Any]) -> Extent:
        for name in NORM_NAMES:
            norm = getattr(module, name)
            if (
                swap_in_effect(norm) != self.norm
                or is_watched(norm)
                or "parametrizations" in norm._modules
            ):
                return Extent.NONE
        narrows = (
            (torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"))
            and _only_multiplies(module.self_attn, Rotary)
            and _only_multiplies(module.mlp, GatedMlp)
        )
        return Extent.WHOLE if narrows else Extent.PART

    def forward(self, original: Forward, extent: Extent) -> Forward:
        def covers(norm: Any, x: Tensor) -> bool:
            return are_plain(x) and _fits(norm.weight, x) and norm.weight.dtype == x.dtype

        def arguments(norm: Any, dtype: torch.dtype) -> tuple[Tensor, float, torch.dtype | None]:
            weight, eps = self.norm.arguments(norm, norm.weight)
            return weight, eps, None if extent == Extent.WHOLE else dtype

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
            if not (covers(first, hidden_states) and covers(second, hidden_states)):
                return original(layer, hidden_states, **kwargs)
            normed = ops.rms_norm(_to_save(hidden_states), *arguments(first, hidden_states.dtype))
            attended, _ = layer.self_attn(hidden_states=normed, **kwargs)
            if are_plain(attended) and attended.shape == hidden_states.shape:
                dtype = torch.promote_types(attended.dtype, hidden_states.dtype)
                normed, total = ops.add_rms_norm(attended, hidden_states, *arguments(second, dtype))
            else:
                total = hidden_states + attended
                normed = second(total)
            return total + layer.mlp(normed)

        return forward

    def check(self, module: nn.Module) -> None:
        mlp = fusion_of(module.get_submodule("mlp"))
        if mlp is None or not isinstance(mlp.swap, GatedMlp):
            raise Unsuitable("its MLP is not a fused gated one")
        theirs, ours = forwards_of(module, self)
        names = list(inspect.signature(theirs).parameters)[1:]
        if names != list(inspect.signature(ours).parameters)[1:]:
            raise Unsuitable("takes other arguments than Llama's layer")

        attention = _Attention()
        norms = {
            name: stand_in(module.get_submodule(name), weight=_random_scale())
            for name in NORM_NAMES
        }
        layer = stand_in(module, self_attn=attention, mlp=random_linear(), **norms)
        arguments = {name: object() for name in names[1:]}
        compare(
            lambda x: [theirs(layer, x, **arguments)],
            lambda x: [ours(layer, x, **arguments)],
            random_rows(2, 12, WIDTH),
        )
        if attention.calls != [arguments, arguments]:
            raise Unsuitable("passes other arguments to its attention")


def layer_swaps(module: nn.Module) -> list[Swap]:
    """Its norms must have been swapped already."""
    children = dict(module.named_children())
    first, second = (name in children and swap_in_effect(children[name]) for name in NORM_NAMES)
    if isinstance(first, RmsNorm) and first == second and "mlp" in children:
        return [DecoderLayer(first)]
    return []
