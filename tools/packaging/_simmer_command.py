"""The `simmer` script of a wheel, which replaces itself with the real command.

It lives outside the `simmer` package because importing that package starts Simmer.
"""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    """Leave no trace of this Python in a job that the command goes on to run."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    # Under the C locale, Python has added LC_CTYPE to os.environ.
    entries = (
        entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    environment = {name: value for name, _, value in entries if name}
    if sys.argv[1:2] != ["run"]:  # for the subcommands that start a Python themselves
        environment.setdefault(b"SIMMER_PYTHON", os.fsencode(sys.executable))
    command = Path(__file__).parent / "simmer/_native/bin/simmer"
    os.execve(command, (command, *sys.argv[1:]), environment)
