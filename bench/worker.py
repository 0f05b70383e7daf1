"""An object in a process of its own, whose crash or hang costs the benchmark only that object."""

import contextlib
import ctypes
import multiprocessing
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from bench.report import BenchError

EXIT_SECONDS = 15

Subject = TypeVar("Subject")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def serve(connection: Connection, create: Callable[[], object]) -> None:
    parent = multiprocessing.parent_process()
    if parent is None:
        raise RuntimeError("serve() belongs in a worker process")
    try:
        subject = create()
        while parent.sentinel not in wait([connection, parent.sentinel]):
            if (request := connection.recv()) is None:
                break
            method, positional, named = request
            connection.send((method(subject, *positional, **named), None))
    except Exception as error:
        traceback.print_exc()
        connection.send((None, f"{type(error).__name__}: {error}"))
    # multiprocessing would leave through _exit, and Simmer would not stop as it does in a real job.
    ctypes.pythonapi.Py_Exit(0)


class Worker(Generic[Subject]):
    """Calls raise BenchError if the subject raises, dies or times out, which ends the worker."""

    def __init__(
        self, create: Callable[[], Subject], timeout: float, start_method: str = "fork"
    ) -> None:
        self._timeout = timeout
        self._connection, child_end = multiprocessing.Pipe()
        context: Any = multiprocessing.get_context(start_method)
        self._process = context.Process(target=serve, args=(child_end, create))
        sys.stdout.flush()
        self._process.start()
        child_end.close()

    def call(
        self,
        method: Callable[Concatenate[Subject, Arguments], Result],
        *positional: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Result:
        self._send((method, positional, named))
        if not self._connection.poll(self._timeout):
            self._process.kill()
            self._process.join()
            raise BenchError(f"no answer within {self._timeout:g} s; see --timeout")
        try:
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            result, error = None, f"the process died with status {self.close()}"
        if error:
            self.close()
            raise BenchError(error)
        return cast(Result, result)

    def close(self) -> int:
        """End the process, which frees its GPU memory, and return its exit status."""
        self._send(None)
        self._process.join(EXIT_SECONDS)
        self._process.kill()
        self._process.join()
        return int(self._process.exitcode)

    def _send(self, request: object) -> None:
        # A worker that has ended may have left its last words in the pipe, for the caller to read.
        with contextlib.suppress(ConnectionError):
            self._connection.send(request)
