"""Samples of steps in real jobs, whose checkpoints must repeat across each change."""

import pytest
from shell import PLANTED

# The planted op's bits then tell who served a step.
SETTINGS = {"SIMMER_PLUGINS": PLANTED, "SIMMER_MEASURE": "1", "SIMMER_LOG": "info"}
SETTINGS |= {"SIMMER_FORCE": "addmm=stock,mm=stock"}


def test_stock_serves_a_few_steps_and_the_summary_leads_with_the_figure(job):
    result, log = job("sampled.py", **SETTINGS)
    (steps,) = result["steps_on_stock"]
    assert 8 <= len(steps) < result["steps"] / 3
    assert f"simmer: measured {result['stats']['measured_speedup']:.2f}x (+/- " in log


@pytest.mark.parametrize("arguments", [(), ("thread",)], ids=["main", "thread"])
def test_ranks_give_the_same_steps_to_stock(ranks, arguments):
    result, _ = ranks(2)("sampled.py", *arguments, **SETTINGS)
    first, second = result["steps_on_stock"]
    assert len(set(first) & set(second)) >= 8
