"""simmer.fuse on tiny random models, against the same models unfused. test_fused.py runs this."""

import copy
import functools
import inspect
import pickle

import peft
import pytest
import torch
import transformers
from tiny_models import (
    CLOSE,
    DEVICE,
    EVERY_OP,
    LIKE_LLAMA,
    REPLACED,
    TINY,
    batch,
    expect_same_step,
    fused_ops_of,
    make,
    pair,
    step,
)
from torch import nn
from torch.autograd.graph import saved_tensors_hooks

import simmer


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_under_autocast_the_error_is_within_twice_stocks(family):
    stock, fused = pair(family, resid_pdrop=0.0, attn_pdrop=0.0)
    truth = step(stock)[1:]

    def errors(model):
        gradients = step(model, autocast=True)[1:]
        return torch.stack([(g - t).norm() for g, t in zip(gradients, truth, strict=True)])

    assert (errors(fused) <= 2 * errors(stock)).all()


def test_under_autocast_the_projections_share_one_narrow_input():
    def keep(tensor):
        saved.append(tensor)
        return tensor

    saved, layer = [], pair(hidden_size=64)[1].model.layers[0]
    x, angles = torch.randn(3, 19, 64, device=DEVICE), torch.randn(2, 3, 19, 8, device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16), saved_tensors_hooks(keep, lambda each: each):
        layer(x, position_embeddings=angles)
    inputs = [each for each in saved if each.shape == (57, 64) and each.dtype == torch.bfloat16]
    assert (len(inputs), len({each.data_ptr() for each in inputs})) == (5, 2)


def test_the_report_says_what_was_left_alone_and_why():
    assert str(simmer.fuse(make("gemma2"))).splitlines()[-3:] == [
        "left alone:",
        "  2 × model.layers.*: is built differently from the modules that Simmer knows",
        "  1 × lm_head: the model changes its logits before the loss",
    ]
    assert "no module" in str(simmer.fuse(nn.Linear(2, 2)))
    with pytest.raises(TypeError, match=r"simmer\.fuse: expected model to be a torch\.nn\.Module"):
        simmer.fuse("llama")
    with pytest.raises(ValueError, match=r"expected skip to name any of add_rms_norm.*'rotary'"):
        simmer.fuse(make(), skip=["rotary"])


def test_an_op_that_is_skipped():
    stock, fused = pair()
    report = simmer.fuse(fused, skip=["rope", "linear_cross_entropy"])
    assert report.left_alone["model.layers.0.self_attn"] == "rope is skipped"
    assert report.fused["loss_function"] == "cross_entropy"
    expect_same_step(stock, fused)
    assert fused_ops_of(fused) == EVERY_OP - {"rope", "linear_cross_entropy"}


def test_a_module_that_only_looks_like_llamas_is_left_alone():
    model = make()
    layer = model.model.layers[0]

    class ClampedMLP(type(layer.mlp)):
        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x).clamp(max=7)) * self.up_proj(x))

    class DetachedRMSNorm(type(layer.input_layernorm)):
        def forward(self, x):
            variance = x.square().mean(-1, keepdim=True).detach()
            return self.weight * x * torch.rsqrt(variance + self.variance_epsilon)

    layer.mlp.__class__, model.model.norm.__class__ = ClampedMLP, DetachedRMSNorm
    layer.self_attn.forward = functools.partial(layer.self_attn.forward)
    assert simmer.fuse(model).left_alone == {
        "model.layers.0.self_attn": REPLACED,
        "model.layers.0.mlp": "computes other values",
        "model.layers.0": "its MLP is not a fused gated one",
        "model.norm": "computes other values",
    }


