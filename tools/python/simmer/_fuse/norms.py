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
    unhooked,
)
from simmer._fuse.decorators import undecorated
from simmer._fuse.fusion import fusion_of, note, swap_in_effect
from simmer._fuse.placement import is_intercepted
from simmer._fuse.rotary import Rotary
from simmer._fuse.swap import NOT_PLAIN, Extent, Forward, Plan, Swap, Unsuitable, are_plain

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
                note(norm, Extent.NONE, NOT_PLAIN)
                return original(norm, *args, **kwargs)
            x, weight = args[0], norm.weight  # once, since a parametrization computes it
            if not _fits(weight, x):
                note(norm, Extent.NONE, NOT_PLAIN)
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

    def forward(self, *, hidden_states: Tensor, **kwargs: Any) -> tuple[Tensor, None]:
        self.calls.append(kwargs)
        return self.mix(hidden_states), None


def _only_multiplies(module: Any, kind: type[Swap]) -> bool:
    """Whether its input goes to linear layers, or peft's adapters of them, and to no hook."""
    if is_intercepted(module) or not isinstance(swap_in_effect(module), kind):
        return False
    for name, child in module._modules.items():
        if name.endswith("_proj") and child is not None:
            linear = child._modules.get("base_layer", child)
            if type(linear) is not nn.Linear or is_intercepted(child):
                return False
            if linear is not child and is_intercepted(linear):
                return False
    return True


def _parameters(forward: Forward) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names after `self`, which differ between versions of transformers, and the defaults."""
    every = list(inspect.signature(forward).parameters.values())[1:]
    named = [each for each in every if each.kind == each.POSITIONAL_OR_KEYWORD]
    if len(named) != len(every) - 1 or [each.name for each in named[:1]] != ["hidden_states"]:
        raise Unsuitable("takes other arguments than Llama's layer")
    defaults = {each.name: each.default for each in named if each.default is not each.empty}
    return tuple(each.name for each in named), defaults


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

    def plan(self, module: Any, kwargs: dict[str, Any] | None) -> Plan:
        for name in NORM_NAMES:
            norm = getattr(module, name)
            if (
                swap_in_effect(norm) != self.norm
                or is_intercepted(norm)
                or "parametrizations" in norm._modules
            ):
                return Extent.NONE, f"its {name} has a hook, is offloaded, or has been changed"
        narrows = (
            (torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"))
            and _only_multiplies(module.self_attn, Rotary)
            and _only_multiplies(module.mlp, GatedMlp)
        )
        return Extent.WHOLE if narrows else Extent.PART, ""

    def forward(self, original: Forward, extent: Extent) -> Forward:
        def covers(norm: Any, x: Tensor) -> bool:
            weight = norm.weight
            return (
                are_plain(x)
                and _fits(weight, x)
                and weight.dtype == x.dtype
                and weight.device == x.device
            )

        def arguments(norm: Any, dtype: torch.dtype) -> tuple[Tensor, float, torch.dtype | None]:
            weight, eps = self.norm.arguments(norm, norm.weight)
            return weight, eps, None if extent == Extent.WHOLE else dtype

        names, defaults = _parameters(original)

        def forward(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            # The compiler of torch 2.9 takes strict=False for True.
            given = {**dict(zip(names, args)), **kwargs}  # noqa: B905
            passed = {**defaults, **given}
            if len(given) != len(args) + len(kwargs) or any(name not in passed for name in names):
                return original(layer, *args, **kwargs)  # which raises its own error
            hidden_states = passed.pop("hidden_states")
            first, second = layer.input_layernorm, layer.post_attention_layernorm
            if not (covers(first, hidden_states) and covers(second, hidden_states)):
                note(
                    layer, Extent.NONE, "its input differs from its norms' weights in dtype or kind"
                )
                return original(layer, *args, **kwargs)
            note(first, Extent.WHOLE)
            normed = ops.rms_norm(_to_save(hidden_states), *arguments(first, hidden_states.dtype))
            attended, _ = layer.self_attn(hidden_states=normed, **passed)
            if are_plain(attended) and attended.shape == hidden_states.shape:
                dtype = torch.promote_types(attended.dtype, hidden_states.dtype)
                note(second, Extent.WHOLE)
                normed, total = ops.add_rms_norm(attended, hidden_states, *arguments(second, dtype))
            else:
                note(layer, Extent.NONE, NOT_PLAIN)
                total = hidden_states + attended
                normed = second(total)
            return total + layer.mlp(normed)

        return forward

    def check(self, module: nn.Module) -> None:
        mlp = fusion_of(module.get_submodule("mlp"))
        if mlp is None or not isinstance(mlp.swap, GatedMlp):
            raise Unsuitable("its MLP is not a fused gated one")
        theirs, ours = forwards_of(module, self)
        names, defaults = _parameters(undecorated(theirs))

        attention = unhooked(_Attention())
        norms = {
            name: stand_in(module.get_submodule(name), weight=_random_scale())
            for name in NORM_NAMES
        }
        layer = stand_in(module, self_attn=attention, mlp=random_linear(), **norms)
        most = {name: object() for name in (*names[1:], "unnamed")}
        fewest = {name: most[name] for name in names[1:] if name not in defaults}
        compare(
            lambda x: [theirs(layer, x, **most), theirs(layer, x, **fewest)],
            lambda x: [ours(layer, x, **most), ours(layer, x, **fewest)],
            random_rows(2, 12, WIDTH),
        )
        if attention.calls[:2] != attention.calls[2:]:
            raise Unsuitable("passes other arguments to its attention")


def layer_swaps(module: nn.Module) -> list[Swap]:
    """Its norms must have been swapped already."""
    children = dict(module.named_children())
    first, second = (name in children and swap_in_effect(children[name]) for name in NORM_NAMES)
    if isinstance(first, RmsNorm) and first == second and "mlp" in children:
        return [DecoderLayer(first)]
    return []
