"""Shares one device among processes: a few validate at once, and one that times is alone.

The locks are on files, so that those of a process that crashes are free again.
"""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

# A case whose truth does not fit beside the others' is validated again, alone.
_SEATS = 6
_POLL_S = 0.02


def _takes(file: TextIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def turn(folder: Path, alone: bool) -> Iterator[None]:
    with contextlib.ExitStack() as files:
        seats = [files.enter_context((folder / f"seat{n}").open("w")) for n in range(_SEATS)]
        with (folder / "queue").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            for seat in seats if alone else ():
                fcntl.flock(seat, fcntl.LOCK_EX)
            while not any(map(_takes, seats)):
                time.sleep(_POLL_S)
        yield
