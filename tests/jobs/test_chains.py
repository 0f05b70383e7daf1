"""Fused chains give the bits of their ops, and go through the tuner like any other case."""

import pytest

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)

FUSED = {"SIMMER_FORCE": "chain=generated", "SIMMER_NUMERICS": "exact"}
NORMS = {"layer_norm": "rows", "batch_norm": "planes", "group_norm": "groups", "softmax": "tiled"}
ANCHORS = ",".join(
    ["cross_entropy_loss=fused", *(f"{op}={own},{op}_backward={own}" for op, own in NORMS.items())]
)
OPINFO_ENTRIES = (
    "add sub mul div.no_rounding_mode",
    "addcmul addcdiv lerp clamp maximum minimum",
    "neg abs sign reciprocal exp log log1p sqrt rsqrt erf sin cos pow",
    "F.relu F.gelu F.silu tanh sigmoid",
    "F.hardswish F.hardsigmoid F.hardtanh F.relu6",
    "where masked_fill fill lt ge eq to cat narrow sum mean",
)
GELU = "chain_mul_to_f32_pow_3_mul_add_mul_tanh_add_mul"


@pytest.mark.parametrize("first", range(0, 72, 6))
def test_random_programs(job, first):
    # Chains take no row's sum while `sum` is forced.
    forced = f"chain=generated,{ANCHORS}" + (",sum=split" if first % 12 else "")
    settings = {"SIMMER_MODE": "frozen", "SIMMER_FORCE": forced, "SIMMER_TEST_SMALL_CALLS": "1"}
    found, _ = job("random_programs.py", str(first), "6", "140", fresh=True, **settings)
    print(found)
    assert (found["programs"], found["wrong"], found["troubles"]) == (840, [], 0)
    assert found["fused_calls"] > found["programs"]


@pytest.mark.parametrize("entries", OPINFO_ENTRIES, ids=lambda entries: entries.split()[0])
def test_opinfo_samples(job, python_path, entries):
    settings = {"SIMMER_MODE": "frozen", "SIMMER_TEST_SMALL_CALLS": "1", **FUSED}
    names = entries.replace("F.", "nn.functional.").split()
    arguments = "chained", "float32,bfloat16", *names
    found, _ = job("opinfo.py", *arguments, fresh=True, PYTHONPATH=python_path, **settings)
    print(found["runs"], found["served"])
    assert (found["faults"], found["troubles"]) == ([], 0)
    assert sum(found["served"].values()) > len(names)


def test_optimizers(job):
    stock, _ = job("chains.py", "optimizers", SIMMER_MODE="off")
    # Frozen, since each call of the driver by a trial would launch a chain before it is whole.
    ours, _ = job("chains.py", "optimizers", SIMMER_MODE="frozen", **FUSED)
    assert ours["outcomes"] == stock["outcomes"]
    assert [name for name, calls in ours["fused"].items() if calls < 10] == []


def test_training_keeps_its_bits_and_its_peak(job):
    stock, _ = job("chains.py", "training", SIMMER_MODE="off")
    ours, _ = job("chains.py", "training", SIMMER_MODE="frozen", **FUSED)
    assert ours["outcomes"] == stock["outcomes"]
    assert ours["peak"] <= stock["peak"]
    assert any(name.startswith(GELU) for name in ours["kernels"]), ours["kernels"]


def test_layers_fuse_around_their_norms_and_keep_their_bits(job):
    single, ours = (
        job("chains.py", "layers", SIMMER_MODE="frozen", SIMMER_FORCE=f"chain={how},{ANCHORS}")[0]
        for how in ("stock", "generated")
    )
    assert ours["outcomes"] == single["outcomes"]
    assert ours["peak"] <= single["peak"]
    for ops in (
        "dropout_add_layer_norm_to_bf16",
        "to_f32_layer_norm_backward_add",
        "pow_2_row_mean_add_rsqrt_mul_mul_to_bf16",
        "batch_norm_relu",
        "threshold_backward_batch_norm_backward",
        "to_f32_cross_entropy_loss",
        "cross_entropy_loss_to_bf16",
    ):
        assert any(ops in name for name in ours["kernels"]), (ops, ours["kernels"])


def test_a_held_launch_does_not_wait_for_the_hosts_next_call(job):
    found, _ = job("chains.py", "waiting", **FUSED)
    assert found["held"] == 2


def test_chains_are_tuned_stored_and_banned(job, shell, simmer):
    cold, _ = job("chains.py", "tuning")
    assert cold["fused_calls"] > 0
    assert (cold["troubles"], cold["rejected"]) == (0, 0)
    assert "ops=" in shell.run(simmer, "explain", "chain", SIMMER_DEVICES="cuda").stdout

    frozen, _ = job("chains.py", "tuning", SIMMER_MODE="frozen")
    assert (frozen["trials"], frozen["fused_calls"] > 0) == (0, True)

    shell.run(simmer, "ban", "chain=generated")
    banned, _ = job("chains.py", "tuning", SIMMER_MODE="frozen")
    assert (banned["fused_calls"], banned["kernels"]) == (0, [])
