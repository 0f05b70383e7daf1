"""Four jobs that an experienced user has tuned by hand, so that the easy gains are gone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from bench.jobs import Batch, Forward, Job, LanguageJob, Recipe, VisionJob
from bench.other_jobs import TINY_DECODER, moe

FUSED_ADAMW = partial(torch.optim.AdamW, fused=True)
IN_BF16 = Recipe(autocast=None, optimizer=FUSED_ADAMW)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width, bias=False)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.projection = nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width, bias=False),
            nn.Linear(width, 4 * width, bias=False),
            nn.GELU(),
            nn.Linear(4 * width, width, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.mlp(x)
        return result


class PlainGpt(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.places = nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm = nn.LayerNorm(width, bias=False)
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.places(torch.arange(tokens.size(1), device=tokens.device))
        logits = nn.functional.linear(self.norm(self.blocks(x)), self.tokens.weight)
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


class PlainGptJob(LanguageJob):
    recipe = Recipe(optimizer=FUSED_ADAMW, micro_batches=2, tf32=True)

    def loss(self, forward: Forward, batch: Batch) -> Tensor:
        loss: Tensor = forward(batch[0], batch[0].roll(-1, 1))
        return loss


@dataclass
class PackedJob(LanguageJob):
    """Each row holds several documents, which the model tells apart by their positions."""

    documents: int = 4
    recipe = IN_BF16

    def batch(self, step: int, device: str) -> Batch:
        (tokens,) = super().batch(step, device)
        positions = torch.arange(self.longest, device=device) % (self.longest // self.documents)
        return tokens, positions.repeat(self.batch_size, 1)

    def loss(self, forward: Forward, batch: Batch) -> Tensor:
        tokens, positions = batch
        loss: Tensor = forward(input_ids=tokens, position_ids=positions, labels=tokens).loss
        return loss


class ChannelsLastJob(VisionJob):
    recipe = Recipe(
        autocast=torch.float16,
        optimizer=partial(torch.optim.SGD, momentum=0.9),
        clips=False,
        cudnn_benchmark=True,
    )

    def batch(self, step: int, device: str) -> Batch:
        images, labels = super().batch(step, device)
        return images.contiguous(memory_format=torch.channels_last), labels


def nanogpt(tiny: bool) -> Job:
    vocabulary, length, batch_size = (1024, 32, 4) if tiny else (50304, 1024, 24)
    model = PlainGpt(vocabulary, length, *((64, 2, 4) if tiny else (768, 12, 12)))
    return PlainGptJob(model, vocabulary, batch_size, length, length)


def qwen3(tiny: bool) -> Job:
    real: dict[str, Any] = {
        "vocab_size": 151936,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
    }
    config = transformers.Qwen3Config(
        **(TINY_DECODER if tiny else real), tie_word_embeddings=True, use_cache=False
    )
    model: Any = transformers.Qwen3ForCausalLM(config)
    model.to(torch.bfloat16).gradient_checkpointing_enable({"use_reentrant": False})
    length = 32 if tiny else 2048
    return PackedJob(model, config.vocab_size, 2, length, length)


def resnet_nhwc(tiny: bool) -> Job:
    models = import_module("torchvision.models")
    model = models.resnet18() if tiny else models.resnet50()
    batch_size, side = (2, 32) if tiny else (256, 224)
    return ChannelsLastJob(model.to(memory_format=torch.channels_last), batch_size, side)


def moe_bf16(tiny: bool) -> Job:
    job = moe(tiny)
    job.model.to(torch.bfloat16)
    job.recipe = IN_BF16
    return job


TUNED_JOBS: dict[str, Callable[[bool], Job]] = {
    job.__name__.replace("_", "-"): job for job in (nanogpt, qwen3, resnet_nhwc, moe_bf16)
}
