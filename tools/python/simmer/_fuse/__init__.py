"""simmer.fuse: swaps the fused ops into a transformers model.

The other files are imported on demand, since torch's compiler takes seconds to load.
"""

import atexit
import sys
from collections.abc import Collection

import torch
from torch import nn

from _simmer_autoload import warn
from simmer import _core
from simmer._control import stats
from simmer._fuse.report import FuseReport

__all__ = ["FuseReport", "follow_setting", "fuse"]

OPS = (
    *("add_rms_norm", "bias_gelu", "cross_entropy", "geglu"),
    *("linear_cross_entropy", "rms_norm", "rope", "swiglu"),
)


def fuse(model: nn.Module, *, keep_logits: bool = False, skip: Collection[str] = ()) -> FuseReport:
    """Swap Simmer's fused ops into a transformers model, in place, and say what runs.

    Each swap is first checked against the module that it replaces. In training, the logits of a
    call with `labels=` are computed when they are first read. `keep_logits` computes them at once,
    which spares a product in a job that always reads them. `skip` names ops to leave out.
    """
    if not isinstance(model, nn.Module):
        found = type(model).__name__
        raise TypeError(f"simmer.fuse: expected model to be a torch.nn.Module, but got {found}")
    skip = [skip] if isinstance(skip, str) else [*skip]
    if unknown := [name for name in skip if name not in OPS]:
        known = ", ".join(OPS)
        raise ValueError(f"simmer.fuse: expected skip to name any of {known}, but got {unknown}")
    from simmer._fuse.fuser import fuse_modules

    report = fuse_modules(model, keep_logits=keep_logits, skip=skip)
    if not report.fused:
        warn(f"simmer.fuse changed nothing in {type(model).__name__}; its report says why")
    return report


def follow_setting() -> None:
    """Under SIMMER_FUSE, look out for the transformers models that the job builds."""
    if _core.is_present and _core.call("fuses_models"):
        nn.modules.module.register_module_module_registration_hook(_note_parent)
        atexit.register(_tell_if_idle)


def _note_parent(parent: nn.Module, _name: str, _child: nn.Module | None) -> None:
    if torch.compiler.is_compiling():
        return
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    if base is not None and isinstance(parent, base):
        from simmer._fuse.automatic import fuse_at_first_step

        fuse_at_first_step(parent)


def _tell_if_idle() -> None:
    """A launcher, which computes nothing, stays silent."""
    automatic = sys.modules.get("simmer._fuse.automatic")
    if not (automatic and automatic.told) and stats().get("calls"):
        _core.call("log_info", "SIMMER_FUSE did nothing: the job trained no model of transformers")
