"""simmer.fuse: swaps the fused ops into a transformers model."""

import re
from collections import Counter
from dataclasses import dataclass, field

from torch import nn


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


def fuse(model: nn.Module, *, keep_logits: bool = False) -> FuseReport:
    """Swap Simmer's fused ops into a transformers model, in place, and say what was done.

    Each swap is first checked against the module that it replaces. In training, the logits of a
    call with `labels=` are computed when they are first read. `keep_logits` computes them at once,
    which spares a product in a job that always reads them.
    """
    if not isinstance(model, nn.Module):
        found = type(model).__name__
        raise TypeError(f"simmer.fuse: expected model to be a torch.nn.Module, but got {found}")
    # It imports torch's compiler, which takes seconds.
    from simmer._fuse.fuser import fuse_modules

    return FuseReport(*fuse_modules(model, keep_logits))
