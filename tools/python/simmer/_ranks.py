"""Tells the core of the job's process groups, since ranks that `spawn` starts have no launcher."""

import functools
from typing import Any

import torch.distributed

from simmer import _core


def _note(ranks: int) -> None:
    _core.call("note_group", ranks)


def follow_process_groups() -> None:
    """Note the default group if there is one, and each group that is made from now on."""
    if not (_core.is_present and torch.distributed.is_available()):
        return
    if torch.distributed.is_initialized():
        _note(torch.distributed.get_world_size())

    # Torch has no hook for this, and a rank may compute before its first collective.
    groups: Any = torch.distributed.distributed_c10d
    register = groups._register_process_group

    @functools.wraps(register)
    def register_and_note(name: str, group: torch.distributed.ProcessGroup) -> None:
        register(name, group)
        _note(group.size())

    groups._register_process_group = register_and_note
