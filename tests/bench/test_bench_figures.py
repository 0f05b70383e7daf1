"""The benchmarks' statistics, on made-up step times and losses."""

import math
from importlib import import_module
from types import SimpleNamespace

import pytest

from bench.figures import (
    Deviation,
    Lag,
    deviation,
    step_reaching_gain,
    worst_lag,
)
from bench.variants import VARIANTS


def test_gain_arrives_with_the_first_step_that_shows_nine_tenths_of_it() -> None:
    step_ms = [100.0] * 10 + [85.0] * 10 + [81.0] * 10 + [80.0] * 10
    assert step_reaching_gain(step_ms, stock_ms=100, final_ms=80) == 21


def test_one_lucky_step_is_not_the_gain() -> None:
    step_ms = [100.0] * 5 + [70.0] + [100.0] * 5 + [80.0] * 10
    assert step_reaching_gain(step_ms, stock_ms=100, final_ms=80) == 12


def test_a_slow_first_step_is_not_credited_with_its_neighbours_speed() -> None:
    assert step_reaching_gain([900, 80, 80, 80], stock_ms=100, final_ms=80) == 2


@pytest.mark.parametrize("final_ms", [99.5, 100, 110])
def test_no_gain_has_no_arrival(final_ms: float) -> None:
    assert step_reaching_gain([final_ms] * 20, stock_ms=100, final_ms=final_ms) is None


def test_lag_adds_up_and_is_won_back() -> None:
    lag = worst_lag([100, 130, 120, 60, 120], [100] * 5)
    assert lag == Lag(ms=50, step=3, share_of_time=0.2)


def test_a_slow_first_step_of_stock_gives_no_lead() -> None:
    assert worst_lag([1000, 150], [5000, 100]).ms == 50


def test_a_run_that_is_always_ahead_has_no_lag() -> None:
    assert worst_lag([90] * 5, [100] * 5).ms == 0


def test_equal_losses_do_not_deviate() -> None:
    assert deviation([3.0, 2.0], [3.0, 2.0]) == Deviation(rms=0, maximum=0, first_step=None)


def test_deviation_of_either_sign_counts() -> None:
    assert deviation([9, 8, 1, 5], [9, 5, 5, 5]) == Deviation(rms=2.5, maximum=4, first_step=2)


def test_one_bit_is_a_deviation() -> None:
    assert deviation([math.nextafter(2, 3)], [2]).first_step == 1


def test_nan_never_passes() -> None:
    assert deviation([1, math.nan], [1, math.nan]) == Deviation(math.inf, math.inf, first_step=2)


@pytest.mark.parametrize(("variant", "own_ratio"), [("cold", 1.3), ("fuse", None)])
def test_simmers_figure_is_shown_only_where_it_covers_the_whole_gain(variant, own_ratio) -> None:
    setup = SimpleNamespace(variant=VARIANTS[variant])
    run = SimpleNamespace(setup=setup, step_ms=[80.0] * 3, counters={"measured_speedup": 1.3})
    pytest.importorskip("timm", reason="the benchmark's jobs need timm")
    speed = import_module("bench.commands.speed")
    figures = speed.fixed_shape_figures(run, run.step_ms, [100.0], [100.0])
    assert figures.get("own_ratio") == own_ratio
