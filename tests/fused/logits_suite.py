"""The logits of a fused model in training, read and unread. test_fused.py runs this."""

import copy
import ctypes
import functools
import gc
import pickle
import weakref

import peft
import pytest
import torch
import transformers
from accelerate.utils import convert_outputs_to_fp32
from tiny_models import (
    CLASSES,
    CLOSE,
    DEVICE,
    EVERY_OP,
    batch,
    fused_ops_of,
    gradients_of,
    make,
    ops_called,
    pair,
    sharded,
    trainer_for,
)
from torch import distributed, nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy
from torch.nn.parallel import DistributedDataParallel
from torch.utils import _pytree

import simmer

ROWS = batch()["labels"].numel()
NEEDS_GPU = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


def expect_alike(program, models=None):
    """The program's results and the gradients that it leaves, against stock's."""
    expected, found = ((program(model), gradients_of(model)) for model in models or pair())
    torch.testing.assert_close(found, expected, **CLOSE)


def products_with_all_logits(function):
    """Chunks have fewer rows."""
    products = [sizes for name, sizes in ops_called(function) if name == "aten::mm"]
    return sum(a[0] in (ROWS, CLASSES) and {ROWS, CLASSES} <= {*a, *b} for a, b, *_ in products)


def with_z_loss(model):
    output = model(**batch())
    (output.loss + output.logits.logsumexp(-1).square().mean()).backward()
    return output.loss, output.logits


def train_on_the_loss(model):
    output = model(**batch())
    output.loss.backward()
    return output.loss


READS = {
    "attribute": lambda output: output.logits,
    "index": lambda output: output[1],
    "key": lambda output: output["logits"],
    "get": lambda output: output.get("logits"),
    "slice": lambda output: output[:2][1],
    "tuple": lambda output: output.to_tuple()[1],
    "items": lambda output: dict(output.items())["logits"],
    "values": lambda output: [*output.values()][1],
    "pytree": lambda output: _pytree.tree_leaves(output)[1],
    "copy": lambda output: copy.copy(output).logits,
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_each_way_to_the_logits(read):
    expect_alike(lambda model: read(model(**batch())))


def test_the_output_has_stocks_type_and_members():
    expected, found = (model(**batch(), output_hidden_states=True) for model in pair())
    assert (type(found), found.keys()) == (type(expected), expected.keys())
    torch.testing.assert_close(found.hidden_states, expected.hidden_states, **CLOSE)
    expect_alike(lambda model: model(**batch(), return_dict=False)[:2])
    expect_alike(lambda model: model.eval()(**batch())[:2])


def test_keep_logits_computes_them_at_once():
    stock, fused = pair()
    assert simmer.fuse(fused, keep_logits=True).fused["loss_function"] == "cross_entropy"
    assert type(fused(**batch()).logits) is torch.Tensor
    expect_alike(with_z_loss, (stock, fused))


def test_a_few_rows_logits_are_cheaper_than_a_copy_of_the_weight():
    ids = batch(5)["input_ids"]
    assert type(pair()[1](input_ids=ids, labels=ids).logits) is torch.Tensor


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


def in_place(logits):
    copy_before = logits.clone()
    logits.mul_(2)[:, 0] = 1
    logits[0].add_(1)
    return Doubled.apply(logits) + copy_before


def through_the_pointer(logits):
    if logits.is_cuda:
        return logits + (logits.data_ptr() == logits.view(-1).data_ptr())
    return logits + ctypes.c_float.from_address(logits.data_ptr()).value


def with_other_data(logits):
    logits.data = torch.ones(logits.shape, device=DEVICE)
    return logits


def printed(logits):
    assert repr(logits).startswith("tensor([[[")
    return logits


USES = {
    "shifted": lambda logits: logits[:, :-1].contiguous().view(-1, CLASSES),
    "casts": lambda logits: logits.double().clone().float(),
    "function": Doubled.apply,
    "in_place": in_place,
    "new_sizes": lambda logits: logits.transpose_(0, 1).unsqueeze_(0) + logits.shape[1],
    "list": lambda logits: torch.cat([logits, logits]),
    "pointer": through_the_pointer,
    "other_data": with_other_data,
    "printed": printed,
    "numbers": lambda logits: logits * logits.tolist()[0][1][2],
    "numpy": lambda logits: logits * float(logits.numpy(force=True).max()),
    "pickle": lambda logits: logits * pickle.loads(pickle.dumps(logits)),
    "compiled": torch.compile(lambda logits: logits.sin(), backend="aot_eager"),
    "compiled_whole": torch.compile(lambda x: x.float().cos(), backend="aot_eager", fullgraph=True),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_values_and_gradients_of_each_use(use):
    def program(model):
        output = model(**batch())
        result = use(output.logits)
        (output.loss + result.square().mean() / 100).backward()
        return result

    expect_alike(program)


def test_a_head_with_a_bias_and_second_derivatives():
    def program(model):
        torch.manual_seed(4)
        model.lm_head = nn.Linear(32, CLASSES).to(DEVICE)
        output = model(**batch())
        total = output.loss + output.logits.square().mean()
        firsts = torch.autograd.grad(total, [*model.lm_head.parameters()], create_graph=True)
        sum(each.square().sum() for each in firsts).backward(inputs=[*model.lm_head.parameters()])
        return firsts

    expect_alike(program)


def retained(output):
    output.logits.retain_grad()
    output.loss.backward()
    return output.logits.grad


def hooked(output):
    output.logits.register_hook(lambda gradient: gradient.clamp(min=0))
    output.loss.backward()
    return output.loss


@pytest.mark.parametrize(
    "watch", [retained, hooked, lambda output: torch.autograd.grad(output.loss, output.logits)]
)
def test_the_losss_gradient_passes_through_the_logits(watch):
    expect_alike(lambda model: watch(model(**batch(), num_items_in_batch=7)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_grad_mode_is_that_of_the_forward_pass(mode):
    def read_in_the_mode(model):
        output = model(**batch())
        with mode():
            largest = output.logits.amax()
        output.logits.square().mean().backward()
        return largest

    def made_in_the_mode(model):
        with mode():
            logits = model(**batch()).logits
        assert not (logits + 1).requires_grad
        return logits

    expect_alike(read_in_the_mode)
    expect_alike(made_in_the_mode)


@pytest.mark.parametrize("in_forward", [False, True])
def test_autocast_is_that_of_the_forward_pass(in_forward):
    _, fused = pair()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=in_forward):
        output = fused(**batch(), output_hidden_states=True)
        expected = fused.lm_head(output.hidden_states[-1])
    with torch.autocast(DEVICE, torch.float16, enabled=not in_forward):
        found = output.logits + 0
    torch.testing.assert_close(found, expected)
    weight = fused.lm_head.weight
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), weight) for x in (found, expected)))


