"""Models as loaders and trainers leave them, and what the report says. test_fused.py runs this."""

import copy
import functools
import gc
import types
import weakref

import accelerate
import pytest
import torch
import transformers
from accelerate import hooks
from tiny_models import (
    CLOSE,
    DEVICE,
    EVERY_OP,
    REPLACED,
    TINY,
    batch,
    expect_same_step,
    fused_ops_of,
    make,
    pair,
    step,
    trainer_for,
)
from torch import nn
from transformers.models.llama import modeling_llama as llama
from transformers.utils.deprecation import deprecate_kwarg

import simmer

HERE = 0 if DEVICE == "cuda" else "cpu"
PARTS = "model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.layers.1", "model.norm"


def dispatched(model, head=HERE, **options):
    """With the hooks that `device_map` gives a model on several devices."""
    places = dict.fromkeys(PARTS, HERE) | {"lm_head": head}
    return accelerate.dispatch_model(model, places, force_hooks=True, **options)


@pytest.fixture
def unwrapped_classes(monkeypatch):
    """As in a process that has fused nothing yet, where hooks take hold of the original methods."""
    from simmer._fuse.fusion import original_forward

    for name in ("RMSNorm", "MLP", "Attention", "DecoderLayer", "ForCausalLM"):
        kind = getattr(llama, f"Llama{name}")
        monkeypatch.setattr(kind, "forward", original_forward(kind))


@pytest.mark.parametrize("fuses_first", [False, True])
def test_device_map(fuses_first, unwrapped_classes):
    stock, fused = make(), make()
    if fuses_first:
        report = simmer.fuse(fused)
    dispatched(fused)
    if not fuses_first:
        report = simmer.fuse(fused)
    assert not report.left_alone
    expect_same_step(stock, fused)
    assert not report.left_alone
    assert fused_ops_of(fused) == fused_ops_of(copy.deepcopy(fused)) == EVERY_OP
    hooks.remove_hook_from_submodules(fused)
    expect_same_step(stock, fused)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_head_on_another_gpu():
    stock, fused = (dispatched(model, head=1) for model in pair())
    expect_same_step(stock, fused)
    logits = fused(**batch()).logits
    assert not logits.is_computed
    torch.testing.assert_close(logits, stock(**batch()).logits, **CLOSE)


def test_offloaded_weights(unwrapped_classes):
    stock, fused = make(), accelerate.cpu_offload(make(), torch.device(HERE))
    report = simmer.fuse(fused)
    torch.testing.assert_close(fused(**batch())[:2], stock(**batch())[:2], **CLOSE)
    assert set(report.fused.values()) == {"rms_norm", "rope", "swiglu", "cross_entropy"}
    assert fused_ops_of(fused) == {"rms_norm", "rope", "swiglu"}
    assert report.left_alone["lm_head"] == "is offloaded"


@pytest.mark.parametrize("name", ["model.layers.0.post_attention_layernorm", "lm_head"])
def test_another_hook_of_accelerates_runs(name):
    class Doubling(hooks.AlignDevicesHook):
        def post_forward(self, module, output):
            return 2 * output

    stock, fused = pair()
    for model in (stock, fused):
        hooks.add_hook_to_module(model.get_submodule(name), Doubling(HERE))
    expect_same_step(stock, fused)


def test_a_decorator_of_transformers_still_runs(monkeypatch, unwrapped_classes):
    rename = deprecate_kwarg("angles", "99.0", new_name="position_embeddings")
    for kind in (llama.LlamaAttention, llama.LlamaDecoderLayer):
        monkeypatch.setattr(kind, "forward", rename(kind.forward))
    stock, fused = pair()
    expect_same_step(stock, fused)
    assert fused_ops_of(fused) == EVERY_OP
    x, angles = torch.randn(3, 19, 32, device=DEVICE), torch.randn(2, 3, 19, 8, device=DEVICE)
    with pytest.warns(FutureWarning, match="angles"):
        expected, found = (model.model.layers[0](x, angles=angles) for model in (stock, fused))
    torch.testing.assert_close(found, expected, **CLOSE)


