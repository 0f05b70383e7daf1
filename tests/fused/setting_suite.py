"""Models in a job that never calls simmer.fuse. test_fused.py runs this under SIMMER_FUSE=1."""

import copy
import pickle

import peft
import pytest
import torch
import transformers
from tiny_models import (
    CLOSE,
    DEVICE,
    EVERY_OP,
    TINY,
    batch,
    expect_same_step,
    fused_ops_in,
    fused_ops_of,
    gradients_of,
    make,
    step,
    trainer_for,
)
from torch.utils.checkpoint import checkpoint
from transformers.models.llama import modeling_llama as llama

import simmer


def stock(family="llama", **settings):
    """The job's own call has the last word."""
    model = make(family, **settings)
    simmer.fuse(model, skip=simmer._fuse.OPS)
    return model


def test_the_first_step_is_fused_already():
    assert fused_ops_of(make()) == EVERY_OP
    assert not fused_ops_of(stock())


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_step_has_stocks_results_and_random_numbers(family):
    expect_same_step(stock(family), make(family))


def test_inference_keeps_stocks_bits():
    with torch.no_grad():
        assert torch.equal(make()(**batch()).logits, stock()(**batch()).logits)
        assert not fused_ops_of(make())


def test_a_pretrained_model_with_adapters_under_trainer(tmp_path):
    make().save_pretrained(tmp_path)
    models = [transformers.AutoModelForCausalLM.from_pretrained(tmp_path) for _ in range(2)]
    simmer.fuse(models[0], skip=simmer._fuse.OPS)
    ops = []
    for model in models:
        torch.manual_seed(3)
        config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
        trainer = trainer_for(
            peft.get_peft_model(model, config), tmp_path, gradient_checkpointing=True
        )
        ops.append(fused_ops_in(trainer.train))
    assert ops == [set(), EVERY_OP]
    torch.testing.assert_close(models[1].state_dict(), models[0].state_dict(), **CLOSE)


def test_trainer_with_mixed_precision(tmp_path):
    assert fused_ops_in(trainer_for(make(), tmp_path, bf16=True).train) == EVERY_OP


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_first_step_inside_a_checkpoint(reentrant):
    def gradients(model):
        def loss(x):
            return model(inputs_embeds=x, labels=batch()["labels"]).loss

        x = model.get_input_embeddings()(batch()["input_ids"])
        checkpoint(loss, x, use_reentrant=reentrant).backward()
        return gradients_of(model)

    expected, found = gradients(stock(use_cache=False)), gradients(make(use_cache=False))
    torch.testing.assert_close(found, expected, **CLOSE)


def test_a_job_that_calls_only_the_backbone():
    model, ids = make(), batch()["input_ids"]
    assert fused_ops_in(lambda: model.model(ids)) == EVERY_OP - {"linear_cross_entropy"}
    assert fused_ops_of(model) == EVERY_OP


def test_a_subclass_with_code_of_its_own_runs_only_when_the_job_calls_it():
    calls = []

    class Counting(llama.LlamaForCausalLM):
        def forward(self, **kwargs):
            calls.append(self)
            return super().forward(**kwargs)

    model = Counting(make().config).to(DEVICE)
    assert fused_ops_of(model) == EVERY_OP - {"linear_cross_entropy"}
    assert calls == [model]


@pytest.mark.parametrize("has_trained", [False, True])
def test_copies_are_fused_and_pickles_load_without_simmer(has_trained):
    model = make()
    if has_trained:
        step(model)
    assert fused_ops_of(copy.deepcopy(model)) == EVERY_OP
    saved = pickle.dumps(model)
    assert b"simmer." not in saved
    expect_same_step(stock(), pickle.loads(saved))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_an_exported_graph_has_no_op_of_simmers():
    model = make()
    step(model)
    mlp, x = model.model.layers[0].mlp, torch.ones(2, 32, device=DEVICE)
    program = torch.export.export(mlp, (x,))
    assert "simmer" not in program.graph_module.code
    if hasattr(torch.jit, "trace"):  # which the newest torches lack
        assert "simmer::" not in str(torch.jit.trace(mlp, x).inlined_graph)


def test_a_replica_of_data_parallel_is_left_alone(capsys):
    replica = make().model._replicate_for_data_parallel()
    assert not fused_ops_in(lambda: replica(batch()["input_ids"]))
    assert "SIMMER_FUSE does nothing under DataParallel" in capsys.readouterr().err


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_model(fullgraph, capsys):
    settings = {"use_cache": False, "num_hidden_layers": 1}
    torch.compiler.reset()
    model = torch.compile(make(**settings), backend="eager", fullgraph=fullgraph)
    expect_same_step(stock(**settings), model)
    assert fused_ops_of(model) == (set() if fullgraph else EVERY_OP)
    assert ("nothing under torch.compile(fullgraph=True)" in capsys.readouterr().err) == fullgraph


def test_a_model_with_nothing_to_fuse_gets_one_warning(capsys):
    for _ in range(2):
        transformers.BertModel(transformers.BertConfig(**TINY)).to(DEVICE)(batch()["input_ids"])
    assert capsys.readouterr().err.count("SIMMER_FUSE changed nothing in BertModel") == 1


def test_trouble_costs_a_warning_and_not_the_job(monkeypatch, capsys):
    def fail(_checks):
        raise RuntimeError("can't start new thread")

    expected = stock()
    monkeypatch.setattr("simmer._fuse.fuser.apart_from_the_job", fail)
    expect_same_step(expected, make())
    assert "gave up on LlamaForCausalLM: can't start new thread" in capsys.readouterr().err
