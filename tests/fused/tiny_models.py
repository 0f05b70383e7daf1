"""Tiny random models, stock and fused, for the suites of simmer.fuse."""

import os

import torch
import transformers
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.profiler import ProfilerActivity, profile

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
CLOSE = {"rtol": 1e-4, "atol": 1e-5}
EVERY_OP = {"rms_norm", "add_rms_norm", "rope", "swiglu", "linear_cross_entropy"}
REPLACED = "its forward method has been replaced; call simmer.fuse before that"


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
    generator = torch.Generator().manual_seed(1)
    ids = torch.randint(2, CLASSES, (3, length), generator=generator, device="cpu")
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
    torch.testing.assert_close(step(fused, **arguments), expected, **CLOSE)


def gradients_of(model):
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    return [g.full_tensor() if isinstance(g, DTensor) else g for g in gradients]


def sharded(model, tail=(), **options):
    """`tail` names the modules of a unit that comes after the layers."""
    mesh = init_device_mesh(DEVICE, (torch.distributed.get_world_size(),))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    if tail:
        fully_shard([*map(model.get_submodule, tail)], mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def trainer_for(model, folder, kind=None, **options):
    rows = [{name: column[i].cpu() for name, column in batch().items()} for i in range(3)]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=2,
        optim="sgd",
        learning_rate=0.1,
        use_cpu=DEVICE == "cpu",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    # Named only now, since it imports datasets, which an old transformers' hub cannot load.
    kind = kind or transformers.Trainer
    return kind(model, arguments, train_dataset=rows)


def ops_called(function):
    """Each op's name and the sizes of its operands. A dispatch mode would change the path."""
    with profile(
        activities=[ProfilerActivity.CPU], record_shapes=True, acc_events=True
    ) as recording:
        function()
    return [(event.name, event.input_shapes) for event in recording.events()]


def fused_ops_in(function):
    return {name.removeprefix("simmer::") for name, _ in ops_called(function)} & EVERY_OP


def fused_ops_of(model):
    return fused_ops_in(lambda: model(**batch()))
