"""Real attention and convolution calls, against what stock makes of them."""

import pytest
import torch


@pytest.fixture
def gpu_job(job, device):
    if device != "cuda":
        pytest.skip("these implementations exist only on a GPU")
    return job


def test_attention_behaves_like_stock(gpu_job):
    stock, _ = gpu_job("attention.py", SIMMER_MODE="off")
    for backend in ("cudnn", "flash", "efficient", "math", "tiled"):
        force = f"scaled_dot_product_attention={backend}"
        ours, stderr = gpu_job("attention.py", SIMMER_FORCE=force, SIMMER_MODE="frozen")
        assert ours["outcomes"] == stock["outcomes"]
        assert (ours["troubles"], stderr) == (0, "")
        assert ours["replaced_calls"] > 0
        assert not ours["replaced_against_the_flags"]
        assert ours["replaced_in_inference"] or backend in ("cudnn", "flash", "tiled")


def forced(gpu_job, situation, backend, prefers_cudnn=True):
    """Runs a situation. Without the preference, the backends' order is an A100's."""
    return gpu_job(
        "attention_hazards.py",
        situation,
        SIMMER_FORCE=f"scaled_dot_product_attention={backend}",
        TORCH_CUDNN_SDPA_DEPRIORITIZED=str(int(not prefers_cudnn)),
    )[0]


@pytest.mark.parametrize("prefers_cudnn", [True, False])
def test_very_low_scores_give_no_nan(gpu_job, prefers_cudnn):
    assert forced(gpu_job, "low_scores", "cudnn", prefers_cudnn)["troubles"] == 0


@pytest.mark.parametrize(
    ("situation", "backend"),
    [
        *(("gradient_layouts", backend) for backend in ("cudnn", "flash", "efficient")),
        *(("offloading", backend) for backend in ("cudnn", "efficient")),
        ("beside_the_jobs_own_cudnn", "cudnn"),
    ],
)
def test_the_backward_pass_is_right_in_any_layout(gpu_job, situation, backend):
    stats = forced(gpu_job, situation, backend, prefers_cudnn=backend != "cudnn")
    if stats["replaced_calls"] == 0 and torch.cuda.get_device_capability()[0] not in (9, 10):
        pytest.skip("stock picks this backend itself on this GPU")
    assert (stats["replaced_calls"] > 0, stats["troubles"]) == (True, 0)


def test_a_checkpoint_may_be_watched_in_one_pass_alone(gpu_job):
    stats = forced(gpu_job, "watched_checkpoints", "efficient")
    assert (stats["replaced_calls"] > 1, stats["troubles"]) == (True, 0)


def test_another_flash_attention_is_left_to_stock(gpu_job):
    stats = forced(gpu_job, "another_flash", "flash")
    if stats["outcome"] != "ran":
        pytest.skip("stock picks flash itself on this GPU")
    assert (stats["replaced_calls"], stats["troubles"]) == (0, 0)


def test_dropout_draws_stocks_masks(gpu_job):
    stock, _ = gpu_job("attention_hazards.py", "dropout", SIMMER_MODE="off")
    for backend in ("flash", "efficient"):
        assert forced(gpu_job, "dropout", backend)["outcome"] == stock["outcome"]


@pytest.mark.parametrize(
    "situations",
    [
        ("dropout", "checkpoints", "captured", "inference"),
        ("changed_in_place", "second_derivatives", "batched_gradients", "shared_bias"),
        (
            "packed_documents",
            "hidden_rows",
            "offloading",
            "no_second_derivative_of_a_fused_backend",
        ),
    ],
    ids=lambda situations: situations[0],
)
def test_our_own_attention_behaves_like_stock(gpu_job, situations):
    stats, _ = gpu_job("tiled_attention.py", *situations, SIMMER_MODE="frozen")
    assert stats["troubles"] == 0


def test_attention_with_dropout_is_tuned_without_a_trace_in_the_generator(gpu_job):
    stats, stderr = gpu_job("tiled_attention.py", "tune")
    assert (stats["troubles"], stderr) == (0, "")


def test_a_users_kernel_for_a_product_wins(job, device):
    ours = {"cpu": "eigen", "cuda": "cublaslt"}[device]
    stats, _ = job("overridden_product.py", SIMMER_FORCE=f"mm={ours}")
    assert stats["outcomes"] == [[64, True], [7, False], [64, True]]


def test_changing_lengths_leave_cudnn(gpu_job):
    stats, stderr = gpu_job("lengths.py")
    if "Cudnn" not in stats["first"]:
        pytest.skip("stock does not pick cuDNN on this GPU")
    assert "Cudnn" not in stats["last"]
    assert (stats["served/predicted"] > 0, stderr) == (True, "")


def test_convolutions_return_and_raise_what_stock_does(gpu_job):
    stock, _ = gpu_job("convolution.py", SIMMER_MODE="off")
    for route in ("channels_last", "padded", "product", "depthwise", "stencil"):
        force = f"convolution={route},convolution_backward={route}"
        ours, stderr = gpu_job("convolution.py", SIMMER_FORCE=force)
        assert ours["outcomes"] == stock["outcomes"]
        assert (ours["troubles"], stderr) == (0, "")
        assert ours["replaced_calls"] >= 4


def test_cudnn_searches_only_when_it_would_on_stock(gpu_job):
    stats, stderr = gpu_job("searching.py")
    assert (stats["frees_at_first_step"] > 0, stats["later_frees"]) == (True, 0)
    assert (stats["troubles"], stderr) == (0, "")