def test_a_layer_that_treats_an_absent_argument_differently():
    class OtherDecoderLayer(llama.LlamaDecoderLayer):
        def forward(self, hidden_states, mask=None, **kwargs):
            normed = self.input_layernorm(hidden_states)
            total = hidden_states + self.self_attn(hidden_states=normed, mask=mask, **kwargs)[0]
            total = total + self.mlp(self.post_attention_layernorm(total))
            return -total if mask is None else total

    model = make()
    model.model.layers[0].__class__ = OtherDecoderLayer
    assert simmer.fuse(model).left_alone == {"model.layers.0": "computes other values"}


def with_its_own_loss(model):
    """As TRL's trainers do it."""

    @functools.wraps(type(model).forward)
    def forward(self, labels, **kwargs):
        logits = self.lm_head(self.model(**kwargs).last_hidden_state)
        return types.SimpleNamespace(loss=nn.functional.cross_entropy(logits.mT, labels))

    model.forward = types.MethodType(forward, model)
    return model


def test_a_trainer_that_computes_the_loss_itself():
    model = make()
    report = simmer.fuse(model)
    step(with_its_own_loss(model))
    assert set(report.fused.values()) == EVERY_OP - {"linear_cross_entropy"}
    assert "computes its loss past the model's forward method" in report.left_alone["lm_head"]
    assert simmer.fuse(with_its_own_loss(make())).left_alone == {"lm_head": REPLACED}


def test_the_report_follows_the_latest_step():
    def loss_after(call):
        call()
        ops = {op for op in report.fused.values() if op.endswith("cross_entropy")}
        return *ops, report.left_alone.get("lm_head")

    model, ids = make(), batch(2)["input_ids"]
    report = simmer.fuse(model)
    whole = "linear_cross_entropy", None
    evaluate, train = (lambda: model.eval()(**batch())), (lambda: model.train()(**batch()))
    assert loss_after(evaluate) == ("cross_entropy", "the model is in evaluation mode")
    assert loss_after(train) == loss_after(evaluate) == whole
    assert "without labels=" in loss_after(lambda: model.train()(ids))[0]
    assert "so small" in loss_after(lambda: model(ids, labels=ids))[1]
    with model.lm_head.register_forward_hook(lambda *_: None):
        assert loss_after(train) == ("cross_entropy", "has a hook, or a replaced forward method")
    assert loss_after(train) == whole
    assert simmer.fuse(model) == report


def test_the_report_names_what_has_changed_since(monkeypatch):
    model = make()
    report, layers = simmer.fuse(model), model.model.layers
    layers[0].mlp.act_fn.register_forward_hook(lambda *_: None)
    layers[1].mlp.forward = lambda x: x
    monkeypatch.setattr(llama, "rotate_half", lambda x: x)
    step(model)
    assert report.left_alone == {
        "model.layers.0.self_attn": "a function that it calls has been patched",
        "model.layers.0.mlp": "its act_fn has a hook, or has been changed",
        "model.layers.1.self_attn": "a function that it calls has been patched",
        "model.layers.1.mlp": "has not been called, or another forward method took its place",
    }


def test_the_report_of_a_compiled_model():
    model = make(use_cache=False, num_hidden_layers=1)
    report = simmer.fuse(model)
    torch.compiler.reset()
    step(torch.compile(model, backend="eager", fullgraph=True))
    assert report.left_alone == {"lm_head": "the model is compiled as one graph"}


def test_the_report_does_not_keep_the_model():
    model = make()
    report, weight = simmer.fuse(model), weakref.ref(model.lm_head.weight)
    step(model)
    del model
    gc.collect()
    assert weight() is None
    assert set(report.fused.values()) == EVERY_OP


def test_it_says_so_if_it_does_nothing(capsys):
    report = simmer.fuse(transformers.BertModel(transformers.BertConfig(**TINY)))
    assert str(report).startswith("fused nothing\nleft alone:\n")
    assert "simmer: simmer.fuse changed nothing in BertModel" in capsys.readouterr().err


def test_the_checks_run_no_global_hook():
    model, calls = make(), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: calls.append(module)):
        report = simmer.fuse(model)
    assert not [each for each in calls if not hasattr(each, "kernel_layer_name")]
    step(model)
    assert not report.left_alone


def test_trainer_with_mixed_precision_and_checkpoints(tmp_path):
    model = make()
    report = simmer.fuse(model)
    trainer_for(model, tmp_path, bf16=True, gradient_checkpointing=True).train()
    assert set(report.fused.values()) == EVERY_OP
    assert not report.left_alone
