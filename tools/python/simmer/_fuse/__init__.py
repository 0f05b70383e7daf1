"""simmer.fuse: swaps the fused ops into a transformers model."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import nn

from simmer._fuse.activations import GELU_SWAPS, gated_swaps
from simmer._fuse.check import apart_from_the_job
from simmer._fuse.loss import Loss
from simmer._fuse.norms import layer_swaps, norm_swaps
from simmer._fuse.rotary import Rotary
from simmer._fuse.swap import Swap, Unsuitable, fused_class, original_class


@dataclass
class FuseReport:
    """By the name of each module: the op that it now uses, or why it was left alone."""

    fused: dict[str, str] = field(default_factory=dict)
    left_alone: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = []
        for title, entries in (("fused", self.fused), ("left alone", self.left_alone)):
            alike = Counter((re.sub(r"\b\d+\b", "*", name), text) for name, text in entries.items())
            lines += [f"{title}:"] if alike else []
            lines += [f"  {count} × {name}: {text}" for (name, text), count in alike.items()]
        return "\n".join(lines) or "found no module of a kind that can be fused"


class _Fuser:
    def __init__(self, keep_logits: bool) -> None:
        self.report = FuseReport()
        self._keep_logits = keep_logits
        self._seen: set[nn.Module] = set()

    def visit(self, module: nn.Module, name: str) -> None:
        """Children first, since a layer's swap builds on theirs."""
        if module in self._seen:
            return
        self._seen.add(module)
        prefix = f"{name}." if name else ""
        for child_name, child in module.named_children():
            self.visit(child, prefix + child_name)

        kind = type(module).__name__
        name = name or kind
        if kind.endswith("RMSNorm") and not isinstance(module, nn.RMSNorm):
            self._try(module, name, norm_swaps(module), "has no epsilon under a known name")
        elif kind.endswith("MLP"):
            self._visit_mlp(module, name, prefix)
        elif kind.endswith("Attention"):
            self._try(module, name, [Rotary()])
        elif kind.endswith(("DecoderLayer", "Block")):
            self._try(module, name, layer_swaps(module), "does not have Llama's two RMS norms")
        elif "lm_head" in module._modules and hasattr(type(module), "loss_function"):
            self._visit_language_model(module, prefix)

    def _visit_language_model(self, module: nn.Module, prefix: str) -> None:
        if self._keep_logits or not self._try(module, prefix + "lm_head", [Loss(True)]):
            self._try(module, prefix + "loss_function", [Loss(False)])

    def _visit_mlp(self, module: nn.Module, name: str, prefix: str) -> None:
        gated = gated_swaps(module)
        gelus = [
            (prefix + child_name, child)
            for child_name, child in module.named_children()
            if "GELU" in type(child).__name__
        ]
        if gated or not gelus:
            self._try(module, name, gated, "has neither a gate nor a GELU")
            return
        for child_name, child in gelus:
            self._try(child, child_name, GELU_SWAPS)

    def _try(self, module: nn.Module, name: str, swaps: Sequence[Swap], if_none: str = "") -> bool:
        """Install the first swap that passes its check."""
        if "forward" in vars(module):
            swaps, if_none = [], "its forward method is already replaced; fuse earlier"
        reasons = []
        for swap in swaps:
            try:
                swap.check(module)
            except Unsuitable as reason:
                reasons.append(str(reason))
            else:
                module.__class__ = fused_class(original_class(module), swap)
                self.report.fused[name] = swap.op
                return True
        self.report.left_alone[name] = reasons[0] if reasons else if_none
        return False


def fuse(model: nn.Module, *, keep_logits: bool = False) -> FuseReport:
    """Swap Simmer's fused ops into a transformers model, in place, and say what was done.

    Each swap is first checked against the module that it replaces. Parameters, buffers, hooks and
    the state dict stay as they are. In training mode, a call with `labels=` returns no logits
    unless `keep_logits` is set.
    """
    if not isinstance(model, nn.Module):
        found = type(model).__name__
        raise TypeError(f"simmer.fuse: expected model to be a torch.nn.Module, but got {found}")
    fuser = _Fuser(keep_logits)
    with apart_from_the_job():
        fuser.visit(model, "")
    return fuser.report
