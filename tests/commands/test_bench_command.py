"""`simmer bench`, its case lists and the generators of the cost model's."""

import json
import math
import re
import sys
from pathlib import Path

import pytest
import torch

TOOLS = Path(__file__).parents[2] / "tools"
MEASURE = TOOLS / "commands/bench"
CPU_FAMILIES = {"matmul", "layer_norm", "cross_entropy_loss"}
GPU_FAMILIES = CPU_FAMILIES | {
    *("attention", "convolution", "batch_norm", "group_norm", "rms_norm", "softmax", "sum"),
    *("embedding", "pointwise", "pooling", "activation", "rope", "add_rms_norm", "chain"),
    *("max_pool2d", "upsampling"),
}
# Its floor is its arithmetic, which the planted candidate nearly all leaves out.
LONG_PRODUCT = "mm f32[64,8192] f32[8192,64]"


def write_cases(shell, *lines):
    (shell.folder / "cases").write_text("\n".join(lines))
    return ["--cases", "cases"]


def written_gpu_cases():
    lines = (MEASURE / "cases/cuda.txt").read_text().splitlines()
    cases = [line for line in lines if line and not line.startswith("#")]
    # Under torch 2.9, no chain adds up rows.
    return [case for case in cases if "=row_" not in case or torch.__version__ >= "2.10"]


def servers(listing):
    """From the output of --list: each case with the names of all that can serve it."""
    return {line: names.split() for line, names in re.findall(r"(.*)\n#   by (.*)", listing)}


def test_the_built_in_cases_run_and_the_figures_agree(shell, simmer, device):
    report = json.loads(shell.run(simmer, "bench", "--device", device, "--json", "--ms=1").stdout)
    families = {family["family"]: family for family in report["families"]}
    assert set(families) >= (CPU_FAMILIES if device == "cpu" else GPU_FAMILIES)
    for case in report["cases"]:
        assert case["ours"] or case["rejected"], case
        if ours := case["ours"]:
            assert ours["validated"]
            assert ours["speedup"] == pytest.approx(case["stock"]["device_us"] / ours["device_us"])
            gb_per_s = case["bytes"] / ours["device_us"] / 1e3
            assert ours["share_of_copy"] == pytest.approx(gb_per_s / report["copy_gb_per_s"])
    for name, family in families.items():
        own = [case["ours"] for case in report["cases"] if case["family"] == name]
        gains = [ours["speedup"] if ours else 1 for ours in own]
        assert family["speedup"] == pytest.approx(math.prod(gains) ** (1 / len(gains)))


def test_only_large_cases_count_toward_the_aim(shell, simmer):
    lines = [f"layer_norm f32[{rows},1000] none none dims=1" for rows in (7999, 8000)]
    options = ["--json", "--ms=0", "--no-validate", *write_cases(shell, *lines)]
    report = json.loads(shell.run(simmer, "bench", *options).stdout)
    (family,) = report["families"]
    large = report["cases"][1]
    assert (large["bytes"], large["ours"]["validated"]) == (64e6, False)
    assert (family["cases"], family["large_cases"]) == (2, 1)
    assert family["lowest_share"] == large["ours"]["share_of_copy"]
    assert family["large_cases_at_aim"] == (family["lowest_share"] >= 0.85)


def test_a_family_includes_its_backward_op(shell, simmer):
    del shell.environment["SIMMER_DEVICES"]
    table = shell.run(simmer, "bench", "layer_norm", "--ms=1", CUDA_VISIBLE_DEVICES="").stdout
    assert set(re.findall(r"^\[\w+\] (\w+)", table, re.M)) == {"layer_norm", "layer_norm_backward"}
    assert re.search(r"x +[\d.]+% of copy  serial\n", table)
    assert re.search(r"^layer_norm +4 +[\d.]+x$", table, re.M)


def test_a_wrong_candidate_is_never_ours(shell, planted):
    options = ["--json", *write_cases(shell, LONG_PRODUCT)]
    (case,) = json.loads(shell.run(planted, "bench", *options, PLANTED_FAULT="wrong").stdout)[
        "cases"
    ]
    assert case["rejected"][0]["candidate"] == "planted"
    assert case["ours"] is None or case["ours"]["candidate"].startswith("eigen")


@pytest.mark.usefixtures("with_cuda_kernels")
def test_attention_is_timed_with_the_backend_that_stock_picks_here(shell, simmer):
    operands = " ".join(["f32[1,2,8,8]"] * 3)
    line = f"scaled_dot_product_attention {operands} none dropout=1 gradients=3 stock=3"
    (case,) = json.loads(shell.run(simmer, "bench", "--json", *write_cases(shell, line)).stdout)[
        "cases"
    ]
    assert case["case"] == f"{operands} none dropout=1 gradients=3"  # the math backend


