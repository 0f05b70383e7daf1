"""Keeps torch.compile off the worker while the job runs.

A compilation ends by restoring the random generators and torch's settings as it found them. Beside
the job, that would rewind its random numbers.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator

_waiting: set[object] = set()
_workers: set[int] = set()


@contextlib.contextmanager
def job_waits() -> Iterator[None]:
    """For a caller that does nothing until the worker is done."""
    _waiting.add(token := object())
    try:
        yield
    finally:
        _waiting.discard(token)


def _refuse(_details: object) -> None:
    if threading.get_ident() in _workers and not _waiting:
        raise RuntimeError(
            "torch.compile cannot compile beside the job, whose random numbers it would rewind; "
            "call simmer.wait_until_idle() after the job's first step"
        )


def _register() -> None:
    handler = getattr(sys.modules.get("torch._dynamo.callback"), "callback_handler", None)
    if handler is not None and _refuse not in handler.start_callbacks:
        handler.register_start_callback(_refuse)


class _AtEachImport:
    """For a call that is the first to import Dynamo, which takes too long to do in advance.

    It finds no module. Dynamo imports hundreds more after the one with its callbacks.
    """

    @staticmethod
    def find_spec(*_arguments: object) -> None:
        _register()


def guard_this_worker() -> None:
    """Before each of its calls, since torch.compiler.reset() drops the callback."""
    if not _workers and "torch._dynamo.callback" not in sys.modules:
        sys.meta_path.insert(0, _AtEachImport)
    _workers.add(threading.get_ident())
    _register()
