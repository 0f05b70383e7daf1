"""Cross-entropy, softmax, sums and embeddings in real jobs, against stock."""

import re

import pytest
import torch

GPU_ONLY = ("softmax", "sums", "embedding")
SOFTMAX = ("softmax", "log_softmax", "softmax_backward", "log_softmax_backward")


@pytest.fixture
def outcomes(job, tmp_path):
    def run(family, **variables):
        path = tmp_path / "outcomes.pt"
        stats, _ = job("rows.py", family, path, **variables)
        assert stats["troubles"] == 0
        return torch.load(path), stats

    return run


def forcing(device):
    if device == "cpu":
        return "cross_entropy_loss=fused_cpu"
    return "cross_entropy_loss=fused,sum=split,mean=split,embedding_backward=sorted," + ",".join(
        f"{op}=tiled" for op in SOFTMAX
    )


def assert_like(ours, stock, title):
    assert (ours.dtype, ours.stride()) == (stock.dtype, stock.stride()), title
    # Accuracy is judged in tests/kernels; this catches a wrong formula. Under autocast, stock's
    # fp32 results come from 16-bit log-probabilities.
    share = 1e-3 if stock.dtype == torch.float32 else 4e-2
    largest = stock.nan_to_num(0, 0, 0).abs().max().item()
    torch.testing.assert_close(
        ours,
        stock,
        rtol=share,
        atol=share * largest / 100,
        equal_nan=True,
        msg=lambda text: f"{title}: {text}",
    )


@pytest.mark.parametrize("family", ["cross_entropy", *GPU_ONLY])
def test_calls_return_and_raise_what_stock_does(outcomes, device, family):
    if device == "cpu" and family in GPU_ONLY:
        pytest.skip("these kernels need a GPU")
    stock, _ = outcomes(family, SIMMER_MODE="off")
    ours, _ = outcomes(family, SIMMER_FORCE=forcing(device))
    for index, (found, (expected, _, _)) in enumerate(zip(ours, stock, strict=True)):
        result, must_leave_stock, left_stock = found
        assert left_stock or not must_leave_stock, index
        if isinstance(expected, str) or isinstance(result, str):
            assert result == expected, index
        else:
            for pair in zip(result, expected, strict=True):
                assert_like(*pair, f"call {index}")


def test_cross_entropy_is_tuned_in_a_running_job(outcomes, shell, simmer, device):
    # Stock's cross-entropy calls other ops, and they could be tuned first.
    cases = shell.run(simmer, "bench", "--list", "--device", device).stdout
    others = set(re.findall(r"^\w+", cases, re.MULTILINE)) - {"cross_entropy_loss"}
    parts = ",".join(f"{op}=stock" for op in sorted(others))
    (((before, after), _, left_stock),), stats = outcomes("training", SIMMER_FORCE=parts)
    assert (stats["cases_tuned"], stats["rejected"]) == (1, 0)
    assert left_stock or device == "cpu"
    assert_like(after, before, "the gradient")


def test_a_label_out_of_range_gives_no_loss(outcomes, device):
    ((message, _, left_stock),), _ = outcomes("bad_label", SIMMER_FORCE=forcing(device))
    assert ("device-side assert" if device == "cuda" else "out of bounds") in message
    assert left_stock == (device == "cuda")


def test_optimizers_and_clipping_never_reach_these_kernels(outcomes, device):
    if device == "cpu":
        pytest.skip("these kernels need a GPU")
    results, _ = outcomes("optimizers", SIMMER_FORCE=forcing(device))
    assert all(isinstance(result, list) and not left for result, _, left in results)
