"""What real jobs use, with our implementations serving, and with trials running beside it."""

import json

import pytest
import torch

PRODUCTS = "mm", "addmm", "bmm", "baddbmm"
NORMS = "layer_norm", "layer_norm_backward"
POINTWISE = "copy", "add", "mul", "div", "cat", "gelu", "gelu_backward"
OURS = {
    "cpu": {"eigen": PRODUCTS, "serial": NORMS, "fused_cpu": ("cross_entropy_loss",)},
    "cuda": {
        "cublaslt": PRODUCTS,
        "rows": NORMS,
        "fused": ("cross_entropy_loss",),
        "math": ("scaled_dot_product_attention",),
        "split": ("sum",),
        "pointwise": POINTWISE,
    },
}
GPUS_NEEDED = {"anywhere": 0, "compiled": 0, "graphs": 1, "two_gpus": 2}


def forcing(device, without=()):
    pairs = [(op, name) for name, ops in OURS[device].items() for op in ops]
    return ",".join(f"{op}={name}" for op, name in pairs if op not in without)


@pytest.fixture(scope="module")
def compiler_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("inductor")


@pytest.mark.parametrize("mode", ["forced", "tuning"])
@pytest.mark.parametrize("group", GPUS_NEEDED)
def test_results_are_right(job, device, compiler_cache, group, mode):
    if GPUS_NEEDED[group] > (torch.cuda.device_count() if device == "cuda" else 0):
        pytest.skip(f"needs {GPUS_NEEDED[group]} GPU(s)")
    stats, stderr = job(
        *("scenarios.py", mode, group),
        fresh=mode == "forced",  # Simmer then starts before torch's compiler is imported
        SIMMER_FORCE=forcing(device) if mode == "forced" else "",
        TORCHINDUCTOR_CACHE_DIR=compiler_cache,
    )
    failed = [f"{name}: {text}" for name, text in stats["outcomes"].items() if text != "passed"]
    assert stats["outcomes"]
    assert not failed, "\n".join(failed)
    assert stats["troubles"] == 0
    assert "simmer:" not in stderr


def test_replicas_stay_identical_beside_a_warm_and_a_cold_rank(ranks, shell, device):
    def train(count, backend):
        ranks(count)("ranks.py", backend, shell.folder, forcing(device, without=PRODUCTS))
        reports = [shell.folder / f"rank-{rank}.json" for rank in range(count)]
        return [json.loads(report.read_text()) for report in reports]

    (alone,) = train(1, "nccl" if device == "cuda" else "gloo")
    warm, cold = train(2, "gloo")
    assert warm["cases_from_cache"] >= alone["cases_tuned"] > 0
    assert (cold["cases_from_cache"], cold["cases_tuned"] > 0) == (0, True)
    assert warm["choices_differ"]
    assert alone["troubles"] == warm["troubles"] == cold["troubles"] == 0
