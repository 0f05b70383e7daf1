"""What a program changes in a model, before or after fusing it. test_fused.py runs this."""

import copy
import functools
import gc
import weakref

import pytest
import torch
from tiny_models import (
    CLOSE,
    DEVICE,
    EVERY_OP,
    batch,
    expect_same_step,
    fused_ops_of,
    make,
    pair,
    step,
)
from torch import nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode
from transformers import activations
from transformers.loss import loss_utils
from transformers.models.gemma import modeling_gemma as gemma
from transformers.models.llama import modeling_llama as llama

import simmer


def halved(function):
    @functools.wraps(function)
    def patch(*args, **kwargs):
        return tree_map_only(torch.Tensor, lambda x: x / 2, function(*args, **kwargs))

    return patch


PATCHES = [
    ("llama", llama, "apply_rotary_pos_emb"),
    ("llama", llama, "rotate_half"),
    ("llama", llama, "eager_attention_forward"),
    ("llama", llama.LlamaAttention, "forward"),
    ("llama", llama.LlamaMLP, "forward"),
    ("llama", llama.LlamaRMSNorm, "forward"),
    ("llama", llama.LlamaDecoderLayer, "forward"),
    ("llama", llama.LlamaForCausalLM, "forward"),
    ("llama", activations.SiLUActivation, "forward"),
    ("llama", loss_utils, "fixed_cross_entropy"),
    ("llama", nn.Linear, "forward"),
    ("llama", nn.functional, "linear"),
    ("llama", nn.functional, "silu"),
    ("llama", nn.functional, "cross_entropy"),
    ("llama", torch, "rsqrt"),
    ("gemma", gemma.GemmaRMSNorm, "_norm"),
    ("gpt2", activations.NewGELUActivation, "forward"),
]


@pytest.mark.parametrize(
    ("family", "home", "name"), PATCHES, ids=[f"{home.__name__}.{n}" for _, home, n in PATCHES]
)
def test_a_patch_after_fusing_applies_until_it_is_undone(family, home, name):
    stock, fused = pair(family, attn_implementation="eager")
    unpatched, ops = step(stock)[0], fused_ops_of(fused)
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(home, name, halved(getattr(home, name)))
        assert not torch.isclose(step(stock)[0], unpatched)
        expect_same_step(stock, fused)
    assert fused_ops_of(fused) == ops


@pytest.mark.parametrize(
    "patch",
    [
        lambda layer, patches: patches.setattr(llama, "rotate_half", lambda x: x.flip(-1)),
        lambda layer, patches: patches.setattr(layer.mlp, "act_fn", nn.ReLU()),
        lambda layer, patches: patches.setattr(layer.mlp.act_fn, "forward", torch.sin),
    ],
    ids=["global", "child", "method"],
)
def test_a_patch_after_compiling_applies(patch, monkeypatch):
    x, angles = torch.randn(3, 19, 32, device=DEVICE), torch.randn(2, 3, 19, 8, device=DEVICE)
    stock, fused = (model.model.layers[0] for model in pair())
    torch.compiler.reset()
    compiled = torch.compile(fused, backend="eager", fullgraph=True)
    compiled(x, position_embeddings=tuple(angles))
    for layer in (stock, fused):
        patch(layer, monkeypatch)
    found, expected = (layer(x, position_embeddings=tuple(angles)) for layer in (compiled, stock))
    torch.testing.assert_close(found, expected, **CLOSE)


@pytest.mark.parametrize(
    ("home", "name"),
    [(llama, "rotate_half"), (llama.LlamaMLP, "forward")],
    ids=["global", "method"],
)
def test_a_patch_before_fusing_runs_even_if_it_computes_the_same(monkeypatch, home, name):
    calls, original = [], getattr(home, name)
    monkeypatch.setattr(home, name, lambda *args: calls.append(args) or original(*args))
    counts = []
    for model in pair():
        step(model)
        counts.append(len(calls))
        calls.clear()
    assert counts[0] == counts[1] > 0


def replace_forward(module):
    module.forward = halved(module.forward)


def hook(module):
    module.register_forward_hook(lambda _module, _inputs, output: 2 * output)


def change_class(module):
    module.__class__ = type("Other", (type(module),), {"forward": halved(type(module).forward)})


@pytest.mark.parametrize("change", [replace_forward, hook, change_class])
@pytest.mark.parametrize(
    "name", ["model.layers.0.post_attention_layernorm", "model.layers.0.mlp.act_fn", "lm_head"]
)
def test_a_change_to_a_module_that_a_swap_skips(change, name):
    stock, fused = pair()
    for model in (stock, fused):
        change(model.get_submodule(name))
    expect_same_step(stock, fused)


@pytest.mark.parametrize(
    ("family", "module", "name", "value"),
    [
        ("llama", "model.layers.0.mlp", "act_fn", nn.ReLU()),
        ("llama", "model.layers.0", "input_layernorm", nn.Identity()),
        ("llama", "model.layers.0.input_layernorm", "variance_epsilon", 0.5),
        ("llama", "", "loss_function", lambda logits, **_: logits.square().mean()),
        ("gemma", "model.layers.0.input_layernorm", "_norm", torch.sin),
        ("gemma", "model.layers.0.mlp.act_fn", "act", torch.sin),
        ("gpt2", "transformer.h.0.mlp", "act", nn.ReLU()),
        ("granite", "model.layers.0", "residual_multiplier", 0.5),
    ],
)
def test_a_member_that_is_replaced(family, module, name, value):
    stock, fused = pair(family)
    for model in (stock, fused):
        setattr(model.get_submodule(module), name, value)
    expect_same_step(stock, fused)


