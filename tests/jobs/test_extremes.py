"""Norms, softmax and sums far from the data and the settings that trials validate."""

import pytest


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_extreme_data_and_eps_give_stocks_results(job, device, dtype):
    if device == "cpu" and dtype != "float32":
        pytest.skip("the CPU's layer norm takes only fp32")
    stats, _ = job("extremes.py", dtype, SIMMER_MODE="frozen")
    assert stats["faults"] == []
    assert stats["replaced_calls"] > 0