def test_bad_requests_name_their_remedy(shell, simmer):
    assert "layer_norm, matmul" in shell.run(simmer, "bench", "matmull", status=1).stderr
    assert "has no cases" in shell.run(simmer, "bench", *write_cases(shell), status=1).stderr
    assert "cannot write" in shell.run(simmer, "bench", "--timings", "no/such", status=1).stderr
    without_gpu = shell.run(simmer, "bench", "--device=cuda", status=1, CUDA_VISIBLE_DEVICES="")
    assert "--device cpu" in without_gpu.stderr


@pytest.mark.usefixtures("with_cuda_kernels")
def test_each_built_in_gpu_case_has_an_implementation(shell, simmer):
    listed = servers(shell.run(simmer, "bench", "--device=cuda", "--list").stdout)
    written = written_gpu_cases()
    assert list(listed)[: len(written)] == written
    # Each op that has no line there gets its typical case.
    assert "exp bf16[8192,4096]:[1,8192]" in list(listed)[len(written) :]
    # cuBLASLt takes a scale for each row from 12.9 on.
    by_row = [line for line in written if re.match(r"scaled_mm .* f32\[\d+,1\] ", line)]
    too_new = by_row if torch.version.cuda < "12.9" else []
    assert [line for line, names in listed.items() if names == ["stock"]] == too_new

    known = shell.run(simmer, "bench", "none", "--device=cuda", "--list", status=1).stderr
    assert "no cases of 'none' in the list for a GPU;" in known
    assert set(known.strip().partition("some of ")[2].split(", ")) >= GPU_FAMILIES


@pytest.mark.usefixtures("with_cuda_kernels")
@pytest.mark.parametrize(
    "family", ["attention", "convolution", "expert", "indexing", "memory", "optimizer"]
)
def test_every_generated_case_is_accepted(shell, simmer, family):
    cases = shell.run(sys.executable, TOOLS / f"costs/samplers/{family}_cases.py").stdout
    listing = shell.run(simmer, "bench", "--device=cuda", "--list", *write_cases(shell, cases))
    assert len(servers(listing.stdout)) == cases.count("# group ") > 100


@pytest.mark.usefixtures("with_cuda_kernels")
def test_the_settings_of_each_case_are_put_in_force(shell, simmer):
    """--list has each op confirm that torch's settings are those in its case."""
    window = "stride_h=1 stride_w=1 dilation_h=1 dilation_w=1 groups=1"
    good = [
        "mm f32[8,8] f32[8,8] tf32=1 carveout=8",
        "mm f32[8,8] f32[8,8]",
        "mm bf16[8,8] bf16[8,8] stock_mode=1",
        f"convolution f32[1,8,8,8] f32[8,8,3,3] none {window} tf32=1 deterministic=1",
        f"convolution f32[1,8,8,8] f32[8,8,3,3] none {window}",
        "scaled_dot_product_attention f32[1,1,8,8] f32[1,1,8,8] f32[1,1,8,8] none math_mode=3",
        "scaled_dot_product_attention f32[1,1,8,8] f32[1,1,8,8] f32[1,1,8,8] none",
    ]
    if hasattr(torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction_split_k"):
        good.append("mm f16[8,8] f16[8,8] no_split_k=1 stock_mode=6")
    impossible = "mm bf16[8,8] bf16[8,8] tf32=1"
    cases = write_cases(shell, *good, impossible)
    result = shell.run(simmer, "bench", "--device=cuda", "--list", *cases, status=1)
    assert list(servers(result.stdout)) == good
    assert f"{impossible}: torch cannot have the settings" in result.stderr


def test_torch_compile_is_timed_where_it_writes_a_kernel(shell, simmer, device):
    cases = write_cases(shell, "mm f32[8,8] f32[8,8]", "layer_norm f32[8,32] none none dims=1")
    result = shell.run(simmer, "bench", "--device", device, "--compiled", "--json", *cases)
    product, norm = json.loads(result.stdout)["cases"]
    assert product["compiled"] is None
    assert norm["compiled"]["device_us"] > 0, result.stderr


def test_each_memory_bound_gpu_case_has_a_function_to_compile(shell, build):
    """On tensors without data, where torch still checks every argument."""
    script = """
import sys, compiled_ops
for line in sys.argv[1:]:
    launch = compiled_ops.launcher(line, "meta", lambda function: function)
    print(line.split()[0]) if launch is None else launch()
"""
    command = sys.executable, "-c", script, *written_gpu_cases()
    left = shell.run(*command, PYTHONPATH=build / "lib/simmer").stdout.split()
    assert {op for op in left if not op.startswith("foreach_")} == {
        *("mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"),
        *("grouped_mm", "scaled_mm"),
        "scaled_dot_product_attention",
        "chain",
        "fused_adam",
    }
    assert left.count("chain") == sum(" anchor=" in case for case in written_gpu_cases())