def test_a_forward_pass_that_the_check_cannot_vouch_for():
    class CountingMLP(llama.LlamaMLP):
        def forward(self, x):
            self.calls += 1
            return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))

    class TrainingMLP(llama.LlamaMLP):
        def forward(self, x):
            y = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
            return y if self.training else -y

    stock, fused = make(), make()
    for model in (stock, fused):
        counting, training = (layer.mlp for layer in model.model.layers)
        counting.__class__, counting.calls, training.__class__ = CountingMLP, 0, TrainingMLP
    simmer.fuse(fused)
    expect_same_step(stock.eval(), fused.eval())
    assert counting.calls == 1


class Counted(nn.Module):
    calls = 0

    def forward(self, weight):
        self.calls += 1
        return weight * 2


@pytest.mark.parametrize("fuses_first", [False, True])
@pytest.mark.parametrize("name", ["model.layers.0.input_layernorm", "model.norm", "lm_head"])
def test_parametrizations(fuses_first, name):
    models = pair() if fuses_first else (make(), make())
    counters = Counted(), Counted()
    for model, counter in zip(models, counters, strict=True):
        parametrize.register_parametrization(model.get_submodule(name), "weight", counter)
    if not fuses_first:
        simmer.fuse(models[1])
    expect_same_step(*models)
    assert counters[0].calls == counters[1].calls
    for model in models:
        parametrize.remove_parametrizations(model.get_submodule(name), "weight")
    expect_same_step(*models)
    assert fused_ops_of(models[1]) >= EVERY_OP - {"linear_cross_entropy"}


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("kind", ["global", "leaves", "projections"])
def test_hooks_see_stocks_calls_and_dtypes(family, kind):
    def seen_in(model):
        def note(module, inputs, output):
            tensors = [each for each in (*inputs, output) if isinstance(each, torch.Tensor)]
            seen.append((type(module), [(each.shape, each.dtype) for each in tensors]))

        seen = []
        if kind == "global":
            handles = [nn.modules.module.register_module_forward_hook(note)]
        else:
            handles = [
                module.register_forward_hook(note)
                for name, module in model.named_modules()
                if (name.endswith("_proj") if kind == "projections" else not [*module.children()])
            ]
        try:
            step(model, autocast=True)
        finally:
            for handle in handles:
                handle.remove()
        return seen

    expected, found = map(seen_in, pair(family))
    assert found == expected


def test_a_function_mode_sees_stocks_calls():
    class Rectifying(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return (nn.functional.relu if func is nn.functional.silu else func)(
                *args, **kwargs or {}
            )

    stock, fused = pair()
    with Rectifying():
        expect_same_step(stock, fused)
    with torch.device(DEVICE):
        assert fused_ops_of(fused) == EVERY_OP


@pytest.mark.parametrize("hooked_pass", ["forward", "backward"])
def test_a_checkpoint_whose_hooks_come_or_go(hooked_pass):
    def gradients(model):
        model.gradient_checkpointing_enable({"use_reentrant": False})
        if hooked_pass == "forward":
            with model.model.layers[0].mlp.act_fn.register_forward_hook(lambda *_: None):
                loss = model(**batch()).loss
            loss.backward()
        else:
            loss = model(**batch()).loss
            with model.model.layers[0].mlp.act_fn.register_forward_hook(lambda *_: None):
                loss.backward()
        return [parameter.grad for parameter in model.parameters()]

    expected, found = map(gradients, pair(use_cache=False))
    torch.testing.assert_close(found, expected, **CLOSE)


def test_flops_are_counted_as_on_stock():
    def flops(model):
        with FlopCounterMode(display=False) as counter:
            step(model)
        return counter.get_total_flops()

    expected, found = map(flops, pair())
    assert found == expected


@pytest.mark.parametrize("duplicate", [copy.copy, nn.Module._replicate_for_data_parallel])
def test_a_shallow_copy_uses_its_own_members(duplicate):
    x = torch.randn(5, 32, device=DEVICE)
    norms = [duplicate(model.model.norm) for model in pair()]
    for norm in norms:
        norm._parameters, norm.weight = {}, torch.full((32,), 3.0, device=DEVICE)
    torch.testing.assert_close(norms[1](x), norms[0](x))


def test_a_fused_model_is_freed_at_once():
    fused = pair()[1]
    step(fused)
    weight = weakref.ref(fused.model.layers[0].mlp.up_proj.weight)
    gc.collect()
    gc.disable()
    try:
        del fused
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_other_modules_of_a_fused_class_can_be_scripted_and_traced():
    norm, x = pair()[0].model.norm, torch.randn(5, 32, device=DEVICE)
    torch.testing.assert_close(torch.fx.symbolic_trace(norm)(x), norm(x))
    if hasattr(torch.jit, "script"):  # which the newest torches lack
        torch.testing.assert_close(torch.jit.script(norm)(x), norm(x))


def test_the_input_of_a_16_bit_norm_may_be_changed_afterwards():
    model = make().bfloat16()
    simmer.fuse(model)
    expected = step(model)

    def overwrite(module, arguments, output):
        with torch.no_grad():
            arguments[0].zero_()

    for module in model.model.layers[1], model.model.norm:
        module.register_forward_hook(overwrite)
    torch.testing.assert_close(step(model), expected, rtol=0, atol=0)
