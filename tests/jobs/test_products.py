"""Grouped and FP8 products in a real job."""

import pytest
import torch


def test_groups_may_change_in_every_call_and_in_a_graph(importing_job, device):
    if device != "cuda" or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    stats, _ = importing_job("products.py", SIMMER_MODE="frozen")
    assert stats["troubles"] == 0
    assert stats["replaced_calls"] >= 3 * 3 * 6  # dtypes, passes and runs
    assert stats["cases_on_stock"] == 1  # and none for the product of each group
    # Accuracy is judged in tests/kernels; this catches a row in the wrong group.
    assert max(stats["epsilons"].values()) < 2, stats["epsilons"]
