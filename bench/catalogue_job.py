"""A small model of the catalogue's ops: gated linear attention, gated MLPs and a fused loss.

Under Simmer it calls `simmer.ops`. Otherwise each op is wired by hand to the package that its users
take for it, so that "stock" is the model to beat.
"""

import sys
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from bench.further_jobs import DrawnJob, integers
from bench.jobs import Job, Recipe
from bench.report import BenchError
from bench.tuned_jobs import FUSED_ADAMW

EPS = 1e-6
GATE_TEMPERATURE = 16.0


def wired_by_hand() -> Any:
    try:
        liger = import_module("liger_kernel.transformers.functional")
        activations = import_module("fla.modules.activations")
        norms = import_module("fla.modules.norm.fused_norm_gate")
        chunk_gla = import_module("fla.ops.gla").chunk_gla
    except ImportError as error:
        raise BenchError(f"{error}: pip install liger-kernel fla-core") from error
    return SimpleNamespace(
        add_rms_norm=liger.liger_fused_add_rms_norm,
        log_sigmoid=activations.logsigmoid,
        gla=chunk_gla,
        rms_norm_gated=lambda x, g, weight: norms.rms_norm_gated(x, g, weight, None, eps=EPS),
        swiglu=liger.liger_swiglu,
        linear_cross_entropy=liger.liger_fused_linear_cross_entropy,
    )


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.mixer_norm, self.mlp_norm, self.head_norm = (
            nn.Parameter(torch.ones(size)) for size in (width, width, width // heads)
        )
        self.q, self.k, self.v, self.decay, self.output_gate, self.output = (
            nn.Linear(width, width, bias=False) for _ in range(6)
        )
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, ops: Any, update: Tensor, stream: Tensor) -> tuple[Tensor, Tensor]:
        x, stream = ops.add_rms_norm(update, stream, self.mixer_norm, EPS)
        q, k, v, decay, gate = (
            each(x).unflatten(-1, (self.heads, -1))
            for each in (self.q, self.k, self.v, self.decay, self.output_gate)
        )
        mixed, _ = ops.gla(q, k, v, ops.log_sigmoid(decay, GATE_TEMPERATURE))
        update = self.output(ops.rms_norm_gated(mixed, gate, self.head_norm).flatten(-2))
        x, stream = ops.add_rms_norm(update, stream, self.mlp_norm, EPS)
        return self.down(ops.swiglu(self.gate(x), self.up(x))), stream


class Model(nn.Module):
    def __init__(self, ops: Any, vocabulary: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.ops = ops
        self.words = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.Parameter(torch.ones(width))
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        update = self.words(tokens)
        stream = torch.zeros_like(update)
        for block in self.blocks:
            update, stream = block(self.ops, update, stream)
        x, _ = self.ops.add_rms_norm(update, stream, self.norm, EPS)
        labels = tokens.roll(-1, 1).flatten()
        loss: Tensor = self.ops.linear_cross_entropy(x.flatten(0, 1), self.head.weight, labels)
        return loss


def catalogue(tiny: bool) -> Job:
    simmer = sys.modules.get("simmer")
    if simmer is None and torch.get_default_device().type != "cuda":
        raise BenchError("the packages' kernels need a GPU")
    vocabulary, *sizes = (256, 32, 2, 1) if tiny else (32000, 1024, 8, 8)
    model = Model(wired_by_hand() if simmer is None else simmer.ops, vocabulary, *sizes)
    return DrawnJob(
        model.to(torch.bfloat16),
        (integers(vocabulary, *((2, 32) if tiny else (8, 2048))),),
        lambda forward, tokens: forward(tokens),
        Recipe(autocast=None, optimizer=FUSED_ADAMW),
    )
