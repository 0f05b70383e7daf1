"""The snippets of docs/launchers.md, on CPUs."""

import importlib.util
import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/launchers.md").read_text()
ON_CPUS = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}

LANGUAGE_MODEL = """
import datasets, simmer, tokenizers, transformers

words = tokenizers.models.WordLevel({str(word): word for word in range(64)}, unk_token="0")
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", eos_token="1"
)
sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=1, **sizes)
model = transformers.LlamaForCausalLM(config)
ids = [list(range(start, start + 16)) for start in range(2, 18)]
dataset = datasets.Dataset.from_dict({"input_ids": ids, "labels": ids})
calls = simmer.stats()["calls"]
"""

LIGHTNING_MODULE = """
import lightning, torch

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)

    def training_step(self, batch, index):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

module, loader = Module(), torch.utils.data.DataLoader(torch.randn(64, 64), batch_size=16)
"""


def snippets(heading):
    section = PAGE.partition(f"\n## {heading}")[2].partition("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def needs(package):
    is_missing = importlib.util.find_spec(package) is None
    return pytest.mark.skipif(is_missing, reason=f"{package} is not installed")


@pytest.fixture
def python(shell, build):
    """Runs these parts as one script, which must import Simmer itself."""

    def run(*parts):
        (shell.folder / "script.py").write_text("\n".join(parts))
        path = str(build / "lib/simmer/python"), os.environ.get("PYTHONPATH")
        variables = {"PYTHONPATH": ":".join(filter(None, path)), "HF_HOME": shell.folder}
        return shell.run(sys.executable, "script.py", **ON_CPUS, **variables)

    return run


@needs("trl")
def test_the_trainers_of_transformers_and_trl(python):
    result = python(
        LANGUAGE_MODEL,
        *snippets("transformers' Trainer"),
        "assert trainer.state.log_history[-1]['simmer/calls'] > calls",
        LANGUAGE_MODEL,
        *snippets("TRL"),
        "assert simmer.stats()['calls'] > calls and simmer.stats()['troubles'] == 0",
    )
    assert "eval_loss" in result.stdout
    assert "simmer:" not in result.stderr


@needs("lightning")
def test_lightning_in_a_notebook(python, shell):
    check = "assert trainer.callback_metrics['calls'] > 0"
    result = python(LIGHTNING_MODULE, *snippets("Lightning"), check)
    assert "which this one started" in result.stdout
    assert [calls > 0 for calls in shell.intercepted_calls()] == [False, True, True]


def test_fsdp2_under_slurm(shell):
    stand_ins = {
        "scontrol": "echo 127.0.0.1",
        "srun": 'SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 exec "$@"',
        "torchrun": f'exec {shlex.quote(sys.executable)} -m torch.distributed.run "$@"',
    }
    (shell.folder / "bin").mkdir()
    for name, line in stand_ins.items():
        (shell.folder / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (shell.folder / "bin" / name).chmod(0o755)
    (shell.folder / "train.py").write_text(*snippets("FSDP2"))
    batch, afterwards = snippets("Slurm")
    variables = {"SLURM_NNODES": 1, "SLURM_GPUS_ON_NODE": 2, "PORT": 0} | ON_CPUS
    variables["PET_LOCAL_ADDR"] = "127.0.0.1"
    variables["PATH"] = f"{shell.folder}/bin:{shell.environment['PATH']}"

    assert shell.run("bash", "-c", batch, **variables).stderr.count("simmer: for each case") == 1
    for rank in 0, 1:
        assert json.loads((shell.folder / f"stats/{rank}.json").read_text())["calls"] > 0
    assert " train.py (process " in shell.run("bash", "-c", afterwards).stdout
