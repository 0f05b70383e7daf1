"""What differs between versions of transformers. test_fused.py runs this on several."""

import inspect

import pytest
import torch
import transformers
from tiny_models import CLOSE, DEVICE, EVERY_OP, batch, expect_same_step, fused_ops_of, make, pair
from transformers.models.llama import modeling_llama as llama

import simmer

ROUTED = {
    "num_experts": 2,
    "num_experts_per_tok": 1,
    "moe_intermediate_size": 16,
    "output_router_logits": True,
    "router_aux_loss_coef": 0.5,
}
# Later versions keep all experts in one module.
EXPERT_OPS = {"swiglu"} if transformers.__version__.startswith("4.") else set()


@pytest.mark.parametrize(
    ("family", "settings", "ops"),
    [
        ("llama", {"tie_word_embeddings": True}, EVERY_OP),
        ("llama", {"hidden_act": "gelu", "mlp_bias": True}, EVERY_OP ^ {"swiglu", "geglu"}),
        ("llama", {"hidden_act": "gelu_10"}, EVERY_OP - {"swiglu", "add_rms_norm"}),
        ("mistral", {"sliding_window": 4}, EVERY_OP),
        ("qwen2", {}, EVERY_OP),
        ("qwen3", {}, EVERY_OP),
        ("gemma", {}, EVERY_OP ^ {"swiglu", "geglu"}),
        ("gemma2", {}, {"rms_norm", "rope", "geglu", "cross_entropy"}),
        ("granite", {"residual_multiplier": 0.5}, {"rms_norm", "rope", "swiglu", "cross_entropy"}),
        ("olmo2", {}, EVERY_OP - {"add_rms_norm"}),
        ("phi3", {"partial_rotary_factor": 0.5}, EVERY_OP - {"add_rms_norm", "rope"}),
        ("cohere", {}, {"swiglu", "cross_entropy"}),
        ("mixtral", {"num_local_experts": 2}, EVERY_OP - {"add_rms_norm", "swiglu"}),
        ("qwen3_moe", ROUTED, EVERY_OP - {"add_rms_norm", "swiglu"} | EXPERT_OPS),
        ("gpt2", {}, {"bias_gelu", "linear_cross_entropy"}),
    ],
)
def test_families(family, settings, ops):
    stock, fused = make(family, **settings), make(family, **settings)
    report = simmer.fuse(fused)
    assert set(report.fused.values()) == ops, report
    expect_same_step(stock, fused)
    assert set(report.fused.values()) == ops, report
    assert fused_ops_of(fused) == ops & EVERY_OP


def test_a_layers_arguments_by_position_and_bad_ones():
    x, angles = torch.randn(3, 19, 32, device=DEVICE), torch.randn(2, 3, 19, 8, device=DEVICE)
    stock, fused = (model.model.layers[0] for model in pair())
    names = list(inspect.signature(stock.forward).parameters)
    arguments = x, *[None] * (names.index("position_embeddings") - 1), angles
    torch.testing.assert_close(fused(*arguments), stock(*arguments), **CLOSE)
    with pytest.raises(TypeError, match="multiple values"):
        fused(x, hidden_states=x)
    with pytest.raises(TypeError, match="missing 1 required"):
        fused()


def test_the_cache_has_stocks_dtypes_under_autocast():
    with torch.autocast(DEVICE, torch.bfloat16):
        layers = [model(**batch()).past_key_values.layers[0] for model in pair()]
    assert len({(layer.keys.dtype, layer.values.dtype) for layer in layers}) == 1


def test_a_patch_inside_the_rotation_applies(monkeypatch):
    stock, fused = pair()
    monkeypatch.setattr(llama, "rotate_half", lambda x: x.flip(-1))
    expect_same_step(stock, fused)


def test_a_rotation_from_the_hub_still_runs():
    stock, fused = pair()
    for model in (stock, fused):
        functions = getattr(model.model.layers[0].self_attn, "_kernel_funcs", None)
        if not functions:
            pytest.skip("needs the package kernels")
        for function in functions.values():
            function.forward = (lambda _self, q, k, *_: (-q, k)).__get__(function)
    expect_same_step(stock, fused)