def test_fusing_leaves_no_other_trace(tmp_path):
    stock, fused = make(), make()
    parameters, random_state = list(fused.parameters()), torch.get_rng_state()
    for module in fused.model.modules():
        module.register_forward_pre_hook(lambda *_: pytest.fail("a hook ran"))
    with torch.inference_mode():
        first = simmer.fuse(fused)
    assert all("has a hook" in reason for reason in first.left_alone.values())
    assert simmer.fuse(fused) == first
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(
        a is b and a.grad is None for a, b in zip(fused.parameters(), parameters, strict=True)
    )
    assert inspect.signature(fused.forward) == inspect.signature(stock.forward)
    assert [type(each) for each in fused.modules()] == [type(each) for each in stock.modules()]
    assert not fused_ops_of(stock)

    fused.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(DEVICE)
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    torch.testing.assert_close(loaded.state_dict(), stock.state_dict(), rtol=0, atol=0)


def test_a_model_without_weights_yet():
    with torch.device("meta"):
        config = transformers.LlamaConfig(**TINY, **LIKE_LLAMA)
        assert set(simmer.fuse(transformers.LlamaForCausalLM(config)).fused.values()) == EVERY_OP


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_fused_and_use_their_own_weights(duplicate):
    stock, fused = pair()
    twin = duplicate(fused)
    nn.init.zeros_(fused.model.layers[0].input_layernorm.weight)
    expect_same_step(stock, twin)
    assert fused_ops_of(twin) == EVERY_OP


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_arguments_of_the_loss(family):
    stock, fused = pair(family)
    expect_same_step(stock, fused, num_items_in_batch=100)
    expect_same_step(stock, fused, num_items_in_batch=torch.tensor(100))
    expect_same_step(stock, fused, shift_labels=batch()["labels"])
    expect_same_step(stock, fused, labels=batch()["input_ids"], ignore_index=7)
    expect_same_step(stock, fused, labels=batch(4)["input_ids"], logits_to_keep=4)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(family, reentrant):
    stock, fused = pair(family, use_cache=False)
    fused.gradient_checkpointing_enable({"use_reentrant": reentrant})
    expect_same_step(stock, fused)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_generation(family):
    prompt = batch(6)["input_ids"]
    options = {"max_new_tokens": 5, "return_dict_in_generate": True, "output_logits": True}
    expected, found = (
        model.eval().generate(prompt, attention_mask=torch.ones_like(prompt), **options)
        for model in pair(family)
    )
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.logits, expected.logits)


@pytest.mark.parametrize("fuses_first", [False, True])
@pytest.mark.parametrize("wraps_more", [False, True])
def test_lora(fuses_first, wraps_more):
    def wrapped(model):
        torch.manual_seed(3)
        config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            target_modules=["q_proj", "gate_proj", "down_proj"] + ["lm_head"] * wraps_more,
            modules_to_save=["input_layernorm"] * wraps_more,
            init_lora_weights=False,
        )
        return peft.get_peft_model(model, config)

    stock, fused = pair() if fuses_first else (make(), make())
    stock, fused = wrapped(stock), wrapped(fused)
    if not fuses_first:
        assert wraps_more or set(simmer.fuse(fused).fused.values()) == EVERY_OP
        assert ("base_model.model.lm_head" in simmer.fuse(fused).left_alone) == wraps_more
    expect_same_step(stock, fused)
    assert ("linear_cross_entropy" in fused_ops_of(fused)) != wraps_more
    torch.testing.assert_close(fused(**batch()).logits, stock(**batch()).logits, **CLOSE)


@pytest.mark.parametrize(("family", "count"), [("llama", 5), ("gpt2", 2)])
def test_compile(family, count):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    stock, fused = pair(family, use_cache=False)
    expect_same_step(stock, torch.compile(fused, backend=backend, fullgraph=True))
    targets = {str(node.target) for node in graphs[0].graph.nodes}
    assert sum(target.startswith("simmer.") for target in targets) == count


def test_a_compiled_layer_under_autocast_gives_the_eager_ones_result():
    layer = pair()[1].model.layers[0]
    x, angles = torch.randn(3, 19, 32, device=DEVICE), torch.randn(2, 3, 19, 8, device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        expected, found = (
            each(x, position_embeddings=tuple(angles))
            for each in (layer, torch.compile(layer, backend="eager", fullgraph=True))
        )
    assert torch.equal(found, expected)
