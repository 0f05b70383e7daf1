"""The demo claims no more than it measured."""

import shutil
import subprocess
import sys

import pytest

from examples import demo


def result(median_ms: float, interquartile_ms: float = 0) -> demo.Result:
    return demo.Result("cpu", loss=1, median_ms=median_ms, interquartile_ms=interquartile_ms)


@pytest.mark.parametrize(
    ("stock", "simmer", "finding"),
    [
        ([result(100), result(101)], result(80), ": faster"),
        ([result(100), result(101)], result(120), ": slower"),
        ([result(100), result(100)], result(99), "no measurable difference"),
        ([result(100), result(120)], result(100), "no measurable difference"),
        ([result(100), result(100)], result(90, interquartile_ms=20), "no measurable difference"),
    ],
)
def test_a_difference_must_exceed_the_noise(
    stock: list[demo.Result], simmer: demo.Result, finding: str
) -> None:
    assert finding in demo.verdict(stock, simmer)


def test_cases_that_stock_won_are_not_listed_as_wins() -> None:
    description = demo.describe_cases(
        [
            {"op": "mm", "case": "8x8", "winner": "eigen", "speedup": 1.5},
            {"op": "bmm", "case": "2x8x8", "winner": "stock", "speedup": 1.0},
        ]
    )
    assert "1 of 2 cases" in description
    assert "1.50x  mm 8x8: eigen" in description
    assert "bmm" not in description


@pytest.mark.skipif(shutil.which("simmer") is None, reason="needs simmer on PATH: use tools/dev")
def test_the_demo_runs_to_its_verdict() -> None:
    command = [sys.executable, demo.__file__, "--steps", "5"]
    assert "stock's speed" in subprocess.check_output(command, text=True)