CHANGES = {
    "optimizer": lambda model: torch.optim.AdamW(model.parameters(), lr=1, fused=True).step(),
    "past_the_version_counter": lambda model: model.lm_head.weight.data.zero_(),
    "freed": lambda model: model.lm_head.weight.untyped_storage().resize_(0),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_read_after_the_weight_has_changed(change):
    def program(model):
        output = model(**batch(), output_hidden_states=True)
        output.loss.backward()
        change(model)
        output.hidden_states[-1].data.zero_()
        return output.logits

    expect_alike(program)


def test_a_kept_loss_holds_nothing_of_the_logits():
    hidden = []
    _, fused = pair()
    fused.model.norm.register_forward_hook(
        lambda _module, _inputs, output: hidden.append(weakref.ref(output.untyped_storage()))
    )
    gc.disable()
    try:
        output = fused(**batch())
        logits, loss = weakref.ref(output.logits), output.loss
        del output
        assert logits() is None
        loss.backward()
        assert hidden[0]() is None
    finally:
        gc.enable()


@pytest.fixture(scope="module")
def one_rank():
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def converting(model):
    model.forward = convert_outputs_to_fp32(model.forward)
    return model


def with_adapters(model):
    torch.manual_seed(3)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    return peft.get_peft_model(model, config)


def compiled(model):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager")


WRAPPERS = {
    "none": lambda model: model,
    "ddp": DistributedDataParallel,
    "ddp_finding_unused": functools.partial(DistributedDataParallel, find_unused_parameters=True),
    "ddp_static": functools.partial(DistributedDataParallel, static_graph=True),
    "fsdp": lambda model: FullyShardedDataParallel(
        model, device_id=model.device, use_orig_params=True
    ),
    "fsdp2": sharded,
    "fsdp2_resharding": functools.partial(sharded, reshard_after_forward=True),
    "fsdp2_casting": functools.partial(
        sharded, mp_policy=MixedPrecisionPolicy(output_dtype=torch.float64)
    ),
    "fsdp2_head": functools.partial(sharded, tail=["lm_head"]),
    "fsdp2_tail": functools.partial(
        sharded, tail=["model.norm", "lm_head"], reshard_after_forward=False
    ),
    "accelerate": converting,
    "peft": with_adapters,
    "compile": compiled,
    "compile_of_accelerate": lambda model: compiled(converting(model)),
}


@pytest.mark.filterwarnings("ignore:.*(find_unused_parameters|NO_SHARD)")
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapper_passes_the_logits_on_unread(wrap, one_rank):
    stock, fused = pair(use_cache=False, num_hidden_layers=1)
    stock = stock if wrap is compiled else wrap(stock)
    fused = wrap(fused)
    expect_alike(train_on_the_loss, (stock, fused))
    assert products_with_all_logits(lambda: train_on_the_loss(stock)) > 0
    assert products_with_all_logits(lambda: train_on_the_loss(fused)) == 0
    expect_alike(with_z_loss, (stock, fused))


@pytest.mark.parametrize("tail", [[], ["lm_head"]])
def test_a_model_that_is_sharded_first(tail, one_rank):
    stock, fused = (sharded(make(), tail) for _ in range(2))
    report = simmer.fuse(fused)
    expect_alike(train_on_the_loss, (stock, fused))
    assert set(report.fused.values()) == fused_ops_of(fused) == EVERY_OP


@pytest.mark.parametrize("watch", [retained, hooked])
def test_the_gradient_of_a_sharded_heads_logits(watch, one_rank):
    expect_alike(lambda model: watch(sharded(model, ["lm_head"])(**batch())))


def test_a_sharded_head_that_casts_its_logits(one_rank):
    policy = MixedPrecisionPolicy(output_dtype=torch.float64)
    stock, fused = (sharded(make(), ["lm_head"], mp_policy=policy) for _ in range(2))
    report = simmer.fuse(fused)
    expect_alike(train_on_the_loss, (stock, fused))
    assert report.left_alone == {"lm_head": "the model changes its logits before the loss"}


def test_a_collective_reads_the_logits(one_rank):
    def gathered(model):
        parts = [torch.empty(3, 19, CLASSES, device=DEVICE)]
        with torch.no_grad():
            distributed.all_gather(parts, model(**batch()).logits)
        return parts

    expect_alike(gathered)


def test_accelerates_conversion_of_narrow_logits_reads_nothing():
    fused = pair()[1]
    fused.forward = torch.autocast(DEVICE, torch.bfloat16)(fused.forward)
    narrow = fused(**batch()).logits
    converting(fused)
    assert products_with_all_logits(lambda: train_on_the_loss(fused)) == 0
    torch.testing.assert_close(fused(**batch()).logits, narrow.float())


def test_a_whole_graph_has_the_logits():
    stock, fused = pair(use_cache=False, num_hidden_layers=1)
    torch.compiler.reset()
    expect_alike(with_z_loss, (stock, torch.compile(fused, backend="eager", fullgraph=True)))


def test_trainer(tmp_path):
    class Measuring(transformers.Trainer):
        def compute_loss(self, model, inputs, **kwargs):
            loss, output = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
            self.outputs.append(output)
            return loss

    def train(model):
        trainer = trainer_for(model, tmp_path, Measuring)
        trainer.outputs = []
        products.append(products_with_all_logits(trainer.train))
        return [output.logits for output in trainer.outputs]

    products = []
    expect_alike(train)
    assert products == [6, 0]


def test_a_model_that_starts_to_cap_its_logits():
    stock, fused = (make("gemma2", final_logit_softcapping=None) for _ in range(2))
    simmer.fuse(fused)
    assert "linear_cross_entropy" in fused_ops_of(fused)
    stock.config.final_logit_softcapping = fused.config.final_logit_softcapping = 0.5
    expect_alike(with_z_loss, (stock, fused))


def test_a_transform_sees_the_logits():
    def program(model):
        def energy(weight):
            output = torch.func.functional_call(model, {"lm_head.weight": weight}, (), inputs)
            return output.loss + output.logits.square().mean()

        return torch.func.grad(energy)(model.lm_head.weight.detach())

    inputs = {"input_ids": batch()["input_ids"], "labels": batch()["labels"]}
    expect_alike(program, pair(attn_implementation="eager"))


@NEEDS_GPU
def test_a_read_on_another_stream():
    def program(model):
        logits, other = model(**batch()).logits, torch.cuda.Stream()
        other.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(other):
            result = logits.detach() + 1
        other.synchronize()
        return result

    expect_alike(program)


@NEEDS_GPU
@torch.no_grad()
def test_each_replay_of_a_cuda_graph_has_its_logits():
    class Embeddings(nn.Module):
        def forward(self, inputs_embeds, **_):
            return transformers.modeling_outputs.BaseModelOutputWithPast(inputs_embeds)

    _, fused = pair()
    fused.model = Embeddings()
    inputs = {"inputs_embeds": torch.randn(3, 19, 32, device=DEVICE), "labels": batch()["labels"]}
    for _ in range(2):
        fused.eval()(**inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = fused.train()(**inputs).logits
    for _ in range(2):
        inputs["inputs_embeds"].normal_()
        graph.replay()
        torch.testing.assert_close(logits, fused.lm_head(inputs["inputs_embeds"]))
