"""Stops Simmer while Python is whole. The core's own exit handler would come after that."""

import atexit
import multiprocessing
import multiprocessing.util

from simmer import _callbacks, _control, _core

# After the finalisers of multiprocessing's own, of which the last has -100.
_EXIT_PRIORITY = -1000


def _stop() -> None:
    _callbacks.close()
    _core.shim.stop()


def _stop_worker() -> None:
    if _control.stats()["active"]:
        _stop()


def _stop_with_worker(_: object = None) -> None:
    multiprocessing.util.Finalize(None, _stop_worker, exitpriority=_EXIT_PRIORITY)


def stop_at_exit() -> None:
    """Also in multiprocessing's forked workers, which leave by os._exit."""
    atexit.register(_stop)
    multiprocessing.util.register_after_fork(_core, _stop_with_worker)
    if multiprocessing.parent_process() is not None:
        _stop_with_worker()
