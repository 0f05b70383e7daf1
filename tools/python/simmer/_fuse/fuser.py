"""Walks a model, and gives each module the first swap that passes its check."""

from collections.abc import Sequence

from torch import nn

from simmer._fuse.activations import gated_swaps, gelu_swaps
from simmer._fuse.check import apart_from_the_job
from simmer._fuse.fusion import ATTRIBUTE, Fusion
from simmer._fuse.loss import Loss
from simmer._fuse.norms import layer_swaps, norm_swaps
from simmer._fuse.rotary import ROTARY_SWAPS
from simmer._fuse.swap import Swap, Unsuitable


class _Fuser:
    def __init__(self, keep_logits: bool) -> None:
        self.fused: dict[str, str] = {}
        self.left_alone: dict[str, str] = {}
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
            self._try(module, name, ROTARY_SWAPS)
        elif kind.endswith(("DecoderLayer", "Block")):
            self._try(module, name, layer_swaps(module), "does not have Llama's two RMS norms")
        elif "lm_head" in module._modules and hasattr(type(module), "loss_function"):
            self._visit_language_model(module, prefix)

    def _visit_language_model(self, module: nn.Module, prefix: str) -> None:
        if self._keep_logits or not self._try(module, prefix + "lm_head", [Loss(True)]):
            self._try(module, prefix + "loss_function", [Loss(False)])

    def _visit_mlp(self, module: nn.Module, name: str, prefix: str) -> None:
        gated = gated_swaps(module)
        gelus = [key for key, child in module.named_children() if "GELU" in type(child).__name__]
        if gated or not gelus:
            self._try(module, name, gated, "has neither a gate nor a GELU")
        else:
            self._try(module, prefix + gelus[0], gelu_swaps(gelus[0]))

    def _try(self, module: nn.Module, name: str, swaps: Sequence[Swap], if_none: str = "") -> bool:
        if "forward" in vars(module):
            swaps, if_none = [], "its forward method is already replaced; fuse earlier"
        reasons = []
        for swap in swaps:
            try:
                fusion = Fusion.of(module, swap)
                swap.check(module)
            except Unsuitable as reason:
                reasons.append(str(reason))
            else:
                vars(module)[ATTRIBUTE] = fusion.activate()
                self.fused[name] = swap.op
                return True
        self.left_alone[name] = reasons[0] if reasons else if_none
        return False


def fuse_modules(model: nn.Module, keep_logits: bool) -> tuple[dict[str, str], dict[str, str]]:
    """By the name of each module: the op that it now uses, and why it was left alone."""
    fuser = _Fuser(keep_logits)
    with apart_from_the_job():
        fuser.visit(model, "")
    return fuser.fused, fuser.left_alone
