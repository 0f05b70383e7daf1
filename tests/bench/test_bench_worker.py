"""Whatever happens in a worker reaches the benchmark as an error that it can report."""

import os
import signal
from collections.abc import Callable

import pytest

from bench.report import BenchError
from bench.worker import Worker


class Subject:
    def __init__(self) -> None:
        self.total = 0

    def add(self, amount: int) -> int:
        self.total += amount
        return self.total

    def fail(self) -> None:
        raise ValueError("out of memory")

    def die(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    def hang(self) -> None:
        signal.pause()


def fail_to_create() -> Subject:
    raise ValueError("no such model")


def start(create: Callable[[], Subject] = Subject, timeout: float = 60) -> Worker[Subject]:
    # A forked worker would run pytest's own exit handlers, which remove its temporary folders.
    return Worker(create, timeout, "spawn")


def test_the_subject_lives_between_calls() -> None:
    worker = start()
    assert [worker.call(Subject.add, 2), worker.call(Subject.add, amount=3)] == [2, 5]
    assert worker.close() == 0


def test_an_exception_is_reported() -> None:
    with pytest.raises(BenchError, match="ValueError: out of memory"):
        start().call(Subject.fail)


def test_an_exception_in_the_constructor_is_reported() -> None:
    with pytest.raises(BenchError, match="ValueError: no such model"):
        start(fail_to_create).call(Subject.add, 1)


def test_a_death_is_reported() -> None:
    with pytest.raises(BenchError, match="died with status -9"):
        start().call(Subject.die)


def test_a_hang_is_ended() -> None:
    worker = start(timeout=0.1)
    with pytest.raises(BenchError, match="no answer within"):
        worker.call(Subject.hang)
    assert worker.close() == -signal.SIGKILL
