"""Real attention and convolution calls, against what stock makes of them."""

import pytest


@pytest.fixture
def gpu_job(job, device):
    if device != "cuda":
        pytest.skip("these implementations exist only on a GPU")
    return job


def test_attention_behaves_like_stock(gpu_job):
    stock, _ = gpu_job("attention.py", SIMMER_MODE="off")
    for backend in ("cudnn", "flash", "efficient", "math"):
        force = f"scaled_dot_product_attention={backend}"
        ours, stderr = gpu_job("attention.py", SIMMER_FORCE=force, SIMMER_MODE="frozen")
        assert ours["outcomes"] == stock["outcomes"]
        assert (ours["troubles"], stderr) == (0, "")
        assert ours["replaced_calls"] > 0
        assert not ours["replaced_against_the_flags"]
        assert ours["replaced_in_inference"] or backend in ("cudnn", "flash")


def test_changing_lengths_leave_cudnn(gpu_job):
    stats, stderr = gpu_job("lengths.py")
    if "Cudnn" not in stats["first"]:
        pytest.skip("stock does not pick cuDNN on this GPU")
    assert "Cudnn" not in stats["last"]
    assert (stats["served"]["predicted"] > 0, stderr) == (True, "")


def test_convolutions_return_and_raise_what_stock_does(gpu_job):
    stock, _ = gpu_job("convolution.py", SIMMER_MODE="off")
    for route in ("channels_last", "padded", "product", "depthwise", "stencil"):
        force = f"convolution={route},convolution_backward={route}"
        ours, stderr = gpu_job("convolution.py", SIMMER_FORCE=force)
        assert ours["outcomes"] == stock["outcomes"]
        assert (ours["troubles"], stderr) == (0, "")
        assert ours["replaced_calls"] >= 4
