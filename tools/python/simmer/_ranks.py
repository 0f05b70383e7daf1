"""Tells the core which rank this process is, where no variable of a launcher does."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch.distributed
import torch.multiprocessing

from simmer import _core


def follow() -> None:
    """Note the ranks that are known by now, and those that turn up from now on."""
    if _core.is_present:
        _follow_started_workers()
        if torch.distributed.is_available():
            _follow_process_groups()


def _note(rank: int, ranks: int) -> None:
    _core.call("note_rank", rank, ranks)


def _run_as_rank(function: Callable[..., object], ranks: int, rank: int, *args: Any) -> object:
    if _core.is_present:
        _note(rank, ranks)
    return function(rank, *args)


def _follow_started_workers() -> None:
    """They may compute alike before they make a group. `spawn` and the notebooks' launchers all
    end in this one function."""
    module: Any = importlib.import_module("torch.multiprocessing.spawn")
    start = module.start_processes

    @functools.wraps(start)
    def start_ranks(fn: Any, args: Any = (), nprocs: int = 1, *more: Any, **options: Any) -> Any:
        return start(functools.partial(_run_as_rank, fn, nprocs), args, nprocs, *more, **options)

    module.start_processes = vars(torch.multiprocessing)["start_processes"] = start_ranks


def _follow_process_groups() -> None:
    if torch.distributed.is_initialized():
        _note(torch.distributed.get_rank(), torch.distributed.get_world_size())

    # Torch has no hook for this, and a rank may compute before its first collective.
    groups: Any = torch.distributed.distributed_c10d
    register = groups._register_process_group

    @functools.wraps(register)
    def register_and_note(name: str, group: torch.distributed.ProcessGroup) -> None:
        register(name, group)
        # The first group is that of all ranks.
        is_first = not torch.distributed.is_initialized()
        _note(group.rank() if is_first else torch.distributed.get_rank(), group.size())

    groups._register_process_group = register_and_note
