"""Lets the core call Python, also from its worker. runtime/bridge/python.h is the other side."""

import contextlib
import ctypes
import itertools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from simmer import _compiling, _core

Reply = tuple[list[torch.Tensor | None], bool, str]

# The job gives up the GIL at every op, and would wait 5 ms each time for a worker that compiles.
_SWITCH_INTERVAL_S = 2e-5
_EXIT_POLL_S = 0.05
_LONGEST_EXIT_WAIT_S = 10
_BLOCKED_POLLS = 6
_LONGEST_MESSAGE = 600

_functions: dict[int, Callable[..., Any]] = {}
_numbers = itertools.count()
_workers_inside: set[int] = set()
_worker = threading.local()
_is_exiting = False


class _Exiting(BaseException):
    """Raised in the worker to end its call. No `except Exception` stops it."""


def number_of(function: Callable[..., Any] | None) -> int | None:
    """Keep the function for good, and return the number by which the core calls it."""
    if function is None:
        return None
    number = next(_numbers)
    _functions[number] = function
    return number


def _reply_with(result: Any) -> Reply:
    if isinstance(result, torch.Tensor):
        return [result], False, ""
    if isinstance(result, tuple | list) and all(
        each is None or isinstance(each, torch.Tensor) for each in result
    ):
        return list(result), False, ""
    return [], bool(result), ""


def _failure(error: BaseException) -> Reply:
    text = " ".join(str(error).split())
    # A compiler gives its source first and its verdict last.
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[: _LONGEST_MESSAGE // 2]} ... {text[-_LONGEST_MESSAGE // 2 :]}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return [], False, f"{type(error).__name__}: {text} ({Path(frame.filename).name}:{frame.lineno})"


def _rehearse(function: Callable[..., Any], arguments: list[Any]) -> None:
    """Compile the backward pass here too, where it can be cut short and yields to the job."""
    leaves = [each for each in arguments if isinstance(each, torch.Tensor) and each.requires_grad]
    if not leaves or not torch.is_grad_enabled():
        return
    results = _reply_with(function(*arguments))[0]
    outputs = [each for each in results if each is not None and each.requires_grad]
    if outputs:
        cotangents = [each.new_ones(each.shape) for each in outputs]
        with torch._C._DisableAutocast():
            torch.autograd.grad(outputs, leaves, cotangents, allow_unused=True)


def _on_worker(function: Callable[..., Any], arguments: list[Any], rehearse: bool) -> Reply:
    if not hasattr(_worker, "is_pinned"):
        # Or each call would build a thread state, and be timed for it.
        ctypes.pythonapi.PyGILState_Ensure()
        _worker.is_pinned = True
    interval = sys.getswitchinterval()
    try:
        _workers_inside.add(threading.get_ident())
        sys.setswitchinterval(min(interval, _SWITCH_INTERVAL_S))
        if _is_exiting:
            raise _Exiting
        _compiling.guard_this_worker()
        if rehearse:
            _rehearse(function, arguments)
        return _reply_with(function(*arguments))
    except BaseException as error:
        return _failure(error)
    finally:
        _workers_inside.discard(threading.get_ident())
        sys.setswitchinterval(interval + 1e-9)  # it is rounded down to microseconds


def _dispatch(number: int, arguments: list[Any], background: bool, rehearse: bool) -> Reply:
    if background:
        return _on_worker(_functions[number], arguments, rehearse)
    try:
        return _reply_with(_functions[number](*arguments))
    except Exception as error:
        # A checkpoint ends its recomputation by raising from a saved-tensor hook.
        if type(error).__module__ == "torch.utils.checkpoint":
            raise
        return _failure(error)


def _cpu_time_of(thread: int) -> float:
    return time.clock_gettime(time.pthread_getcpuclockid(thread))


def _evict(thread: int) -> None:
    """Raise in the worker until it leaves Python. One that is blocked is stopped where it is."""
    deadline = time.monotonic() + _LONGEST_EXIT_WAIT_S
    idle_polls = 0
    while thread in _workers_inside:
        if idle_polls >= _BLOCKED_POLLS or time.monotonic() > deadline:
            signal.pthread_kill(thread, _core.call("abandon_worker"))
            return
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread), ctypes.py_object(_Exiting)
        )
        before = _cpu_time_of(thread)
        time.sleep(_EXIT_POLL_S)
        idle_polls = idle_polls + 1 if _cpu_time_of(thread) == before else 0


def close() -> None:
    """Get the worker out of Python, since a thread that is in it during finalisation crashes."""
    global _is_exiting
    _is_exiting = True
    if _core.is_present:
        _core.call("close_python")
    for thread in list(_workers_inside):
        _evict(thread)


def _before_fork() -> None:
    # Any op of a trial may need the GIL: from 2.13 on, torch itself routes bmm through Python.
    _core.call("before_fork")
    _worker.has_closed_gate = True


def _after_fork() -> None:
    if _worker.__dict__.pop("has_closed_gate", False):
        _core.call("after_fork")


def _in_child() -> None:
    _workers_inside.clear()
    _worker.__dict__.pop("has_closed_gate", None)


def _hide_from_dynamo(function: Callable[..., Any]) -> None:
    """As torch.compiler.disable, which takes seconds to import."""
    with contextlib.suppress(AttributeError):
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


if _core.is_present:
    _hide_from_dynamo(_dispatch)
    _library = torch.library.Library("_simmer", "IMPL")
    _library.impl("python", _dispatch, "CompositeImplicitAutograd")
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
