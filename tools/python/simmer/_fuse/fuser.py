"""Walks a model, and gives each module the first swap that passes its check."""

from collections.abc import Collection, Sequence

from torch import nn

from simmer import _core
from simmer._fuse.activations import gated_swaps, gelu_swaps
from simmer._fuse.check import UNKNOWN, apart_from_the_job
from simmer._fuse.fusion import ATTRIBUTE, Fusion, fusion_of, is_transformers_own, owner_of
from simmer._fuse.loss import Loss
from simmer._fuse.norms import layer_swaps, norm_swaps
from simmer._fuse.report import Entry, FuseReport
from simmer._fuse.rotary import ROTARY_SWAPS
from simmer._fuse.swap import Swap, Unsuitable


class _Fuser:
    def __init__(self, keep_logits: bool, skip: Collection[str], is_automatic: bool) -> None:
        self.entries: dict[str, Entry | str] = {}
        self._keep_logits, self._skip, self._is_automatic = keep_logits, skip, is_automatic
        self._seen: set[nn.Module] = set()

    def visit(self, module: nn.Module, name: str) -> None:
        """Children first, since a layer's swap builds on theirs."""
        if module in self._seen:
            return
        self._seen.add(module)
        prefix = f"{name}." if name else ""
        for child_name, child in module.named_children():
            self.visit(child, prefix + child_name)

        earlier = fusion_of(module)
        if self._is_automatic and earlier is not None and not earlier.is_automatic:
            return  # the job's own call of simmer.fuse stands
        self._visit_itself(module, name or type(module).__name__, prefix)
        # What has not been replaced is a swap that no longer passes, or SIMMER_FUSE's mark.
        if ATTRIBUTE in vars(module) and fusion_of(module) is earlier:
            vars(module)[ATTRIBUTE] = None

    def _visit_itself(self, module: nn.Module, name: str, prefix: str) -> None:
        kind = type(module).__name__
        if kind.endswith("RMSNorm") and not isinstance(module, nn.RMSNorm):
            self._try(module, name, norm_swaps(module), "has no epsilon under a known name")
        elif kind.endswith("MLP"):
            self._visit_mlp(module, name, prefix)
        elif kind.endswith("Attention"):
            self._try(module, name, ROTARY_SWAPS)
        elif kind.endswith(("DecoderLayer", "Block")) and not kind.endswith("MoeBlock"):
            self._try(module, name, layer_swaps(module), "does not have Llama's two RMS norms")
        elif "lm_head" in module._modules and hasattr(type(module), "loss_function"):
            self._visit_language_model(module, prefix)

    def _visit_language_model(self, module: nn.Module, prefix: str) -> None:
        loss, lesser = prefix + "loss_function", Loss(False)
        if not self._keep_logits and (
            fusion := self._try(module, prefix + "lm_head", [Loss(True)])
        ):
            self.entries[loss] = Entry(lesser.op, fusion.usage, is_fallback=True)
        else:
            self._try(module, loss, [lesser])

    def _visit_mlp(self, module: nn.Module, name: str, prefix: str) -> None:
        gated = gated_swaps(module)
        gelus = [key for key, child in module.named_children() if "GELU" in type(child).__name__]
        if gated or not gelus:
            self._try(module, name, gated, "has neither a gate nor a GELU")
        else:
            self._try(module, prefix + gelus[0], gelu_swaps(gelus[0]))

    def _try(
        self, module: nn.Module, name: str, swaps: Sequence[Swap], if_none: str = ""
    ) -> Fusion | None:
        if self._is_automatic and not is_transformers_own(owner_of(module)):
            swaps, if_none = [], "its code is not transformers' own; simmer.fuse would try it"
        reasons = []
        for swap in swaps:
            try:
                fusion = Fusion.of(module, swap, self._is_automatic)
                swap.check(module)
            except Unsuitable as reason:
                reasons.append(str(reason))
            except Exception:  # a model may lack anything that a check looks at
                reasons.append(UNKNOWN)
            else:
                if swap.op in self._skip:
                    reasons = [f"{swap.op} is skipped"]
                    break
                fusion.attach_to(module)
                self.entries[name] = Entry(swap.op, fusion.usage)
                return fusion
        self.entries[name] = reasons[0] if reasons else if_none
        return None


def fuse_modules(
    model: nn.Module,
    *,
    keep_logits: bool = False,
    skip: Collection[str] = (),
    is_automatic: bool = False,
) -> FuseReport:
    if not _core.is_present:
        return FuseReport({type(model).__name__: "Simmer is not running in this process"})
    fuser = _Fuser(keep_logits, skip, is_automatic)
    apart_from_the_job(lambda: fuser.visit(model, ""))
    return FuseReport(fuser.entries)
