"""simmer.fuse on tiny random models, against the same models unfused. test_fused.py runs this."""

import copy
import inspect
import os
import pickle

import peft
import pytest
import torch
import transformers
from torch import nn

import simmer

DEVICE = os.environ["SIMMER_DEVICES"]
CLASSES = 101
TINY = {
    "vocab_size": CLASSES,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
LIKE_LLAMA = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
EVERY_OP = {"rms_norm", "add_rms_norm", "rope", "swiglu", "linear_cross_entropy"}


def make(family="llama", **settings):
    torch.manual_seed(0)
    settings = TINY | ({} if family == "gpt2" else LIKE_LLAMA) | settings
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.loss_type = "ForCausalLM"  # GPT-2 falls back to it with a warning, which breaks a graph
    # Fresh weights are so small, or so uniform, that most faults would not show.
    for parameter in model.parameters():
        nn.init.normal_(parameter, 0.5 if parameter.dim() == 1 else 0, 0.2)
    return model.to(DEVICE).train()


def pair(family="llama", **settings):
    stock, fused = make(family, **settings), make(family, **settings)
    simmer.fuse(fused)
    return stock, fused


def batch(length=19):
    ids = torch.randint(2, CLASSES, (3, length), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(ids)
    mask[0, -5:] = 0
    tensors = {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    return {name: tensor.to(DEVICE) for name, tensor in tensors.items()}


def step(model, autocast=False, **arguments):
    torch.manual_seed(2)
    model.zero_grad()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
        loss = model(**batch() | arguments).loss
    loss.backward()
    return [loss, *(p.grad for p in model.parameters() if p.requires_grad)]


def expect_same_step(stock, fused, **arguments):
    expected = step(stock, **arguments)
    torch.testing.assert_close(step(fused, **arguments), expected, rtol=1e-4, atol=1e-5)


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
        ("gpt2", {}, {"bias_gelu", "linear_cross_entropy"}),
    ],
)
def test_families(family, settings, ops):
    stock, fused = make(family, **settings), make(family, **settings)
    report = simmer.fuse(fused)
    assert set(report.fused.values()) == ops, report
    expect_same_step(stock, fused)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_under_autocast_the_error_is_within_twice_stocks(family):
    stock, fused = pair(family, resid_pdrop=0.0, attn_pdrop=0.0)
    truth = step(stock)[1:]

    def errors(model):
        gradients = step(model, autocast=True)[1:]
        return torch.stack([(g - t).norm() for g, t in zip(gradients, truth, strict=True)])

    assert (errors(fused) <= 2 * errors(stock)).all()


def test_under_autocast_the_projections_share_one_narrow_input():
    _, fused = pair()
    seen = []
    for module in fused.model.layers[0].modules():
        if isinstance(module, nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    step(fused, autocast=True)
    assert [x.dtype for x in seen] == [torch.bfloat16] * 7
    assert len({x.data_ptr() for x in seen}) == 4


def test_the_report_says_what_was_left_alone_and_why():
    assert str(simmer.fuse(make("gemma2"))).splitlines()[-3:] == [
        "left alone:",
        "  2 × model.layers.*: takes other arguments than Llama's layer",
        "  1 × lm_head: is built differently (TypeError: unsupported operand type(s) for /: "
        "'NoneType' and 'float')",
    ]
    assert "no module" in str(simmer.fuse(nn.Linear(2, 2)))
    with pytest.raises(TypeError, match=r"simmer\.fuse: expected model to be a torch\.nn\.Module"):
        simmer.fuse("llama")


def test_a_module_that_only_looks_like_llamas_is_left_alone():
    model = make()
    layer = model.model.layers[0]

    class ClampedMLP(type(layer.mlp)):
        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x).clamp(max=7)) * self.up_proj(x))

    class DetachedRMSNorm(type(layer.input_layernorm)):
        def forward(self, x):
            return super().forward(x).detach() + 0 * x

    layer.mlp.__class__, model.model.norm.__class__ = ClampedMLP, DetachedRMSNorm
    layer.self_attn.forward = layer.self_attn.forward
    assert simmer.fuse(model).left_alone == {
        "model.layers.0.self_attn": "its forward method is already replaced; fuse earlier",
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
    assert not first.left_alone
    assert simmer.fuse(fused) == first
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(
        a is b and a.grad is None for a, b in zip(fused.parameters(), parameters, strict=True)
    )
    assert inspect.signature(fused.forward) == inspect.signature(stock.forward)
    assert stock(**batch()).logits is not None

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
    assert twin(**batch()).logits is None


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_arguments_of_the_loss(family):
    stock, fused = pair(family)
    expect_same_step(stock, fused, num_items_in_batch=100)
    expect_same_step(stock, fused, num_items_in_batch=torch.tensor(100))
    expect_same_step(stock, fused, shift_labels=batch()["labels"])
    expect_same_step(stock, fused, labels=batch()["input_ids"], ignore_index=7)
    expect_same_step(stock, fused, labels=batch(4)["input_ids"], logits_to_keep=4)


def test_logits_come_back_unless_training_drops_them():
    stock, fused = pair()
    expected = stock(**batch(), output_hidden_states=True)
    found = fused(**batch(), output_hidden_states=True)
    assert found.logits is None
    torch.testing.assert_close(found.hidden_states, expected.hidden_states)
    torch.testing.assert_close(fused(batch()["input_ids"]).logits[1:], expected.logits[1:])
    torch.testing.assert_close(fused(**batch(), return_dict=False)[:2], expected[:2])
    torch.testing.assert_close(fused.eval()(**batch())[:2], expected[:2])
    assert simmer.fuse(fused, keep_logits=True).fused["loss_function"] == "cross_entropy"
    torch.testing.assert_close(fused.train()(**batch())[:2], expected[:2])


def test_what_is_changed_after_fusing_still_counts():
    stock, fused = pair()
    for model in (stock, fused):
        layer = model.model.layers[0]
        for module in (layer.post_attention_layernorm, layer.mlp.act_fn, model.lm_head):
            module.register_forward_hook(lambda _module, _inputs, output: 2 * output)
    expect_same_step(stock, fused)
    for model in (stock, fused):
        model.loss_function = lambda logits, **_: logits.square().mean()
    expect_same_step(stock, fused)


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
    assert (fused(**batch()).logits is not None) == wraps_more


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
